//! A worker's own handles on, and copies of, what all workers share.
//!
//! To clone an `Arc`, or to give OpenSSL a certificate, is to write its reference count. Were that one count for all
//! workers, its cache line would cross between their cores in every handshake.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

/// What is not used for one of these is let go, so an old snapshot outlives its last use by two at most.
const PERIOD: Duration = Duration::from_secs(1);
/// What thousands of sites share is each too seldom used for the sharing to matter.
const MAX_ENTRIES: usize = 512;
/// A copy of a TLS context or of a certificate chain takes tens of kilobytes.
const MAX_COPIES: usize = 16;
/// Uses in one period that are worth a copy, which costs about as much as a handshake.
const HOT: u32 = 16;

/// A shared value, behind a reference count that is one worker's own.
pub(crate) type Near<T> = Arc<Handle<T>>;

/// Aligned, so that the counts before it have a cache line to themselves.
#[derive(Debug)]
#[repr(align(64))]
pub(crate) struct Handle<T>(Arc<T>);

type Erased = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
struct Kept {
    /// By the shared value's address, and the type that is made from it.
    entries: HashMap<(usize, TypeId), Entry>,
    copies: usize,
}

struct Entry {
    /// So that no other value can come to have its address.
    _shared: Erased,
    own: Option<Erased>,
    is_copy: bool,
    uses: u32,
}

thread_local! {
    /// `None` on a thread that runs no [`keep`], where nothing would ever let go.
    static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) };
}

/// Has this thread keep its handles and copies for as long as the future is polled.
pub(crate) async fn keep() {
    KEPT.set(Some(Kept::default()));
    loop {
        tokio::time::sleep(PERIOD).await;
        sweep();
    }
}

pub(crate) fn handle<T: Send + Sync + 'static>(shared: &Arc<T>) -> Near<T> {
    own(shared, || Handle(Arc::clone(shared)))
}

/// A handle of its own, for the caller to keep and to clone.
pub(crate) fn new_handle<T>(shared: &Arc<T>) -> Near<T> {
    Arc::new(Handle(Arc::clone(shared)))
}

/// This thread's `Own` for `shared`. `make` must be cheap: it may be called each time.
pub(crate) fn own<T: Send + Sync + 'static, Own: Send + Sync + 'static>(
    shared: &Arc<T>,
    make: impl FnOnce() -> Own,
) -> Arc<Own> {
    match look(shared) {
        Ok(own) => own,
        Err(_) => put(shared, make(), false),
    }
}

/// `shared` itself, or once it is in heavy use here, what `duplicate` makes of it.
pub(crate) fn copy<T: Send + Sync + 'static>(
    shared: &Arc<T>,
    duplicate: impl FnOnce() -> Option<T>,
) -> Arc<T> {
    match look(shared) {
        Ok(own) => own,
        Err(Missing { is_worth_a_copy }) => {
            let made = is_worth_a_copy.then(duplicate).flatten();
            made.map_or_else(|| Arc::clone(shared), |made| put(shared, made, true))
        }
    }
}

struct Missing {
    is_worth_a_copy: bool,
}

fn look<T: Send + Sync + 'static, Own: Send + Sync + 'static>(shared: &Arc<T>) -> Result<Arc<Own>, Missing> {
    KEPT.with_borrow_mut(|kept| {
        let key = key::<T, Own>(shared);
        let has_room = |kept: &&mut Kept| kept.entries.len() < MAX_ENTRIES || kept.entries.contains_key(&key);
        let kept = kept.as_mut().filter(has_room).ok_or(Missing { is_worth_a_copy: false })?;
        let new = || Entry { _shared: Arc::<T>::clone(shared), own: None, is_copy: false, uses: 0 };
        let entry = kept.entries.entry(key).or_insert_with(new);
        entry.uses = entry.uses.saturating_add(1);
        let own = entry.own.clone().and_then(|own| own.downcast().ok());
        own.ok_or(Missing { is_worth_a_copy: entry.uses == HOT && kept.copies < MAX_COPIES })
    })
}

fn put<T, Own: Send + Sync + 'static>(shared: &Arc<T>, own: Own, is_copy: bool) -> Arc<Own> {
    let own = Arc::new(own);
    KEPT.with_borrow_mut(|kept| {
        let kept = kept.as_mut()?;
        let entry = kept.entries.get_mut(&key::<T, Own>(shared))?;
        entry.own = Some(Arc::<Own>::clone(&own));
        entry.is_copy = is_copy;
        kept.copies += usize::from(is_copy);
        Some(())
    });
    own
}

fn sweep() {
    // Dropped outside the borrow, since what they hold may have a use for it.
    let _unused: Option<Vec<_>> = KEPT.with_borrow_mut(|kept| {
        let kept = kept.as_mut()?;
        let unused = kept.entries.extract_if(|_, entry| std::mem::take(&mut entry.uses) == 0).collect();
        kept.copies = kept.entries.values().filter(|entry| entry.is_copy).count();
        Some(unused)
    });
}

fn key<T, Own: 'static>(shared: &Arc<T>) -> (usize, TypeId) {
    (Arc::as_ptr(shared).addr(), TypeId::of::<Own>())
}

impl<T> Deref for Handle<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_reused_and_lets_go_after_an_unused_period() {
        KEPT.set(Some(Kept::default()));
        let shared = Arc::new(1);
        let (first, holders) = (handle(&shared), Arc::strong_count(&shared));
        sweep();
        assert!(Arc::ptr_eq(&first, &handle(&shared)) && Arc::strong_count(&shared) == holders);
        drop(first);
        sweep();
        sweep();
        assert_eq!(Arc::strong_count(&shared), 1);
    }

    #[test]
    fn only_so_many_values_in_heavy_use_are_copied() {
        KEPT.set(Some(Kept::default()));
        let values: Vec<_> = (0..2 * MAX_ENTRIES).map(Arc::new).collect();
        let copied = || {
            let is_copied = |shared: &&Arc<usize>| {
                let used = copy(shared, || Some(***shared));
                assert_eq!(used, **shared);
                !Arc::ptr_eq(&used, shared)
            };
            values.iter().filter(is_copied).count()
        };
        assert!((1..HOT).all(|_| copied() == 0));
        assert_eq!([copied(), copied()], [MAX_COPIES; 2]);
        assert_eq!(values.iter().filter(|value| Arc::strong_count(value) > 1).count(), MAX_ENTRIES);
    }
}
