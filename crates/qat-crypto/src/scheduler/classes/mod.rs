//! Batch classes: the kinds of work that can share a run of a SIMD kernel.
//!
//! A new kernel is a file here that implements [`Class`], and a line in [`FINDERS`].

mod curves;
mod rsa;

use std::sync::LazyLock;
use std::time::Duration;

use crate::pending::Outcome;
use crate::work::Work;
use crate::{Group, Operation};

/// Each gives the classes of its kernel that this CPU can run, once they have passed a known-answer test.
const FINDERS: &[Finder] = &[rsa::find, curves::find];

type Finder = fn() -> Vec<Box<dyn Class>>;

pub(super) trait Class: Send + Sync {
    /// The name of the kernel's instruction set.
    fn kernel(&self) -> &'static str;

    /// Whether some work of this operation, on this curve if one is given, is of this class.
    fn serves(&self, operation: Operation, curve: Option<Group>) -> bool;

    fn takes(&self, work: &Work) -> bool;

    /// Operations in a full batch.
    fn capacity(&self) -> usize;

    /// Operations in one vector: a batch's cost rises in steps of this many.
    fn step(&self) -> usize {
        self.capacity()
    }

    /// What deferring one operation costs, unless that is nothing beside the operation.
    fn wait(&self) -> Option<Duration> {
        None
    }

    /// Gives an outcome for each work in turn. `None` is a result that failed its check; that work is unchanged.
    fn run(&self, works: &mut [&mut Work]) -> Vec<Option<Outcome>>;
}

/// The classes in use. The default is none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Classes(pub(super) &'static [Box<dyn Class>]);

impl Classes {
    pub(crate) fn of_this_cpu() -> Self {
        static FOUND: LazyLock<Vec<Box<dyn Class>>> =
            LazyLock::new(|| FINDERS.iter().flat_map(|find| find()).collect());
        Self(&FOUND)
    }

    /// The name of the first kernel, if there is any.
    pub(crate) fn kernel(self) -> Option<&'static str> {
        self.0.first().map(|class| class.kernel())
    }

    pub(super) fn serving(self, operation: Operation, curve: Option<Group>) -> Option<usize> {
        self.0.iter().position(|class| class.serves(operation, curve))
    }

    pub(super) fn index_of(self, work: &Work) -> Option<usize> {
        self.0.iter().position(|class| class.takes(work))
    }
}

/// Passes on a known-answer test's verdict, with a warning if it failed.
fn vetted(kernel: &str, algorithm: &str, passed: bool) -> bool {
    if !passed {
        tracing::warn!(kernel, algorithm, "a multi-buffer kernel failed its known-answer test");
    }
    passed
}
