//! The counts behind rate and concurrency limits. All workers share them, and no reload touches them.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// 262,144 buckets in 8 MiB, for the whole process. A new key takes the place of the one in its set that is nearest to
/// empty, so a flood of keys neither locks newcomers out nor frees those who are held back.
const SETS: usize = 32 * 1024;
const WAYS: usize = 8;
const SHARDS: usize = 64;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static BUCKETS: LazyLock<Vec<Mutex<[Bucket; WAYS]>>> =
    LazyLock::new(|| (0..SETS).map(|_| Mutex::default()).collect());
/// A key is here only while it has a request under way.
static UNDER_WAY: LazyLock<[Mutex<HashMap<Key, u32>>; SHARDS]> =
    LazyLock::new(|| std::array::from_fn(|_| Mutex::default()));

/// A hash with a secret key, so that nobody can choose whose count to share.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key(u64);

/// Times are seconds after `EPOCH`.
#[derive(Clone, Copy, Default)]
struct Bucket {
    key: Key,
    level: f64,
    updated: f64,
    empty_at: f64,
}

/// One request under way, until it is dropped.
pub(crate) struct Place(Key);

impl Key {
    pub(crate) fn of(parts: impl Hash) -> Self {
        Self(HASHER.hash_one(parts))
    }

    /// Adds a request to the bucket, and says how long those before it take to drain. If they are more than `burst`,
    /// the error is how long until they are not.
    pub(crate) fn pour(self, per_second: f64, burst: u32) -> Result<Duration, Duration> {
        let mut set = self.pick(&BUCKETS);
        self.pour_into(&mut set, per_second, burst, EPOCH.elapsed().as_secs_f64())
    }

    fn pour_into(
        self,
        set: &mut [Bucket; WAYS],
        rate: f64,
        burst: u32,
        now: f64,
    ) -> Result<Duration, Duration> {
        let way = set.iter().position(|bucket| bucket.key == self).unwrap_or_else(|| {
            let emptiest =
                (0..WAYS).min_by(|&a, &b| set[a].empty_at.total_cmp(&set[b].empty_at)).unwrap_or(0);
            set[emptiest] = Bucket::default();
            emptiest
        });
        let level = (set[way].level - (now - set[way].updated) * rate).max(0.0);
        let time = |requests: f64| Duration::try_from_secs_f64(requests / rate).unwrap_or_default();
        if level > f64::from(burst) {
            return Err(time(level - f64::from(burst)));
        }
        set[way] =
            Bucket { key: self, level: level + 1.0, updated: now, empty_at: now + (level + 1.0) / rate };
        Ok(time(level))
    }

    /// Takes back a request that another limit then refused.
    pub(crate) fn refund(self) {
        if let Some(bucket) = self.pick(&BUCKETS).iter_mut().find(|bucket| bucket.key == self) {
            bucket.level -= 1.0;
        }
    }

    /// `None` if `most` are under way.
    pub(crate) fn enter(self, most: u32) -> Option<Place> {
        let mut shard = self.pick(&*UNDER_WAY);
        let count = shard.get(&self).copied().unwrap_or(0);
        (count < most).then(|| {
            shard.insert(self, count + 1);
            Place(self)
        })
    }

    pub(crate) fn among<T>(self, parts: &[T]) -> &T {
        &parts[self.0 as usize % parts.len()]
    }

    fn pick<T>(self, parts: &[Mutex<T>]) -> MutexGuard<'_, T> {
        self.among(parts).lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut shard = self.0.pick(&*UNDER_WAY);
        match shard.get_mut(&self.0) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(shard.remove(&self.0)),
        }
        if shard.is_empty() {
            shard.shrink_to(16);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_drains_at_its_rate_and_outlasts_a_flood_of_other_keys() {
        let mut set = Default::default();
        let mut passes = |key, now| Key(key).pour_into(&mut set, 2.0, 3, now).is_ok();
        assert_eq!([10.0; 5].map(|now| passes(1, now)), [true, true, true, true, false]);
        assert!((2..10_000).all(|key| passes(key, 10.1)));
        assert_eq!([10.4, 10.5, 10.5, 11.0].map(|now| passes(1, now)), [false, true, false, true]);
    }
}
