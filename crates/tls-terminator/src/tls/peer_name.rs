//! The names that an upstream's certificate may be asked to have.

use openssl::x509::{GeneralNameRef, X509Ref};

use super::client_auth::uri_matches;
use crate::names;

/// Only alternative names count, never the common name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PeerName {
    /// A name, or `*.` and a parent name. The certificate's own wildcard covers one label too.
    Dns(String),
    Uri(String),
    /// Any URI under a prefix, which is written with `/*` at its end.
    UriUnder(String),
}

impl PeerName {
    pub(super) fn is_any_in(expected: &[Self], leaf: &X509Ref) -> bool {
        let given = leaf.subject_alt_names();
        given.iter().flatten().any(|given| expected.iter().any(|expected| expected.is(given)))
    }

    fn is(&self, given: &GeneralNameRef) -> bool {
        match self {
            Self::Dns(name) => given.dnsname().is_some_and(|given| {
                let (name, given) = (names::normalize(name), names::normalize(given));
                // As in OpenSSL, no certificate stands for a whole top-level domain.
                let is_too_wide = given.strip_prefix("*.").is_some_and(|parent| !parent.contains('.'));
                !is_too_wide && (names::matches(&given, &name) || names::matches(&name, &given))
            }),
            Self::Uri(uri) => given.uri() == Some(uri),
            Self::UriUnder(pattern) => given.uri().is_some_and(|uri| uri_matches(pattern, uri)),
        }
    }
}

#[cfg(test)]
mod tests {
    use test_support::Authority;

    use super::PeerName::{self, Dns, Uri, UriUnder};

    #[test]
    fn a_name_counts_only_as_an_alternative_name_of_its_own_kind() {
        let ca = Authority::root();
        let leaf = ca.leaf("cn.test").dns("DB.corp.test").dns("*.pool.test").dns("*.test");
        let leaf = leaf.uri("spiffe://corp/ns/db").issue().cert;
        for (name, is_there) in [
            (Dns("db.corp.test.".into()), true),
            (Dns("*.corp.test".into()), true),
            (Dns("a.pool.test".into()), true),
            (Dns("a.b.pool.test".into()), false),
            (Dns("cn.test".into()), false),
            (Dns("spiffe://corp/ns/db".into()), false),
            (Uri("spiffe://corp/ns/db".into()), true),
            (Uri("spiffe://corp/ns/*".into()), false),
            (Uri("db.corp.test".into()), false),
            (UriUnder("spiffe://corp/ns/*".into()), true),
            (UriUnder("spiffe://corp/n/*".into()), false),
        ] {
            assert_eq!(PeerName::is_any_in(std::slice::from_ref(&name), &leaf), is_there, "{name:?}");
        }
    }
}
