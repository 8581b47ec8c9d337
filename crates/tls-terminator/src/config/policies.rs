//! The versions, suites and groups of a listener and of its hosts.

use super::listener::Host;
use super::loader::Loader;
use super::section::{Section, split};
use super::{Error, schema, values};
use crate::tls::{Acceptor, AcceptorSpec, Policy, Profile, Version};

impl Loader<'_> {
    pub(super) fn policies(
        &mut self,
        section: &mut Section,
        hosts: &mut [Host],
        spec: &mut AcceptorSpec,
    ) -> Result<(), Error> {
        spec.policy = self.policy(section, &Policy::default(), &format!("listener {}", spec.listener))?;
        let speaks_of_it = |host: &Host| schema::POLICY.iter().any(|key| host.section.has(key.name));
        let mut hosts: Vec<_> =
            hosts.iter_mut().filter(|host| !host.is_passthrough && speaks_of_it(host)).collect();
        // Wildcards come first, since the names that they cover start from their settings.
        hosts.sort_by_key(|host| !host.names.iter().any(|name| name.starts_with('*')));
        for host in hosts {
            for name in &host.names {
                let inherited = spec.host_policies.get_wildcard(name).unwrap_or(&spec.policy);
                let policy =
                    self.policy(&mut host.section.clone(), inherited, &format!("host {}", host.label))?;
                spec.host_policies.insert(name, policy);
            }
            schema::POLICY.iter().for_each(|key| drop(host.section.take(key.name)));
        }
        Ok(())
    }

    /// A profile starts afresh, and the other settings amend it or else `inherited`.
    fn policy(&mut self, section: &mut Section, inherited: &Policy, owner: &str) -> Result<Policy, Error> {
        let profile = section.get("profile", values::choice)?;
        if profile == Some(Profile::Legacy) {
            self.warnings.insert(format!(
                "{owner} has the legacy profile: it allows CBC suites, and RSA key exchange, which has no forward secrecy"
            ));
        }
        let mut policy =
            profile.map_or_else(|| inherited.clone(), |profile| Policy { profile, ..Policy::default() });
        let versions = section.list("tls_versions", version)?;
        if let Some((oldest, newest)) = versions.iter().min().zip(versions.iter().max()) {
            policy.versions = Some(*oldest..=*newest);
        }
        for name in ["suites", "groups"] {
            let Some(field) = section.take(name) else { continue };
            // OpenSSL's own lists, which people paste, have colons.
            let names = field.values.iter().flat_map(|list| split(list, &[':', ' '])).collect();
            *(if name == "suites" { &mut policy.suites } else { &mut policy.groups }) = names;
            // Tried as each is added, so that the error can name the setting.
            if self.sound_policies.insert(policy.clone()) {
                let trial = AcceptorSpec { policy: policy.clone(), ..AcceptorSpec::default() };
                Acceptor::new(trial).map_err(|cause| field.error(cause))?;
            }
        }
        Ok(policy)
    }
}

fn version(text: &str) -> Result<Version, String> {
    match text.to_lowercase().trim_start_matches(['t', 'l', 's', 'v', ' ']) {
        "1.2" => Ok(Version::Tls12),
        "1.3" => Ok(Version::Tls13),
        _ => Err(format!("{text:?} is not one of 1.2, 1.3")),
    }
}
