//! The users of an htpasswd file.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};

use aws_lc_rs::{hmac, rand};
use zeroize::Zeroizing;

use super::crypt::Hash;

/// Of the logins that are remembered for each file, in 128 KiB.
const SETS: usize = 4096;
const WAYS: usize = 4;

/// What is remembered of a password is of no use without this.
static KEY: LazyLock<Option<hmac::Key>> =
    LazyLock::new(|| hmac::Key::generate(hmac::HMAC_SHA256, &rand::SystemRandom::new()).ok());

#[derive(Default)]
pub(crate) struct Users {
    by_name: HashMap<Box<[u8]>, Option<Hash>>,
    /// Checked for a name that is not there, so that the time taken does not tell which are.
    decoy: Option<Hash>,
    /// Some hash in it is so slow that it must not hold up those of other files.
    pub(crate) is_costly: bool,
    /// Tags of the logins that have passed, so that each is hashed once and not for each request.
    passed: OnceLock<Vec<[AtomicU64; WAYS]>>,
}

pub(crate) struct Login {
    pub(crate) name: Vec<u8>,
    pub(crate) password: Zeroizing<Vec<u8>>,
    /// A pass is remembered for one client only, or anybody could try guesses against it without a hash.
    pub(crate) client: Option<u128>,
}

impl Users {
    /// With what is wrong with each line that lets nobody in. It is no error, or the old file's users would stay.
    pub(crate) fn parse(text: &str) -> (Self, Vec<String>) {
        let (mut users, mut faults) = (Self::default(), Vec::new());
        let lines = text.split_terminator('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'));
        for (line, number) in lines.map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let mut fields = line.split(':');
            let name = fields.next().unwrap_or_default();
            let hash = fields.next().ok_or("it is not NAME:HASH").and_then(|hash| Hash::parse(hash.trim()));
            let hash = hash.inspect_err(|cause| faults.push(format!("line {number}: {cause}"))).ok();
            users.is_costly |= hash.as_ref().is_some_and(Hash::is_costly);
            users.decoy = users.decoy.or_else(|| hash.clone());
            // As in nginx, the first line for a name is the one that counts.
            users.by_name.entry(name.as_bytes().into()).or_insert(hash);
        }
        if users.decoy.is_none() {
            faults.push("it has no user".to_owned());
        }
        (users, faults)
    }

    /// Quick. False says only that [`check`](Self::check) must tell.
    pub(crate) fn has_passed(&self, login: &Login) -> bool {
        let known = self.passed.get().zip(login.tag());
        known.is_some_and(|(passed, (set, tag))| passed[set].iter().any(|way| way.load(Relaxed) == tag))
    }

    /// Slow, by the design of the hashes: never on a worker.
    pub(crate) fn check(&self, login: &Login) -> bool {
        let Some(Some(hash)) = self.by_name.get(&login.name[..]) else {
            std::hint::black_box(self.decoy.as_ref().map(|decoy| decoy.is_of(&login.password)));
            return false;
        };
        let is_right = hash.is_of(&login.password);
        if is_right && let Some((set, tag)) = login.tag() {
            let set = &self.passed.get_or_init(|| (0..SETS).map(|_| Default::default()).collect())[set];
            let free = set.iter().find(|way| way.load(Relaxed) == 0);
            free.unwrap_or(&set[fastrand::usize(..WAYS)]).store(tag, Relaxed);
        }
        is_right
    }
}

impl Login {
    /// Its set, and what stands for it there, which is never 0.
    fn tag(&self) -> Option<(usize, u64)> {
        let mut mac = hmac::Context::with_key(KEY.as_ref()?);
        let client = self.client.unwrap_or(u128::MAX).to_le_bytes();
        [&client[..], &self.name, b":", &self.password].into_iter().for_each(|part| mac.update(part));
        let mac = mac.sign();
        let [set, tag, ..] = mac.as_ref().as_chunks().0 else { return None };
        Some((u64::from_le_bytes(*set) as usize % SETS, u64::from_le_bytes(*tag) | 1))
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} users", self.by_name.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_one_slow_hash_is_costly() {
        let is_costly =
            |start| Users::parse(&format!("a:{{PLAIN}}b\nc:{start}{}", "a".repeat(53))).0.is_costly;
        assert_eq!(
            ["$2y$12$", "$2y$13$", "$6$salt$", "$6$rounds=100001$salt$"].map(is_costly),
            [false, true, false, true]
        );
    }

    #[test]
    fn a_pass_is_remembered_for_its_own_client_and_password_only() {
        let (users, _) = Users::parse("alice:{PLAIN}right\n");
        let login = |password: &str, client| Login {
            name: "alice".into(),
            password: Vec::from(password).into(),
            client: Some(client),
        };
        assert!(users.check(&login("right", 1)) && !users.check(&login("wrong", 1)));
        let logins = [login("right", 1), login("right", 2), login("wrong", 1)];
        assert_eq!(logins.map(|login| users.has_passed(&login)), [true, false, false]);
    }
}
