//! Password files and TLS settings for backends, out of Secrets. Each is kept while a route holds it.

use std::sync::Arc;

use super::annotations::{BackendTrust, Basic};
use crate::kubernetes::cluster::{Cluster, Secret};
use crate::kubernetes::credentials::{find, identity};
use crate::kubernetes::memo::Memo;
use crate::kubernetes::report::Report;
use crate::route::{BackendTls, Users};
use crate::tls::files::{Role, Trust, decode_text};
use crate::tls::{Connector, PeerName};

/// With what is wrong with the first bad line.
type Passwords = (Arc<Users>, Option<String>);

#[derive(Default)]
pub(super) struct Materials {
    users: Memo<([u8; 32], bool), Passwords>,
    tls: Memo<([u8; 32], String), Result<Arc<BackendTls>, String>>,
}

impl Materials {
    pub(super) fn users(
        &mut self,
        cluster: &Cluster,
        basic: &Basic,
        report: &mut Report,
    ) -> Result<Passwords, String> {
        let missing = || format!("auth-secret: Secret {} is not found, or has no users", basic.secret);
        let secret = find(cluster, &basic.secret, report).ok_or_else(missing)?;
        let file = if basic.is_map {
            secret.users.as_bytes()
        } else {
            secret.field("auth").map_err(|_| missing())?
        };
        let parse = || {
            let (users, faults) = Users::parse(&decode_text(file));
            (Arc::new(users), faults.into_iter().next())
        };
        Ok(self.users.get_or_make((secret.digest, basic.is_map), parse).clone())
    }

    pub(super) fn tls(
        &mut self,
        cluster: &Cluster,
        trust: &BackendTrust,
        usual_name: String,
        report: &mut Report,
    ) -> Result<Arc<BackendTls>, String> {
        let made = find(cluster, &trust.secret, report).ok_or_else(|| "it is not found".to_owned()).and_then(
            |secret| {
                let name = trust.name.clone().unwrap_or(usual_name);
                let key = (
                    secret.digest,
                    format!("{name} {} {:?} {:?}", trust.sends_name, trust.verifies, trust.policy),
                );
                let make = || {
                    let expected =
                        trust.verifies.filter(|_| !trust.sends_name).map(|_| PeerName::Dns(name.clone()));
                    let connector = connector(trust, secret)?.expecting(expected.into_iter().collect());
                    Ok(Arc::new(BackendTls {
                        connector,
                        server_name: if trust.sends_name { name } else { String::new() },
                    }))
                };
                self.tls.get_or_make(key, make).clone()
            },
        );
        made.map_err(|cause| format!("proxy-ssl-secret: Secret {}: {cause}", trust.secret))
    }

    pub(super) fn sweep(&mut self) {
        self.users.sweep_sparing(|(users, _)| Arc::strong_count(users) > 1);
        self.tls.sweep_sparing(|made| made.as_ref().is_ok_and(|tls| Arc::strong_count(tls) > 1));
    }
}

fn connector(wanted: &BackendTrust, secret: &Secret) -> Result<Connector, String> {
    let authorities = |_| {
        let mut trust = Trust::default();
        let added = trust.add(Role::Authorities, &wanted.secret.to_string(), secret.field("ca.crt")?);
        added.map(|()| trust.authorities).map_err(|error| format!("ca.crt: {error}"))
    };
    let connector =
        Connector::with(wanted.verifies.map(authorities).transpose()?, &wanted.policy, wanted.verifies);
    let own = secret.field("tls.key").is_ok().then(|| identity(&wanted.secret, secret)).transpose()?;
    Ok(connector.map_err(|error| error.to_string())?.presenting(own.map(Arc::new)))
}
