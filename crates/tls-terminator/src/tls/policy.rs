//! Versions, suites, groups and signature algorithms: set here, never by the host's OpenSSL configuration.

use std::ffi::CStr;
use std::ops::RangeInclusive;

use openssl::pkey::Id;
use openssl::ssl::{SslContextBuilder, SslMethod, SslOptions, SslRef, SslVersion};

use super::error::SetupError;
use super::{ffi, providers};

/// AES-128 comes first: it is as safe in practice, and its SHA-256 handshake is the cheapest.
const TLS13_SUITES: &[&str] =
    &["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
const AEAD_SUITES: &[&str] = &[
    "ECDHE-ECDSA-AES128-GCM-SHA256",
    "ECDHE-RSA-AES128-GCM-SHA256",
    "ECDHE-ECDSA-AES256-GCM-SHA384",
    "ECDHE-RSA-AES256-GCM-SHA384",
    "ECDHE-ECDSA-CHACHA20-POLY1305",
    "ECDHE-RSA-CHACHA20-POLY1305",
];
const LEGACY_SUITES: &[&str] = &[
    "ECDHE-ECDSA-AES128-SHA256",
    "ECDHE-RSA-AES128-SHA256",
    "ECDHE-ECDSA-AES128-SHA",
    "ECDHE-RSA-AES128-SHA",
    "ECDHE-ECDSA-AES256-SHA384",
    "ECDHE-RSA-AES256-SHA384",
    "ECDHE-ECDSA-AES256-SHA",
    "ECDHE-RSA-AES256-SHA",
    "AES128-GCM-SHA256",
    "AES256-GCM-SHA384",
    "AES128-SHA256",
    "AES256-SHA256",
    "AES128-SHA",
    "AES256-SHA",
];
const HYBRID: &str = "X25519MLKEM768";
const CLASSIC_GROUPS: &[&str] = &["X25519", "P-256", "P-384"];
/// Each group under our name for it, then under its other names.
const GROUPS: &[&[&str]] = &[
    &[HYBRID],
    &["SecP256r1MLKEM768"],
    &["SecP384r1MLKEM1024"],
    &["X25519"],
    &["X448"],
    &["P-256", "prime256v1", "secp256r1"],
    &["P-384", "secp384r1"],
    &["P-521", "secp521r1"],
];
/// OpenSSL's names and numbers for the three sizes of ML-DSA key. The keys themselves tell only their names.
pub(super) const ML_DSA: [(&CStr, Id); 3] = [
    (c"ML-DSA-44", Id::from_raw(1457)),
    (c"ML-DSA-65", Id::from_raw(1458)),
    (c"ML-DSA-87", Id::from_raw(1459)),
];
/// Best first, by the type of key that makes them.
const SIGNATURES: [(Id, &str); 9] = [
    (ML_DSA[0].1, "mldsa44"),
    (ML_DSA[1].1, "mldsa65"),
    (ML_DSA[2].1, "mldsa87"),
    (Id::EC, "ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512"),
    (Id::ED25519, "ed25519"),
    (Id::ED448, "ed448"),
    (Id::RSA, "rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512"),
    (Id::RSA_PSS, "rsa_pss_pss_sha256:rsa_pss_pss_sha384:rsa_pss_pss_sha512"),
    (Id::RSA, "RSA+SHA256:RSA+SHA384:RSA+SHA512"),
];
/// 112 bits: no RSA below 2048, and no SHA-1 signatures.
const SECURITY_LEVEL: u32 = 2;
/// It brought ML-DSA too.
const FIRST_OPENSSL_WITH_ML_KEM: i64 = 0x3050_0000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub(crate) enum Profile {
    /// TLS 1.3 only.
    Modern,
    /// TLS 1.3, and TLS 1.2 with ECDHE and AEAD suites.
    #[default]
    Intermediate,
    /// Also CBC suites and RSA key exchange in TLS 1.2.
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Version {
    Tls12,
    Tls13,
}

/// A profile, and whichever of its choices are overridden.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Policy {
    pub(crate) profile: Profile,
    pub(crate) versions: Option<RangeInclusive<Version>>,
    /// OpenSSL or IANA names, best first. A version with none listed keeps the profile's.
    pub(crate) suites: Vec<String>,
    /// Best first; empty keeps the profile's.
    pub(crate) groups: Vec<String>,
}

impl Policy {
    pub(super) fn context_builder(&self) -> Result<SslContextBuilder, SetupError> {
        let mut builder = match providers::are_ours() {
            true => qat_crypto::provider::context_builder()?,
            false => SslContextBuilder::new(SslMethod::tls_server())?,
        };
        self.apply(&mut builder)?;
        Ok(builder)
    }

    pub(super) fn apply(&self, builder: &mut SslContextBuilder) -> Result<(), SetupError> {
        let oldest = if self.profile == Profile::Modern { Version::Tls13 } else { Version::Tls12 };
        let versions = self.versions.clone().unwrap_or(oldest..=Version::Tls13);
        if versions.is_empty() {
            return Err(SetupError("the oldest TLS version is newer than the newest".into()));
        }
        let (tls13, tls12) = self.suite_lists()?;
        builder.set_security_level(SECURITY_LEVEL);
        builder.set_min_proto_version(Some(versions.start().for_libssl()))?;
        builder.set_max_proto_version(Some(versions.end().for_libssl()))?;
        builder.set_ciphersuites(&tls13)?;
        builder.set_cipher_list(&tls12)?;
        builder.set_groups_list(&self.group_list()?)?;
        builder.set_sigalgs_list(&signature_list(&SIGNATURES))?;
        builder.set_options(
            SslOptions::CIPHER_SERVER_PREFERENCE
                | SslOptions::PRIORITIZE_CHACHA
                | SslOptions::NO_RENEGOTIATION
                | SslOptions::NO_COMPRESSION,
        );
        Ok(())
    }

    /// Makes one connection use one of the `spare` types of key only if its client can use none of the `preferred`.
    pub(super) fn prefer_keys(
        &self,
        ssl: &mut SslRef,
        (preferred, spare): (&[Id], &[Id]),
    ) -> Result<(), SetupError> {
        // As with most names that have both, where ECDSA is the name's own.
        if preferred.contains(&Id::EC) && !spare.iter().copied().any(is_ml_dsa) && self.suites.is_empty() {
            return Ok(());
        }
        let mut signatures = SIGNATURES;
        signatures.sort_by_key(|(key_type, _)| !preferred.contains(key_type));
        ffi::set_signatures(ssl, &signature_list(&signatures))?;
        // TLS 1.2 chooses the suite first, and Edwards keys go with ECDSA's.
        let (_, suites) = self.suite_lists()?;
        let mut suites: Vec<_> = suites.split(':').collect();
        let best = signatures.iter().find(|(key_type, _)| !is_ml_dsa(*key_type));
        let prefers_rsa = matches!(best, Some((Id::RSA | Id::RSA_PSS, _)));
        suites.sort_by_key(|suite| (LEGACY_SUITES.contains(suite), suite.contains("ECDSA") == prefers_rsa));
        Ok(ssl.set_cipher_list(&suites.join(":"))?)
    }

    /// The groups and the TLS 1.3 suites, as libssl is given them. Without TLS 1.3 there are no suites.
    pub(super) fn tls13_lists(&self) -> Result<(String, String), SetupError> {
        let has_tls13 = self.versions.as_ref().is_none_or(|versions| versions.contains(&Version::Tls13));
        Ok((self.group_list()?, if has_tls13 { self.suite_lists()?.0 } else { String::new() }))
    }

    fn suite_lists(&self) -> Result<(String, String), SetupError> {
        let legacy = if self.profile == Profile::Legacy { LEGACY_SUITES } else { &[] };
        let mut chosen = Vec::new();
        for name in &self.suites {
            let from_iana = openssl::ssl::cipher_name(&name.to_ascii_uppercase().replace('\0', "?"));
            let is_named = |known: &&&str| known.eq_ignore_ascii_case(name) || **known == from_iana;
            match TLS13_SUITES.iter().chain(AEAD_SUITES).chain(legacy).find(is_named) {
                Some(suite) if !is_allowed_suite(suite) => return Err(not_approved("suite", name)),
                Some(suite) => chosen.push(*suite),
                None if LEGACY_SUITES.iter().any(|known| is_named(&known)) => {
                    return Err(SetupError(format!("the suite {name:?} needs the legacy profile")));
                }
                None => return Err(unknown("suite", name, &[TLS13_SUITES, AEAD_SUITES].concat())),
            }
        }
        let (tls13, tls12): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|suite| TLS13_SUITES.contains(suite));
        let or_else = |chosen: &[&str], all: &[&str]| {
            let mut suites = if chosen.is_empty() { all } else { chosen }.to_vec();
            suites.retain(|suite| is_allowed_suite(suite));
            suites.join(":")
        };
        Ok((or_else(&tls13, TLS13_SUITES), or_else(&tls12, &[AEAD_SUITES, legacy].concat())))
    }

    fn group_list(&self) -> Result<String, SetupError> {
        let has_ml_kem = openssl::version::number() >= FIRST_OPENSSL_WITH_ML_KEM;
        let mut groups = Vec::new();
        for name in &self.groups {
            let known =
                GROUPS.iter().find(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
            let group = known.ok_or_else(|| unknown("group", name, &GROUPS.concat()))?[0];
            if !is_allowed_group(group) {
                return Err(not_approved("group", name));
            }
            if is_hybrid(group) && !has_ml_kem {
                return Err(SetupError(format!("the group {group} needs OpenSSL 3.5 or later")));
            }
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        if groups.is_empty() {
            groups.extend(has_ml_kem.then_some(HYBRID));
            groups.extend(CLASSIC_GROUPS);
            groups.retain(|group| is_allowed_group(group));
        }
        // A slash makes what stands before it worth asking the client for another key share.
        let tiers = groups.chunk_by(|a, b| is_hybrid(a) == is_hybrid(b));
        Ok(tiers.map(|tier| tier.join(":")).collect::<Vec<_>>().join("/"))
    }
}

impl Version {
    fn for_libssl(self) -> SslVersion {
        match self {
            Self::Tls12 => SslVersion::TLS1_2,
            Self::Tls13 => SslVersion::TLS1_3,
        }
    }
}

fn signature_list(signatures: &[(Id, &str)]) -> String {
    let has_ml_dsa = openssl::version::number() >= FIRST_OPENSSL_WITH_ML_KEM;
    let name = |(key_type, names): &(Id, &str)| match is_ml_dsa(*key_type) {
        // The mark lets it be missing, as it is from an older FIPS module.
        true => has_ml_dsa.then(|| format!("?{names}")),
        false => Some((*names).to_owned()),
    };
    signatures.iter().filter_map(name).collect::<Vec<_>>().join(":")
}

fn is_ml_dsa(key_type: Id) -> bool {
    ML_DSA.iter().any(|(_, id)| *id == key_type)
}

fn is_hybrid(group: &str) -> bool {
    group.contains("MLKEM")
}

/// FIPS 140-3 approves neither ChaCha20 nor TLS's RSA key exchange.
fn is_allowed_suite(suite: &str) -> bool {
    !providers::are_fips() || !(suite.contains("CHACHA20") || suite.starts_with("AES"))
}

/// Nor does it approve X25519 or X448.
fn is_allowed_group(group: &str) -> bool {
    !providers::are_fips() || !group.starts_with('X')
}

fn not_approved(kind: &str, name: &str) -> SetupError {
    SetupError(format!("the {kind} {name:?} is not approved in FIPS mode"))
}

fn unknown(kind: &str, name: &str, known: &[&str]) -> SetupError {
    SetupError(format!("unknown {kind} {name:?}: choose from {}", known.join(", ")))
}
