//! The chains that this thread has let in lately. A client still proves its key in every full handshake.

use std::cell::RefCell;
use std::ops::Range;

use openssl::error::ErrorStack;
use openssl::sha::Sha256;
use openssl::stack::StackRef;
use openssl::x509::{X509, X509Ref};

use super::{Fingerprint, hash_field};

/// 48 KiB on each worker that sees a client certificate. A chain that loses its slot is verified again.
const SLOTS: usize = 1024;

/// Stands for a chain's bytes under one policy, CRLs included, so that any change to either finds nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Case([u8; 32]);

/// With the seconds in which it holds.
type Admitted = (Case, Range<i64>);

thread_local! {
    static ADMITTED: RefCell<Box<[Admitted]>> = RefCell::new(vec![Default::default(); SLOTS].into());
}

impl Case {
    pub(super) fn new(
        policy: &Fingerprint,
        security_level: u32,
        leaf: &X509Ref,
        sent: &StackRef<X509>,
    ) -> Result<Self, ErrorStack> {
        let mut hash = Sha256::new();
        hash.update(policy);
        hash.update(&security_level.to_be_bytes());
        // libssl lists the leaf among those sent.
        for certificate in [leaf].into_iter().chain(sent.iter().filter(|other| !std::ptr::eq(*other, leaf))) {
            hash_field(&mut hash, &certificate.to_der()?);
        }
        Ok(Self(hash.finish()))
    }

    /// Until when it holds, if it was let in and still would be.
    pub(super) fn recall(self, now: i64) -> Option<i64> {
        let (case, holds) = ADMITTED.with_borrow(|admitted| admitted[self.slot()].clone());
        (case == self && holds.contains(&now)).then_some(holds.end)
    }

    pub(super) fn remember(self, holds: Range<i64>) {
        ADMITTED.with_borrow_mut(|admitted| admitted[self.slot()] = (self, holds));
    }

    fn slot(self) -> usize {
        usize::from(u16::from_le_bytes([self.0[0], self.0[1]])) % SLOTS
    }
}
