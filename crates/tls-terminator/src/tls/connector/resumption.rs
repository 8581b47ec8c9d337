//! The sessions that upstreams have given us, for one identity and one way of verifying them.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef, SslSession, SslSessionCacheMode};
use zeroize::Zeroizing;

use crate::tls::client_auth;
use crate::tls::ffi::{unix_now, unix_time};

/// More addresses than an upstream has at once. Those that its name has moved away from pile up to this.
const MAX_SESSIONS: usize = 256;
/// A ticket with a large certificate in it, and the upstream's own certificate.
const MAX_SESSION_BYTES: usize = 32 * 1024;

/// The newest of each address. A Unix socket has `None`.
#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<Option<SocketAddr>, Saved>>);

#[derive(Clone)]
struct Saved {
    /// Encoded, since libssl marks the object of a session as spent when one connection is done with it.
    der: Zeroizing<Vec<u8>>,
    /// The first expiry among the certificates that the full handshake went by. Resuming checks none of them.
    until: i64,
}

/// Where one connection's tickets go.
struct Keeper {
    sessions: Arc<Sessions>,
    address: Option<SocketAddr>,
    own_expiry: i64,
    offered_until: i64,
}

static KEEPER: LazyLock<Result<Index<Ssl, Keeper>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

pub(super) fn prepare(builder: &mut SslContextBuilder) {
    builder.set_session_cache_mode(SslSessionCacheMode::CLIENT | SslSessionCacheMode::NO_INTERNAL);
    // A session that cannot be kept costs no more than a full handshake.
    builder.set_new_session_callback(|ssl, session| {
        keep(ssl, &session);
    });
}

impl Sessions {
    /// Has `ssl` offer the address's session, and keep the next. `own_expiry` is that of our certificate.
    pub(super) fn attend(
        self: &Arc<Self>,
        ssl: &mut SslRef,
        address: Option<SocketAddr>,
        own_expiry: i64,
    ) -> Result<(), ErrorStack> {
        let saved = self.lock().get(&address).filter(|saved| unix_now() < saved.until).cloned();
        if let Some(saved) = &saved {
            let session = SslSession::from_der(&saved.der)?;
            // SAFETY: a session that has just been decoded belongs to no other context.
            unsafe { ssl.set_session(&session)? };
        }
        let offered_until = saved.map_or(0, |saved| saved.until);
        ssl.set_ex_data(
            KEEPER.clone()?,
            Keeper { sessions: Arc::clone(self), address, own_expiry, offered_until },
        );
        Ok(())
    }

    pub(super) fn forget(&self, address: Option<SocketAddr>) {
        self.lock().remove(&address);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Option<SocketAddr>, Saved>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn keep(ssl: &SslRef, session: &SslSession) -> Option<()> {
    let keeper = ssl.ex_data(*KEEPER.as_ref().ok()?)?;
    let until = if ssl.session_reused() {
        keeper.offered_until
    } else {
        client_auth::holds_until(ssl).or_else(|| verified_until(ssl))?
    };
    let der = Some(Zeroizing::new(session.to_der().ok()?)).filter(|der| der.len() <= MAX_SESSION_BYTES)?;
    let mut sessions = keeper.sessions.lock();
    if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(&keeper.address) {
        sessions.clear();
    }
    sessions.insert(keeper.address, Saved { der, until: until.min(keeper.own_expiry) });
    Some(())
}

fn verified_until(ssl: &SslRef) -> Option<i64> {
    ssl.verified_chain()?.iter().map(|certificate| unix_time(certificate.not_after()).unwrap_or(0)).min()
}
