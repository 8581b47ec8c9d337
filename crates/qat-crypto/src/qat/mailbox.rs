//! Where whoever polls a shared ring leaves the completions that are another worker's.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock};

use super::callback::{Completion, Tag};
use super::lock;

/// A tag names its mailbox by number, so a delivery takes no lock but that mailbox's.
pub(super) struct Mailboxes(Box<[OnceLock<Box<Mailbox>>]>);

/// Holds at most the completions of its tenant's requests, which the rings bound.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Mailbox {
    has_mail: AtomicBool,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    is_taken: bool,
    /// An eventfd, written for the first unread completion and when a virtual function closes.
    bell: Option<Arc<OwnedFd>>,
    completions: Vec<Completion>,
    /// The last serial number of earlier tenants, whose requests may still be with the device.
    last_serial: u64,
}

impl Mailboxes {
    pub(super) fn new() -> Self {
        Self((0..Tag::MAILBOXES).map(|_| OnceLock::new()).collect())
    }

    /// Takes a free mailbox. Returns its number, and the serial number after which the tenant's own begin.
    pub(super) fn rent(&self, bell: Option<Arc<OwnedFd>>) -> Option<(usize, u64)> {
        (0..self.0.len()).find_map(|number| {
            let mut contents = lock(&self.get(number).contents);
            (!contents.is_taken).then(|| {
                (contents.is_taken, contents.bell) = (true, bell.clone());
                (number, contents.last_serial)
            })
        })
    }

    pub(super) fn get(&self, number: usize) -> &Mailbox {
        self.0[number].get_or_init(Box::default)
    }

    pub(super) fn ring_all(&self) {
        self.0.iter().map_while(OnceLock::get).for_each(|mailbox| ring(lock(&mailbox.contents).bell.clone()));
    }
}

impl Mailbox {
    /// Returns whether there was a tenant to take it.
    pub(super) fn post(&self, completion: Completion) -> bool {
        let mut contents = lock(&self.contents);
        if !contents.is_taken {
            return false;
        }
        contents.completions.push(completion);
        self.has_mail.store(true, Release);
        let bell = if contents.completions.len() == 1 { contents.bell.clone() } else { None };
        drop(contents);
        ring(bell);
        true
    }

    pub(super) fn read(&self, completions: &mut Vec<Completion>) {
        if self.has_mail.load(Acquire) {
            let mut contents = lock(&self.contents);
            self.has_mail.store(false, Release);
            completions.append(&mut contents.completions);
        }
    }

    /// Returns what was never read.
    pub(super) fn vacate(&self, last_serial: u64) -> Vec<Completion> {
        std::mem::replace(&mut *lock(&self.contents), Contents { last_serial, ..Contents::default() })
            .completions
    }
}

fn ring(bell: Option<Arc<OwnedFd>>) {
    if let Some(bell) = bell {
        // The only failure is a full counter, which takes 2^64 rings.
        let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
    }
}
