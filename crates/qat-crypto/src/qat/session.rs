//! The part of one run of qatlib that workers share.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::Features;
use super::callback::Completion;
use super::function::{Function, Health};
use super::mailbox::Mailboxes;
use super::ring::Ring;

pub(super) struct Session {
    pub(super) functions: Vec<Function>,
    pub(super) rings: Vec<Ring>,
    pub(super) mailboxes: Mailboxes,
    /// Workers choose their rings one at a time.
    pub(super) choosing: Mutex<()>,
    /// Counts the changes of health, after each of which workers choose again.
    changes: AtomicU32,
    /// While qatlib sleeps over one function's reset, no ring can be polled.
    is_paused: AtomicBool,
    is_closed: AtomicBool,
}

impl Session {
    pub(super) fn new(functions: Vec<Function>, rings: Vec<Ring>) -> Self {
        Self {
            functions,
            rings,
            mailboxes: Mailboxes::new(),
            choosing: Mutex::default(),
            changes: AtomicU32::new(0),
            is_paused: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    pub(super) fn features(&self) -> Features {
        self.rings.iter().fold(Features::default(), |all, ring| all.union(ring.features))
    }

    pub(super) fn function_of(&self, ring: usize) -> &Function {
        &self.functions[self.rings[ring].function]
    }

    pub(super) fn rings_of(&self, function: usize) -> impl Iterator<Item = &Ring> {
        self.rings.iter().filter(move |ring| ring.function == function)
    }

    /// How many functions are in this condition.
    pub(super) fn count(&self, health: Health) -> usize {
        self.functions.iter().filter(|function| function.health() == health).count()
    }

    pub(super) fn changes(&self) -> u32 {
        self.changes.load(Acquire)
    }

    /// A function that closes has its rings taken away before this returns, and workers redo what it held.
    pub(super) fn set_health(&self, function: usize, health: Health) {
        if self.functions[function].set_health(health) {
            self.changes.fetch_add(1, Release);
            if health >= Health::Failed {
                self.rings_of(function).for_each(Ring::close);
                self.mailboxes.ring_all();
            }
        }
    }

    /// Sets the ring's function aside, until that ring passes a test.
    pub(super) fn suspect(&self, ring: usize) {
        self.function_of(ring).doubt();
        self.function_of(ring).suspect.store(ring, Relaxed);
        self.set_health(self.rings[ring].function, Health::Aside);
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Acquire)
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        if self.is_paused() != is_paused {
            self.is_paused.store(is_paused, Release);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// Sends workers away, to redo their requests. The rings stay open, to be drained.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Release);
        self.mailboxes.ring_all();
    }

    /// Passes on a completion that somebody else's poll has found.
    pub(super) fn deliver(&self, completion: Completion) {
        if !self.mailboxes.get(completion.tag.mailbox()).post(completion) {
            self.rings[completion.ring].release(completion);
        }
    }
}
