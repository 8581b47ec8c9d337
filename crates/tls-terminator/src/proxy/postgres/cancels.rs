//! A cancel request comes on a connection of its own, often without TLS, and must reach the server of its session.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{StreamExt, stream};
use openssl::sha::sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::address::Address;
use crate::proxy::Client;
use crate::proxy::link::Destination;
use crate::upstream::Endpoint;

/// Anyone can send a request with an unknown key. This many at once cannot use up a server's connections.
const MAX_UNKNOWN: usize = 8;
/// The addresses that one such request is at, at once.
const MAX_ADDRESSES: usize = 16;

/// Of one listener. It outlives reloads.
pub(crate) struct Cancels {
    /// One for each open session, under the hash of its key, so that a look-up's time says nothing of the key.
    sessions: Mutex<HashMap<[u8; 32], (Destination, Address)>>,
    unknown: Semaphore,
}

/// A session's key is known until this is dropped.
pub(super) struct Entry(Arc<Cancels>, [u8; 32]);

impl Cancels {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { sessions: Mutex::default(), unknown: Semaphore::new(MAX_UNKNOWN) })
    }

    pub(super) fn enter(self: Arc<Self>, key: &[u8], server: (Destination, Address)) -> Entry {
        let hash = sha256(key);
        self.sessions().insert(hash, server);
        Entry(self, hash)
    }

    /// Returns once the server has acted, which the client tells by our closing. Another replica may hold the
    /// session, so a request with an unknown key goes to every address of `usual`.
    pub(crate) async fn pass_on(&self, request: &[u8], usual: Option<&Destination>, client: &Client) {
        let known = self.sessions().get(&sha256(request.get(8..).unwrap_or_default())).cloned();
        let (destination, address, _turn) = match (&known, usual) {
            (Some((destination, address)), _) => (destination, Some(address), None),
            (None, Some(destination)) => (destination, None, self.unknown.acquire().await.ok()),
            (None, None) => return,
        };
        let endpoints = destination.upstream.endpoints.iter();
        let endpoints =
            endpoints.filter(|endpoint| address.is_none_or(|address| *address == endpoint.address));
        stream::iter(endpoints)
            .for_each_concurrent(MAX_ADDRESSES, |endpoint| async move {
                if let Err(error) = send(request, destination, endpoint, client).await {
                    tracing::debug!(address = %endpoint.address, %error, "a cancel request failed");
                }
            })
            .await;
    }

    fn sessions(&self) -> MutexGuard<'_, HashMap<[u8; 32], (Destination, Address)>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.sessions().remove(&self.1);
    }
}

/// It takes no lease: a server that is at `max_conns` needs its cancel requests most.
async fn send(
    request: &[u8],
    destination: &Destination,
    endpoint: &Endpoint,
    client: &Client,
) -> io::Result<()> {
    let (header, socket) = (destination.header(client)?, destination.upstream.connect_to(endpoint).await?);
    let (mut link, preface) = destination.link(socket, &header).await?;
    link.get().write_all(&[&preface[..], request].concat()).await?;
    link.get().flush().await?;
    link.get().read(&mut [0]).await.map(drop)
}
