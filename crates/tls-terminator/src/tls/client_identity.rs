//! Who a client's certificate says that it is.

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::x509::X509Ref;

use super::names::distinguished_name;

/// Every text here is the client's own, and may hold any character.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ClientIdentity {
    pub(crate) der: Vec<u8>,
    /// The other certificates that it sent, in DER. A resumed session has none.
    pub(crate) intermediates: Vec<Vec<u8>>,
    /// In the form of RFC 4514.
    pub(crate) subject: String,
    pub(crate) issuer: String,
    /// `None` also if there are several, since readers would disagree on which counts.
    pub(crate) common_name: Option<String>,
    pub(crate) dns_names: Vec<String>,
    pub(crate) uris: Vec<String>,
}

impl ClientIdentity {
    pub(super) fn of(certificate: &X509Ref) -> Result<Self, ErrorStack> {
        let alternatives = certificate.subject_alt_names();
        let alternatives = || alternatives.iter().flatten();
        let mut common_names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
        let only_common_name = common_names.next().filter(|_| common_names.next().is_none());
        Ok(Self {
            der: certificate.to_der()?,
            intermediates: Vec::new(),
            subject: distinguished_name(certificate.subject_name()),
            issuer: distinguished_name(certificate.issuer_name()),
            common_name: only_common_name.and_then(|entry| entry.data().to_string().ok()),
            dns_names: alternatives().filter_map(|name| name.dnsname().map(str::to_owned)).collect(),
            uris: alternatives().filter_map(|name| name.uri().map(str::to_owned)).collect(),
        })
    }
}
