//! The users of an htpasswd file.

use std::collections::HashMap;
use std::fmt;
use std::sync::{LazyLock, OnceLock};

use aws_lc_rs::{constant_time, hmac, rand};

use super::crypt::Hash;

/// What is remembered of a password is of no use without this.
static KEY: LazyLock<Option<hmac::Key>> =
    LazyLock::new(|| hmac::Key::generate(hmac::HMAC_SHA256, &rand::SystemRandom::new()).ok());

#[derive(Default)]
pub(crate) struct Users {
    by_name: HashMap<Box<[u8]>, User>,
    /// Checked for a name that is not there, so that the time taken does not tell which are.
    decoy: Option<Hash>,
}

struct User {
    hash: Option<Hash>,
    /// Of the password that has passed, so that it is hashed once and not for each request.
    passed: OnceLock<hmac::Tag>,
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
            users.decoy = users.decoy.or_else(|| hash.clone());
            // As in nginx, the first line for a name is the one that counts.
            users.by_name.entry(name.as_bytes().into()).or_insert(User { hash, passed: OnceLock::new() });
        }
        if users.decoy.is_none() {
            faults.push("it has no user".to_owned());
        }
        (users, faults)
    }

    /// Quick. False says only that [`check`](Self::check) must tell.
    pub(crate) fn has_passed(&self, name: &[u8], password: &[u8]) -> bool {
        let passed = self.by_name.get(name).and_then(|user| user.passed.get());
        tag(password).zip(passed).is_some_and(|(given, passed)| {
            constant_time::verify_slices_are_equal(given.as_ref(), passed.as_ref()).is_ok()
        })
    }

    /// Slow, by the design of the hashes: never on a worker.
    pub(crate) fn check(&self, name: &[u8], password: &[u8]) -> bool {
        let Some(User { hash: Some(hash), passed }) = self.by_name.get(name) else {
            std::hint::black_box(self.decoy.as_ref().map(|decoy| decoy.is_of(password)));
            return false;
        };
        let is_right = hash.is_of(password);
        if is_right && let Some(tag) = tag(password) {
            passed.get_or_init(|| tag);
        }
        is_right
    }
}

fn tag(password: &[u8]) -> Option<hmac::Tag> {
    KEY.as_ref().map(|key| hmac::sign(key, password))
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} users", self.by_name.len())
    }
}
