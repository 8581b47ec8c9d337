//! A request ring, which any number of workers may share.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::access::Access;
use super::callback::{self, Completion, Tag};
use super::dma::Pool;
use super::request::{self, Request};
use super::{Feature, Features, Service, lock};
use crate::Fallback;
use crate::work::Work;

/// Deadlines missed with no answer of any kind meanwhile, after which a ring is taken to be hung.
const MAX_SILENCES: u32 = 3;
/// How long past its deadline an answer may still come before the request counts as lost.
const LOST_AFTER: Duration = Duration::from_secs(1);

/// One service of one instance. Aligned so that workers on different rings share no cache line.
#[repr(align(128))]
pub(super) struct Ring {
    pub(super) service: Service,
    pub(super) features: Features,
    /// Its own place, and its virtual function's, in the session.
    pub(super) index: usize,
    pub(super) function: usize,
    /// How many workers have it as their first choice.
    pub(super) users: AtomicUsize,
    access: RwLock<Option<Access>>,
    /// Held during a poll.
    gate: Mutex<()>,
    /// Requests from every worker that have not been called back, lost ones included.
    in_flight: AtomicUsize,
    answers: AtomicU64,
    silences: AtomicU32,
    /// Requests that nobody waits for, but whose memory the device may still write. The ring's size bounds them.
    abandoned: Mutex<HashMap<Tag, (Request, Instant)>>,
}

impl Ring {
    pub(super) fn new(access: Access, service: Service, features: Features) -> Self {
        Self {
            service,
            features,
            index: 0,
            function: 0,
            users: AtomicUsize::new(0),
            access: RwLock::new(Some(access)),
            gate: Mutex::default(),
            in_flight: AtomicUsize::new(0),
            answers: AtomicU64::new(0),
            silences: AtomicU32::new(0),
            abandoned: Mutex::default(),
        }
    }

    /// `None` once the ring has closed.
    fn enter<R>(&self, work: impl FnOnce(&Access) -> R) -> Option<R> {
        self.access.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(work)
    }

    /// Waits for calls in progress, and allows no more.
    pub(super) fn close(&self) {
        self.access.write().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Whether a request for `feature` is likely to be taken. The sizes are constants of qatlib.
    pub(super) fn has_room_for(&self, feature: Feature) -> bool {
        let capacity = if self.service == Service::Asymmetric { 63 } else { 511 };
        self.features.has(feature) && self.in_flight() < capacity
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    pub(super) fn answers(&self) -> u64 {
        self.answers.load(Relaxed)
    }

    /// Copies the work into pinned memory and submits it. After an error nothing is in flight.
    ///
    /// # Safety
    /// The request must not be dropped until it has been called back or the library has been stopped.
    pub(super) unsafe fn send(&self, pool: &Pool, work: &Work, tag: Tag) -> Result<Request, Fallback> {
        // Beforehand, since another worker's poll may complete it at once.
        self.in_flight.fetch_add(1, Relaxed);
        // SAFETY: as the caller promises.
        let sent = self.enter(|access| unsafe { request::send(access, pool, work, tag) });
        sent.unwrap_or(Err(Fallback::DeviceDown)).inspect_err(|_| _ = self.in_flight.fetch_sub(1, Relaxed))
    }

    /// Frees what qatlib keeps for a request, unless the ring has closed.
    ///
    /// # Safety
    /// The request must have been called back, by this ring.
    pub(super) unsafe fn settle(&self, request: &Request) {
        if request.has_context() {
            // SAFETY: as the caller promises.
            self.enter(|access| unsafe { request.release_context(access) });
        }
    }

    /// Appends the ring's finished requests, whoever made them. If another thread is polling, that one finds them.
    pub(super) fn poll(&self, completions: &mut Vec<Completion>) {
        if let Ok(gate) = self.gate.try_lock() {
            self.poll_within(&gate, completions);
        }
    }

    /// Polls, and keeps everybody else from polling until the guard is dropped.
    pub(super) fn poll_and_hold(&self, completions: &mut Vec<Completion>) -> MutexGuard<'_, ()> {
        let gate = lock(&self.gate);
        self.poll_within(&gate, completions);
        gate
    }

    fn poll_within(&self, _gate: &MutexGuard<'_, ()>, completions: &mut Vec<Completion>) {
        if self.in_flight() == 0 {
            return;
        }
        self.enter(|Access { library, handle, .. }| {
            // Polling a combined instance as a whole would re-arm the interrupt of only one of its rings.
            let poll = match self.service {
                Service::Asymmetric => library.qat.icp_sal_CyPollAsymRing,
                Service::Symmetric => library.qat.icp_sal_CyPollSymRing,
                Service::Compression => library.qat.icp_sal_DcPollInstance,
            };
            // SAFETY: the handle is valid, and the instance has not failed: it can only do so while the supervisor
            // holds the gate, and is then closed. A quota of 0 drains the ring.
            unsafe { poll(handle.0, 0) };
        });
        let before = completions.len();
        callback::take(self.index, completions);
        let found = completions.len() - before;
        if found > 0 {
            self.in_flight.fetch_sub(found, Relaxed);
            self.answers.fetch_add(found as u64, Relaxed);
            self.silences.store(0, Relaxed);
        }
    }

    /// Notes a missed deadline, given the count of answers when the request was sent. Returns whether it is hung.
    pub(super) fn missed_deadline(&self, answers_before: u64) -> bool {
        self.answers() == answers_before && self.silences.fetch_add(1, Relaxed) >= MAX_SILENCES - 1
    }

    pub(super) fn abandon(&self, tag: Tag, request: Request) {
        lock(&self.abandoned).insert(tag, (request, Instant::now()));
    }

    /// Frees the abandoned request that this completion, one of the ring's own, ends.
    pub(super) fn release(&self, completion: Completion) {
        let abandoned = lock(&self.abandoned).remove(&completion.tag);
        if let Some((request, _)) = abandoned {
            // SAFETY: the completion is this request's.
            unsafe { self.settle(&request) };
        }
    }

    /// Requests that seem lost for good. Each keeps its place in the ring until the session ends.
    pub(super) fn lost(&self) -> usize {
        let now = Instant::now();
        lock(&self.abandoned).values().filter(|(_, since)| now >= *since + LOST_AFTER).count()
    }
}
