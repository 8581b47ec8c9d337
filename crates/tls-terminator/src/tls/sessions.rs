//! The sessions of TLS 1.2 clients that take no ticket, by their ID.
//!
//! An entry is a ticket that we keep for the client: it is sealed with the ticket key, and ends with that key or
//! with the client's credentials. libssl checks its age, and its listener, name and policy, as it does a ticket's.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard};

use foreign_types::ForeignType;
use openssl::ssl::{SslSession, SslSessionRef};
use openssl::symm::{self, Cipher};
use openssl_sys::SSL_SESSION;
use zeroize::Zeroizing;

use super::ffi::unix_now;
use super::tickets::{NAME_LENGTH, TicketKey, TicketKeys};

/// For the whole process: about 40,000 sessions, or 15,000 with client certificates. The oldest make way.
const MAX_BYTES: usize = 16 << 20;
/// So that workers seldom meet at a lock.
const SHARDS: usize = 64;
/// What an entry takes beside its session, with both tables half empty.
const ENTRY_OVERHEAD: usize = 2 * (2 * size_of::<Id>() + size_of::<Entry>());

/// Random, and chosen by libssl.
type Id = [u8; 32];

static CACHE: LazyLock<[Mutex<Shard>; SHARDS]> = LazyLock::new(|| std::array::from_fn(|_| Mutex::default()));

#[derive(Default)]
struct Shard {
    entries: HashMap<Id, Entry>,
    oldest_first: VecDeque<Id>,
    bytes: usize,
}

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
    let sealed = symm::encrypt(cipher, secret, iv, &Zeroizing::new(session.to_der().ok()?)).ok()?.into();
    let entry = Entry { key_name: key.name().try_into().ok()?, sealed, until: until.unwrap_or(i64::MAX) };
    shard(&id)?.insert(id, entry);
    Some(())
}

pub(super) fn find(id: &[u8], keys: &TicketKeys) -> Option<SslSession> {
    let id = Id::try_from(id).ok()?;
    let entry = shard(&id)?.entries.get(&id).filter(|entry| unix_now() < entry.until)?.clone();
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

fn shard(id: &Id) -> Option<MutexGuard<'static, Shard>> {
    CACHE[usize::from(id[0]) % SHARDS].lock().ok()
}

impl Shard {
    fn insert(&mut self, id: Id, entry: Entry) {
        self.bytes += entry.bytes();
        self.oldest_first.push_back(id);
        self.bytes -= self.entries.insert(id, entry).as_ref().map_or(0, Entry::bytes);
        while self.bytes > MAX_BYTES / SHARDS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.entries.remove(&oldest).as_ref().map_or(0, Entry::bytes);
        }
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        self.sealed.len() + ENTRY_OVERHEAD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_keeps_the_newest_sessions_that_fit() {
        let (mut shard, mut random) = (Shard::default(), fastrand::Rng::with_seed(1));
        let mut ids = Vec::new();
        for _ in 0..5000 {
            let longest = random.choice([200, 200, 200, 1000, 100_000]).unwrap();
            let sealed = vec![0; random.usize(..longest)].into();
            ids.push(std::array::from_fn(|_| random.u8(..)));
            shard.insert(ids[ids.len() - 1], Entry { key_name: [0; _], sealed, until: 0 });
            let newest = &ids[ids.len() - shard.entries.len()..];
            let held: usize = newest.iter().map(|id| shard.entries[id].bytes()).sum();
            assert!(!newest.is_empty() && held == shard.bytes && held <= MAX_BYTES / SHARDS);
        }
    }
}
