//! The latest changes to the cluster, so that a translation can keep what they did not touch.

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;

/// A reader that is further behind starts afresh.
const MOST_KEPT: usize = 4096;

pub(crate) struct Journal<T> {
    latest: VecDeque<T>,
    /// How many changes there have ever been.
    position: usize,
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self { latest: VecDeque::new(), position: 0 }
    }
}

impl<T: Hash + Eq> Journal<T> {
    pub(super) fn note(&mut self, change: T) {
        if self.latest.len() == MOST_KEPT {
            self.latest.pop_front();
        }
        self.latest.push_back(change);
        self.position += 1;
    }

    /// Anything may have changed.
    pub(super) fn forget(&mut self) {
        self.latest.clear();
        self.position += 1;
    }

    /// What has changed since `position`, which is moved to now. `None` if anything may have.
    pub(crate) fn catch_up(&self, position: &mut usize) -> Option<HashSet<&T>> {
        let count = self.position.checked_sub(std::mem::replace(position, self.position))?;
        Some(self.latest.range(self.latest.len().checked_sub(count)?..).collect())
    }
}
