//! The bound, in bytes, on deferred work.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::work::Work;

/// For all dispatchers together, in equal shares. With 256 of them, each can still have 60 records at a device.
const LIMIT: usize = 256 << 20;
/// An operation apart from its payload: its inputs, an RSA-4096 block at most, and its way back.
const OVERHEAD: usize = 1024;

/// Written only when a dispatcher comes or goes.
static ROOMS: AtomicUsize = AtomicUsize::new(0);

/// One dispatcher's share.
#[repr(align(128))]
pub(crate) struct Room {
    taken: AtomicUsize,
}

/// The room that one operation holds until it has ended.
pub(crate) struct Place {
    room: Arc<Room>,
    bytes: usize,
}

impl Room {
    pub(crate) fn new() -> Arc<Self> {
        ROOMS.fetch_add(1, Relaxed);
        Arc::new(Self { taken: AtomicUsize::new(0) })
    }

    pub(crate) fn admit(self: &Arc<Self>, work: &Work) -> Option<Place> {
        let place = Place { room: self.clone(), bytes: OVERHEAD + work.bulk_len().unwrap_or(0) };
        let taken = self.taken.fetch_add(place.bytes, Relaxed) + place.bytes;
        (taken <= LIMIT / ROOMS.load(Relaxed).max(1)).then_some(place)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        ROOMS.fetch_sub(1, Relaxed);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.room.taken.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn the_most_workers_with_the_largest_payloads_stay_within_the_limit() {
        const CHUNK: usize = 64 * 1024;
        let work = Work::Deflate { chunk: vec![0; CHUNK], last: false };
        let rooms: Vec<_> = iter::repeat_with(Room::new).take(1024).collect();
        let fill = |room| iter::from_fn(|| Room::admit(room, &work)).take(1024).collect::<Vec<_>>();
        for _again_once_released in 0..2 {
            let places: Vec<_> = rooms.iter().map(fill).collect();
            assert!(places.iter().all(|places| !places.is_empty()), "a worker has no room at all");
            assert!(places.iter().map(Vec::len).sum::<usize>() * CHUNK <= LIMIT);
        }
    }
}
