//! Where the bytes of each name are relayed to, and that no choice of name gets round a client policy.

use std::collections::HashMap;
use std::sync::Arc;

use super::Error;
use super::listener::{ClientPolicies, Host};
use super::loader::Loader;
use super::section::Section;
use crate::names::NameMap;
use crate::tls::Fingerprint;
use crate::upstream::{BackendTls, Upstream};

type Passthrough = NameMap<Option<Arc<Upstream>>>;
type Relays = (NameMap<Arc<Upstream>>, NameMap<Option<Arc<BackendTls>>>);

impl Loader<'_> {
    pub(super) fn passthrough(
        &mut self,
        section: &mut Section,
        name: &str,
        hosts: &mut [Host],
        policies: &ClientPolicies,
    ) -> Result<Passthrough, Error> {
        let mut upstream_of = |section: &mut Section, label: &str, name: Option<&str>| {
            if policies.get(name).is_some_and(Option::is_some) {
                return Err(section.error(
                    "passthrough cannot check the client certificates that client_ca asks for; \
                     say client_auth = \"off\" here if that is meant",
                ));
            }
            let backend = self.relay_upstream(section, label)?.ok_or_else(|| section.missing("upstream"))?;
            match backend.tls {
                Some(_) => {
                    Err(section.error("passthrough relays the client's own TLS, and its upstream has ours"))
                }
                None => Ok(backend.upstream),
            }
        };
        let mut passthrough = Passthrough::default();
        if section.switch("passthrough")? {
            passthrough.default = Some(Some(upstream_of(section, name, None)?));
        }
        for host in hosts {
            // If any of its names has a policy, that is the one to ask about.
            let guarded =
                host.names.iter().find(|name| policies.get(Some(name)).is_some_and(Option::is_some));
            let name = guarded.or(host.names.first()).map(String::as_str);
            let upstream =
                host.is_passthrough.then(|| upstream_of(&mut host.section, &host.label, name)).transpose()?;
            host.names.iter().for_each(|name| drop(passthrough.insert(name, upstream.clone())));
        }
        Ok(passthrough)
    }

    /// TCP mode's upstreams, and the TLS to each. The client chooses the name, and the upstream is not told it. So
    /// an upstream is only as guarded as the most open name that leads to it.
    pub(super) fn relays(
        &mut self,
        section: &mut Section,
        listener: &str,
        hosts: &mut [Host],
        policies: &ClientPolicies,
    ) -> Result<Relays, Error> {
        let policy = |name: Option<&str>| fingerprint(policies, name);
        let (upstream, tls) = self.relay_upstream(section, listener)?.map(|it| (it.upstream, it.tls)).unzip();
        let (mut relays, mut tls) = (NameMap::new(upstream), NameMap::new(tls));
        // For each name, the policy of the name that its upstream was given for.
        let mut guards = NameMap::new(relays.default.as_ref().map(|_| policy(None)));
        for host in hosts.iter_mut().filter(|host| !host.is_passthrough) {
            let Some(backend) = self.relay_upstream(&mut host.section, &host.label)? else { continue };
            for name in &host.names {
                relays.insert(name, Arc::clone(&backend.upstream));
                tls.insert(name, backend.tls.clone());
                guards.insert(name, policy(Some(name)));
            }
        }

        let mut names = vec![None];
        for host in hosts.iter().filter(|host| !host.is_passthrough) {
            for name in host.names.iter().map(String::as_str) {
                if *guards.get(Some(name)).ok_or_else(|| host.section.missing("upstream"))?
                    != policy(Some(name))
                {
                    return Err(host.section.error(format_args!(
                        "{name} would inherit an upstream that other names reach under another client policy; \
                         give this table its own upstream"
                    )));
                }
                names.push(Some(name));
            }
        }
        let uses = names.into_iter().filter_map(|name| Some((name, &**relays.get(name)?)));
        self.warn_about_shared_addresses(listener, policies, uses);
        Ok((relays, tls))
    }

    /// `uses` pairs each name with an upstream that it leads to. `None` is the names without settings.
    pub(super) fn warn_about_shared_addresses<'a>(
        &mut self,
        listener: &str,
        policies: &ClientPolicies,
        uses: impl Iterator<Item = (Option<&'a str>, &'a Upstream)>,
    ) {
        let mut first_use = HashMap::new();
        for (name, upstream) in uses {
            for address in upstream.spec.addresses.iter().chain(&upstream.spec.backups) {
                let other = *first_use.entry(address).or_insert(name);
                if fingerprint(policies, other) != fingerprint(policies, name) {
                    let [name, other] = [name, other].map(|name| name.unwrap_or("the other names"));
                    self.warnings.insert(format!(
                        "listener {listener}: {name} and {other} both lead to {address}, \
                         so a client that passes either's client policy reaches it"
                    ));
                }
            }
        }
    }
}

fn fingerprint(policies: &ClientPolicies, name: Option<&str>) -> Option<Fingerprint> {
    Some(policies.get(name)?.as_ref()?.fingerprint)
}
