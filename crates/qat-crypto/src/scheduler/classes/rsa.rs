//! RSA private operations: a class for each key size.

use std::mem;

use super::{Class, vetted};
use crate::multibuffer::{self, Kernel, LaneKey};
use crate::pending::Outcome;
use crate::software::reference;
use crate::work::Work;
use crate::{Group, Operation, RsaKey};

struct Rsa {
    kernel: Kernel,
    bits: usize,
}

pub(super) fn find() -> Vec<Box<dyn Class>> {
    let best = Kernel::available().into_iter().find(|&it| vetted(it.name(), "RSA", passes_test(it)));
    let sizes = |kernel| [2048, 3072, 4096].map(|bits| Box::new(Rsa { kernel, bits }) as _);
    best.into_iter().flat_map(sizes).collect()
}

impl Class for Rsa {
    fn kernel(&self) -> &'static str {
        self.kernel.name()
    }

    fn serves(&self, operation: Operation, curve: Option<Group>) -> bool {
        curve.is_none() && matches!(operation, Operation::RsaSign | Operation::RsaDecrypt)
    }

    fn takes(&self, work: &Work) -> bool {
        matches!(work, Work::Rsa { key, .. } if key.bits() == self.bits && lane_key(key).is_some())
    }

    fn capacity(&self) -> usize {
        self.kernel.capacity()
    }

    fn run(&self, works: &mut [&mut Work]) -> Vec<Option<Outcome>> {
        let mut lanes: Vec<_> = works.iter_mut().filter_map(|work| lane(work)).collect();
        self.kernel.run(&mut lanes);
        let passed: Vec<_> = lanes.iter().map(|lane| lane.ok).collect();
        let result = |(work, passed): (&mut &mut Work, bool)| match work {
            Work::Rsa { block, .. } if passed => Some(Ok(mem::take(block))),
            _ => None,
        };
        works.iter_mut().zip(passed).map(result).collect()
    }
}

fn lane(work: &mut Work) -> Option<multibuffer::Job<'_>> {
    let Work::Rsa { key, block, .. } = work else { return None };
    Some(multibuffer::Job { key: lane_key(key)?, block, ok: false })
}

fn lane_key(key: &RsaKey) -> Option<&LaneKey> {
    key.0.in_lanes.get_or_make(|| Some(key.0.is_regular.then(|| LaneKey::new(key.rsa())).flatten()))?.as_ref()
}

/// Whether a full batch gives the results that the public key calls for.
fn passes_test(kernel: Kernel) -> bool {
    let Ok([sample, ..]) = reference::samples() else { return false };
    let (class, mut works) = (Rsa { kernel, bits: 2048 }, vec![sample.clone(); kernel.capacity()]);
    let is_right = |it: &Option<Outcome>| matches!(it, Some(Ok(block)) if reference::agrees(&sample, block));
    class.takes(&sample) && class.run(&mut Vec::from_iter(&mut works)).iter().all(is_right)
}
