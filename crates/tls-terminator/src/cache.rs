//! A table that all workers see, of a bounded size in bytes. The oldest entries make way.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard};

/// So that workers seldom meet at a lock.
const SHARDS: usize = 64;

/// Random, or a digest.
pub(crate) type Id = [u8; 32];

pub(crate) struct Cache<T> {
    shards: [Mutex<Shard<T>>; SHARDS],
    share: usize,
}

struct Shard<T> {
    /// Each with the bytes that it takes.
    entries: HashMap<Id, (T, usize)>,
    oldest_first: VecDeque<Id>,
    bytes: usize,
}

impl<T: Clone> Cache<T> {
    /// What an entry takes in both tables, when they are half empty.
    const OVERHEAD: usize = 2 * (2 * size_of::<Id>() + size_of::<(T, usize)>());

    pub(crate) fn new(max_bytes: usize) -> Self {
        let shard = |_| Shard { entries: HashMap::new(), oldest_first: VecDeque::new(), bytes: 0 }.into();
        Self { shards: std::array::from_fn(shard), share: max_bytes / SHARDS }
    }

    pub(crate) fn get(&self, id: &Id) -> Option<T> {
        self.shard(id)?.entries.get(id).map(|(value, _)| value.clone())
    }

    /// `held` is the memory that `value` points to. One that replaces another takes its place in the line.
    pub(crate) fn insert(&self, id: Id, value: T, held: usize) {
        let bytes = held + Self::OVERHEAD;
        let Some(mut shard) = self.shard(&id).filter(|_| bytes <= self.share) else { return };
        shard.bytes += bytes;
        match shard.entries.insert(id, (value, bytes)) {
            Some((_, replaced)) => shard.bytes -= replaced,
            None => shard.oldest_first.push_back(id),
        }
        while shard.bytes > self.share
            && let Some(oldest) = shard.oldest_first.pop_front()
        {
            shard.bytes -= shard.entries.remove(&oldest).map_or(0, |(_, bytes)| bytes);
        }
    }

    fn shard(&self, id: &Id) -> Option<MutexGuard<'_, Shard<T>>> {
        self.shards[usize::from(id[0]) % SHARDS].lock().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_keeps_the_newest_entries_that_fit() {
        let (cache, mut random) = (Cache::new(16 << 20), fastrand::Rng::with_seed(1));
        let mut ids: Vec<Id> = Vec::new();
        for _ in 0..5000 {
            let longest = random.choice([200, 200, 200, 1000, 100_000]).unwrap();
            let held = random.usize(..longest);
            if ids.is_empty() || random.bool() {
                ids.push(std::array::from_fn(|index| if index == 0 { 0 } else { random.u8(..) }));
            }
            cache.insert(ids[ids.len() - 1], held, held);
            cache.insert([0; 32], 0, 1 << 20);
            assert_eq!(cache.get(&ids[ids.len() - 1]), Some(held));
            let shard = cache.shard(&ids[0]).unwrap();
            let newest = &ids[ids.len() - shard.entries.len()..];
            let bytes: usize = newest.iter().map(|id| shard.entries[id].0 + Cache::<usize>::OVERHEAD).sum();
            assert!(shard.oldest_first == newest && bytes == shard.bytes && bytes <= (16 << 20) / SHARDS);
        }
    }
}
