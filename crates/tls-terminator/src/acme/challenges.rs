//! The answers to the authority's challenges. They are read from storage, since any replica may be asked.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::certificate::Managed;
use super::records::OpenChallenge;
use crate::tls::{AcmeProof, unix_now};

pub(crate) const HTTP_PREFIX: &str = "/.well-known/acme-challenge/";

/// Anyone can make us look. A worker must not wait for a slow disk, and only this many other threads do.
static READERS: Semaphore = Semaphore::const_new(4);

/// By name. An address is also under its name in reverse DNS, which is what TLS-ALPN-01 asks for.
#[derive(Default)]
pub(crate) struct Challenges(HashMap<String, Arc<Managed>>);

impl Challenges {
    pub(crate) fn new<'a>(certificates: impl Iterator<Item = &'a Arc<Managed>>) -> Self {
        let entries = |managed: &'a Arc<Managed>| {
            let names = [managed.name.clone()].into_iter().chain(managed.name.parse().ok().map(reverse_name));
            names.map(|name| (name, Arc::clone(managed)))
        };
        Self(certificates.flat_map(entries).collect())
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// For HTTP-01.
    pub(crate) async fn key_authorization(&self, name: &str, token: &str) -> Option<String> {
        let open = self.with_open(name, |_, key_authorization| Some(key_authorization)).await?;
        open.split_once('.').is_some_and(|(own, _)| own == token).then_some(open)
    }

    /// For TLS-ALPN-01.
    pub(crate) async fn proof(&self, name: &str) -> Option<AcmeProof> {
        self.with_open(name, |name, key_authorization| AcmeProof::new(name, &key_authorization).ok()).await
    }

    async fn with_open<T: Send + 'static>(
        &self,
        name: &str,
        make: fn(&str, String) -> Option<T>,
    ) -> Option<T> {
        let (managed, turn) = (Arc::clone(self.0.get(name)?), READERS.acquire().await.ok()?);
        let read = move || {
            let _turn = turn;
            let open = managed.folder.load::<OpenChallenge>().filter(|open| unix_now() < open.expires)?;
            make(&managed.name, open.key_authorization)
        };
        tokio::task::spawn_blocking(read).await.ok()?
    }
}

fn reverse_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => {
            let [a, b, c, d] = address.octets();
            format!("{d}.{c}.{b}.{a}.in-addr.arpa")
        }
        IpAddr::V6(address) => {
            let mut name = String::new();
            for byte in address.octets().iter().rev() {
                let _ = write!(name, "{:x}.{:x}.", byte & 15, byte >> 4);
            }
            name + "ip6.arpa"
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_asked_for_backwards() {
        let name = |address: &str| super::reverse_name(address.parse().unwrap());
        assert_eq!(name("192.0.2.1"), "1.2.0.192.in-addr.arpa");
        assert_eq!(name("2001:db8::1f"), format!("f.1.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(22)));
    }
}
