//! The sessions of TLS 1.2 clients that take no ticket, by their ID.
//!
//! An entry is a ticket that we keep for the client: it is sealed with the ticket key, and ends with that key or
//! with the client's credentials. libssl checks its age, and its listener, name and policy, as it does a ticket's.

use std::ffi::c_int;
use std::sync::LazyLock;

use foreign_types::ForeignType;
use openssl::ssl::{SslSession, SslSessionRef};
use openssl::symm::{self, Cipher};
use openssl_sys::SSL_SESSION;
use zeroize::Zeroizing;

use super::ffi::unix_now;
use super::tickets::{NAME_LENGTH, TicketKey, TicketKeys};
use crate::cache::{Cache, Id};

/// For the whole process: about 40,000 sessions, or 15,000 with client certificates.
const MAX_BYTES: usize = 16 << 20;

/// libssl chooses the IDs at random.
static CACHE: LazyLock<Cache<Entry>> = LazyLock::new(|| Cache::new(MAX_BYTES));

#[derive(Clone)]
struct Entry {
    key_name: [u8; NAME_LENGTH],
    sealed: Box<[u8]>,
    /// Seconds since 1970.
    until: i64,
}

/// Keeps a new session, unless its client got a ticket, in which case it has no ID.
pub(super) fn remember(session: &SslSessionRef, keys: &TicketKeys, until: Option<i64>) -> Option<()> {
    let (id, key) = (Id::try_from(session.id()).ok()?, keys.sealing());
    let (cipher, secret, iv) = protection(key, &id);
    let sealed = symm::encrypt(cipher, secret, iv, &Zeroizing::new(session.to_der().ok()?)).ok()?;
    let (key_name, held) = (key.name().try_into().ok()?, sealed.len());
    CACHE.insert(id, Entry { key_name, sealed: sealed.into(), until: until.unwrap_or(i64::MAX) }, held);
    Some(())
}

pub(super) fn find(id: &[u8], keys: &TicketKeys) -> Option<SslSession> {
    let id = Id::try_from(id).ok()?;
    let entry = CACHE.get(&id).filter(|entry| unix_now() < entry.until)?;
    let (cipher, secret, iv) = protection(keys.named(&entry.key_name)?, &id);
    let der = Zeroizing::new(symm::decrypt(cipher, secret, iv, &entry.sealed).ok()?);
    let mut session = SslSession::from_der(&der).ok()?;
    // The client may ask for a ticket as it resumes, which must end when this entry would.
    (entry.until == i64::MAX || limit_tickets(&mut session, entry.until)).then_some(session)
}

#[allow(unsafe_code)]
fn limit_tickets(session: &mut SslSession, until: i64) -> bool {
    unsafe extern "C" {
        fn SSL_SESSION_set1_ticket_appdata(
            session: *mut SSL_SESSION,
            data: *const u8,
            length: usize,
        ) -> c_int;
    }
    let data = until.to_be_bytes();
    // SAFETY: nothing else refers to the session yet, and the data is copied.
    unsafe { SSL_SESSION_set1_ticket_appdata(session.as_ptr(), data.as_ptr(), data.len()) == 1 }
}

/// There is no MAC, since an entry never leaves the process.
fn protection<'a>(key: &'a TicketKey, id: &'a Id) -> (Cipher, &'a [u8], Option<&'a [u8]>) {
    let (_, secret) = key.secrets();
    (if secret.len() == 16 { Cipher::aes_128_cbc() } else { Cipher::aes_256_cbc() }, secret, Some(&id[16..]))
}
