//! Certificate authorities and what they issue.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslAcceptorBuilder, SslMethod};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, CrlNumber, ExtendedKeyUsage, KeyUsage, SubjectAlternativeName,
    SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509Builder, X509CrlBuilder, X509Name, X509RevokedBuilder};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{KeyType, Scratch};

const DAY: i64 = 24 * 60 * 60;

/// A root or intermediate authority with a P-256 key.
#[derive(Clone)]
pub struct Authority {
    /// Its certificate.
    pub cert: X509,
    /// Its key.
    pub key: PKey<Private>,
    /// A PEM file that holds its certificate alone.
    pub cert_path: String,
    /// What a leaf sends after itself: this certificate and those above it, less the root.
    chain: Vec<X509>,
    files: Arc<Scratch>,
}

impl Authority {
    /// A new self-signed root, with a name that no other has.
    pub fn root() -> Self {
        Self::create(None).expect("a root certificate")
    }

    /// A new authority below this one.
    pub fn intermediate(&self) -> Self {
        Self::create(Some(self)).expect("an intermediate certificate")
    }

    /// A certificate for `localhost`, `127.0.0.1` and `::1`.
    pub fn localhost(&self, key_type: KeyType) -> Identity {
        self.leaf("localhost").dns("localhost").ip("127.0.0.1").ip("::1").key_type(key_type).issue()
    }

    /// A P-256 certificate with `name` as its common name and its one DNS name.
    pub fn named(&self, name: &str) -> Identity {
        self.leaf(name).dns(name).issue()
    }

    /// Starts a certificate for servers and clients: P-256, no alternative name, valid for 90 days.
    pub fn leaf(&self, common_name: &str) -> Leaf<'_> {
        Leaf {
            issuer: self,
            common_name: common_name.to_owned(),
            alternative_names: None,
            key: None,
            validity: (-DAY, 90 * DAY),
        }
    }

    /// This authority's certificate in PEM.
    pub fn cert_pem(&self) -> String {
        pem(&self.cert)
    }

    /// A current revocation list in PEM, which names `revoked`.
    pub fn crl(&self, revoked: &[&Identity]) -> String {
        self.sign_crl(revoked).expect("a revocation list")
    }

    fn create(parent: Option<&Self>) -> Result<Self, ErrorStack> {
        let key = KeyType::P256.generate();
        let name = format!("Test authority {:08x}", fastrand::u32(..));
        let mut builder = unsigned(&name, &key, parent, (-3650 * DAY, 3650 * DAY))?;
        builder.append_extension(BasicConstraints::new().critical().ca().build()?)?;
        builder.append_extension(KeyUsage::new().critical().key_cert_sign().crl_sign().build()?)?;
        builder.sign(parent.map_or(&key, |parent| &parent.key), MessageDigest::sha256())?;
        let cert = builder.build();
        let chain =
            parent.map_or_else(Vec::new, |parent| [vec![cert.clone()], parent.chain.clone()].concat());
        let files = Arc::new(Scratch::new());
        Ok(Self { cert_path: files.write("ca.pem", pem(&cert)), cert, key, chain, files })
    }

    fn sign_crl(&self, revoked: &[&Identity]) -> Result<String, ErrorStack> {
        let (issued, next) = (from_now(-60)?, from_now(7 * DAY)?);
        let mut builder = X509CrlBuilder::new()?;
        builder.set_issuer_name(self.cert.subject_name())?;
        builder.set_last_update(&issued)?;
        builder.set_next_update(&next)?;
        // The library refuses an empty list, so each also names a serial number that is never issued.
        let unused = BigNum::from_u32(1)?.to_asn1_integer()?;
        for serial in revoked.iter().map(|identity| identity.cert.serial_number()).chain([&*unused]) {
            let mut entry = X509RevokedBuilder::new()?;
            entry.set_serial_number(serial)?;
            entry.set_revocation_date(&issued)?;
            builder.add_revoked(entry.build())?;
        }
        let subject = X509Builder::new()?;
        let context = subject.x509v3_context(Some(&self.cert), None);
        builder.append_extension(AuthorityKeyIdentifier::new().keyid(true).build(&context)?)?;
        builder.append_extension(CrlNumber::new(BigNum::from_u32(revoked.len() as u32 + 1)?)?.build()?)?;
        builder.sort()?;
        builder.sign(&self.key, MessageDigest::sha256())?;
        Ok(String::from_utf8_lossy(&builder.build()?.to_pem()?).into_owned())
    }
}

/// A certificate that is being described. See [`Authority::leaf`].
pub struct Leaf<'a> {
    issuer: &'a Authority,
    common_name: String,
    alternative_names: Option<SubjectAlternativeName>,
    key: Option<PKey<Private>>,
    validity: (i64, i64),
}

impl Leaf<'_> {
    /// Adds a DNS name, which may be a wildcard.
    pub fn dns(mut self, name: &str) -> Self {
        self.names().dns(name);
        self
    }

    /// Adds a URI, such as a SPIFFE ID.
    pub fn uri(mut self, uri: &str) -> Self {
        self.names().uri(uri);
        self
    }

    /// Adds an IP address.
    pub fn ip(mut self, address: &str) -> Self {
        self.names().ip(&address.parse::<IpAddr>().expect("an IP address").to_string());
        self
    }

    /// Uses [`KeyType::key`].
    pub fn key_type(self, key_type: KeyType) -> Self {
        self.key(key_type.key())
    }

    /// Uses this key.
    pub fn key(mut self, key: PKey<Private>) -> Self {
        self.key = Some(key);
        self
    }

    /// Sets the validity in days from now: `(-10, -1)` has expired.
    pub fn valid_days(self, from: i64, until: i64) -> Self {
        self.valid_seconds(from * DAY, until * DAY)
    }

    /// Sets the validity in seconds from now.
    pub fn valid_seconds(mut self, from: i64, until: i64) -> Self {
        self.validity = (from, until);
        self
    }

    /// Signs the certificate, and saves it and its key.
    pub fn issue(mut self) -> Identity {
        let key = self.key.take().unwrap_or_else(|| KeyType::P256.generate());
        let cert = self.sign(&key).expect("a certificate");
        let files = self.issuer.files.clone();
        let stem = format!("{:016x}", fastrand::u64(..));
        let (cert_name, key_name) = (format!("{stem}.crt"), format!("{stem}.key"));
        let identity = Identity {
            cert,
            key,
            intermediates: self.issuer.chain.clone(),
            cert_path: files.path(&cert_name),
            key_path: files.path(&key_name),
            _files: files.clone(),
        };
        files.write(&cert_name, identity.chain_pem());
        files.write(&key_name, identity.key_pem());
        identity
    }

    fn names(&mut self) -> &mut SubjectAlternativeName {
        self.alternative_names.get_or_insert_with(SubjectAlternativeName::new)
    }

    /// The certificate for `key` alone, with no files.
    pub fn sign(&self, key: &PKey<Private>) -> Result<X509, ErrorStack> {
        let mut builder = unsigned(&self.common_name, key, Some(self.issuer), self.validity)?;
        builder.append_extension(BasicConstraints::new().critical().build()?)?;
        builder.append_extension(ExtendedKeyUsage::new().server_auth().client_auth().build()?)?;
        if let Some(names) = &self.alternative_names {
            builder.append_extension(names.build(&builder.x509v3_context(Some(&self.issuer.cert), None))?)?;
        }
        builder.sign(&self.issuer.key, MessageDigest::sha256())?;
        Ok(builder.build())
    }
}

/// A certificate with its key, in memory and in files.
#[derive(Clone)]
pub struct Identity {
    /// The leaf.
    pub cert: X509,
    /// Its key.
    pub key: PKey<Private>,
    /// The authorities between the leaf and the root, lowest first.
    pub intermediates: Vec<X509>,
    /// A file that holds [`Self::chain_pem`].
    pub cert_path: String,
    /// A file that holds [`Self::key_pem`].
    pub key_path: String,
    _files: Arc<Scratch>,
}

impl Identity {
    /// The leaf, then the intermediates.
    pub fn chain_pem(&self) -> String {
        self.chain().map(pem).collect()
    }

    /// The key in PKCS#8.
    pub fn key_pem(&self) -> String {
        String::from_utf8(self.key.private_key_to_pem_pkcs8().unwrap()).unwrap()
    }

    /// The chain, then the key.
    pub fn bundle_pem(&self) -> String {
        self.chain_pem() + &self.key_pem()
    }

    /// The start of an OpenSSL server that presents the leaf.
    pub fn acceptor(&self) -> SslAcceptorBuilder {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
        acceptor.set_certificate(&self.cert).unwrap();
        acceptor.set_private_key(&self.key).unwrap();
        acceptor
    }

    /// The chain and key as rustls takes them.
    pub(crate) fn for_rustls(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let chain = self.chain().map(|cert| cert.to_der().unwrap().into()).collect();
        (chain, PrivateKeyDer::Pkcs8(self.key.private_key_to_pkcs8().unwrap().into()))
    }

    fn chain(&self) -> impl Iterator<Item = &X509> {
        [&self.cert].into_iter().chain(&self.intermediates)
    }
}

fn unsigned(
    common_name: &str,
    key: &PKey<Private>,
    issuer: Option<&Authority>,
    (from, until): (i64, i64),
) -> Result<X509Builder, ErrorStack> {
    let mut subject = X509Name::builder()?;
    subject.append_entry_by_text("CN", common_name)?;
    let subject = subject.build();
    let serial = BigNum::from_slice(&fastrand::u64(2..).to_be_bytes())?.to_asn1_integer()?;
    let issuer = issuer.map(|issuer| &*issuer.cert);

    let mut builder = X509Builder::new()?;
    builder.set_version(2)?;
    builder.set_serial_number(&serial)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.subject_name()))?;
    builder.set_pubkey(key)?;
    builder.set_not_before(from_now(from)?.as_ref())?;
    builder.set_not_after(from_now(until)?.as_ref())?;
    builder.append_extension(SubjectKeyIdentifier::new().build(&builder.x509v3_context(issuer, None))?)?;
    if issuer.is_some() {
        let context = builder.x509v3_context(issuer, None);
        builder.append_extension(AuthorityKeyIdentifier::new().keyid(true).build(&context)?)?;
    }
    Ok(builder)
}

fn from_now(seconds: i64) -> Result<Asn1Time, ErrorStack> {
    Asn1Time::from_unix(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds)
}

fn pem(cert: &X509) -> String {
    String::from_utf8(cert.to_pem().unwrap()).unwrap()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::{Authority, KeyType, Scratch, run, tool};

    #[test]
    fn openssl_accepts_every_leaf_but_a_revoked_one() {
        let root = Authority::root();
        let issuer = root.intermediate();
        let revoked = issuer.named("revoked.test");
        let files = Scratch::new();
        let crl = files.write("crl.pem", issuer.crl(&[&revoked]));
        let verify = |path: &str| {
            let mut command = Command::new(tool("openssl"));
            command.args([
                "verify",
                "-x509_strict",
                "-crl_check",
                "-CRLfile",
                &crl,
                "-CAfile",
                &root.cert_path,
            ]);
            run(command.args(["-untrusted", path, path]))
        };
        for key_type in KeyType::ALL {
            verify(&issuer.localhost(key_type).cert_path).success();
        }
        assert!(verify(&revoked.cert_path).failure().contains("revoked"));
    }

    #[test]
    fn the_unbalanced_key_is_valid_and_2048_bits_long() {
        let rsa = KeyType::RsaUnbalanced.key().rsa().unwrap();
        assert!(rsa.check_key().unwrap());
        assert_eq!([rsa.n(), rsa.p().unwrap(), rsa.q().unwrap()].map(|n| n.num_bits()), [2048, 1088, 960]);
    }
}
