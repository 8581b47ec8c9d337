//! One run of qatlib, from loading it to unloading it.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use qat_sys as sys;
use qat_sys::{Library, Usdm};

use super::access::Handle;
use super::dma::{self, Pool};
use super::function::{Function, Health};
use super::host::{self, Group};
use super::instance::{self, Instance, Started, Stop};
use super::leftovers::Held;
use super::loader;
use super::ring::Ring;
use super::session::Session;
use super::status::Status;

/// A device that has given no answer for this long is not working on its requests.
const DRAIN_SILENCE: Duration = Duration::from_millis(300);

/// For [`on_event`]: the session that this thread runs, and each of its instances' function.
type Listening = (Arc<Session>, Vec<(Handle, usize)>);

thread_local! {
    static LISTENING: RefCell<Option<Listening>> = const { RefCell::new(None) };
}

/// The started library. qatlib 24.02 must be stopped by the thread that started it, so this is not `Send`.
pub(super) struct Running {
    pub(super) session: Arc<Session>,
    pub(super) instances: Vec<Instance>,
    library: Arc<Library>,
    /// The instances that have not been stopped, with their functions.
    stops: Vec<(usize, Stop)>,
    /// What the process held before the start.
    held: Option<Held>,
    hears_events: bool,
    _one_thread: PhantomData<*const ()>,
}

impl Running {
    /// Starts the library. Only one `Running` may exist at a time. Its functions are all set aside.
    pub(super) fn start(status: &Status, groups: &BTreeMap<String, Group>) -> Result<Self, String> {
        // SAFETY: this thread is about to start the library, and no other is running it.
        let (library, usdm) = unsafe { loader::load() }?;
        // SAFETY: the call takes no argument, and may be made before the library is started.
        if unsafe { library.qat.icp_sal_userIsQatAvailable() } == sys::CPA_FALSE {
            return Err("this qatlib finds no device that it knows: Gen6 needs 26.08 or later".into());
        }
        // SAFETY: as above, no run is going on.
        let held = unsafe { Held::before_a_run(&usdm) }?;
        // SAFETY: the name is a C string, which the library copies. What is opened during the call is qatlib's.
        unsafe {
            if library.qat.icp_sal_userStart(c"SSL".as_ptr()) != sys::CPA_STATUS_SUCCESS {
                held.into_iter().for_each(|held| held.release_the_rest(&usdm));
                loader::note_fault(false);
                return Err("qatlib cannot start: check the memlock limit, that no other process holds the \
                            virtual functions, and QAT_POLICY"
                    .into());
            }
        }
        // SAFETY: the library is started, and the listener takes no argument.
        let started = unsafe { instance::start_all(&library, (on_event, std::ptr::null_mut())) };
        let running = Self::assemble(library, usdm, started, status, groups, held);
        if running.instances.is_empty() {
            return Err("qatlib offers no usable instance: check ServicesEnabled".into());
        }
        Ok(running)
    }

    fn assemble(
        library: Arc<Library>,
        usdm: Arc<Usdm>,
        mut started: Vec<Started>,
        status: &Status,
        groups: &BTreeMap<String, Group>,
        held: Option<Held>,
    ) -> Self {
        let (mut functions, mut rings) = (Vec::<Function>::new(), Vec::new());
        let (mut instances, mut stops, mut packages) = (Vec::new(), Vec::new(), BTreeSet::new());
        started.sort_by_key(|instance| instance.function);
        let mut last = None;
        for Started { mut description, function, package, rings: own, signal, stop } in started {
            if last.replace(function) != Some(function) {
                let address = full_address(&description.address, groups, &functions);
                // Older versions of qatlib report the PCI domain as the node.
                let node = host::numa_node(&address).unwrap_or(0);
                let tally = status.tally(&address, node);
                functions.push(Function::new(
                    address,
                    node,
                    Pool::new(usdm.clone(), node),
                    signal,
                    rings.len(),
                    tally,
                ));
                packages.insert(package);
            }
            let index = functions.len() - 1;
            let function = &mut functions[index];
            // One ring that does not signal means that the function has to be polled on a timer.
            function.signal.take_if(|_| !description.event_mode);
            (description.device, description.numa_node) = (function.address.clone(), function.node);
            for mut ring in own {
                (ring.index, ring.function) = (rings.len(), index);
                rings.push(ring);
            }
            instances.push(description);
            stops.push((index, stop));
        }
        // Without qatmgr, versions before 26.08 remember the descriptor of a device's second function. After a reset they
        // close that number again, when it may be a client's connection. Such a run must not hear of resets.
        let hears_events = instances.iter().all(Instance::is_from_26_08)
            || packages.len() == functions.len()
            || host::has_qatmgr();
        let session = Arc::new(Session::new(functions, rings));
        LISTENING
            .set(Some((session.clone(), stops.iter().map(|(function, stop)| (stop.1, *function)).collect())));
        Self { session, instances, library, stops, held, hears_events, _one_thread: PhantomData }
    }

    pub(super) fn hears_events(&self) -> bool {
        self.hears_events
    }

    /// Lets qatlib deliver faults and resets, which close their functions. Blocks for a second during a reset.
    ///
    /// A poll of an instance that has failed makes qatlib invent answers to its requests. It sorts them into a table
    /// by sequence number, and follows a null pointer if one is missing, as after any lost or late answer. So an
    /// instance fails only while every ring's gate is held, and is closed before they are let go.
    pub(super) fn poll_events(&mut self) {
        let (session, mut completions) = (&self.session, Vec::new());
        // qatlib puts off an error while answers are unread. Reading them also frees what workers have abandoned.
        let gates: Vec<_> = session.rings.iter().map(|ring| ring.poll_and_hold(&mut completions)).collect();
        completions.into_iter().for_each(|completion| session.deliver(completion));
        if self.hears_events {
            // SAFETY: the library is started, and on this thread.
            unsafe { self.library.qat.icp_sal_poll_device_events() };
        }
        session.set_paused(false);
        drop(gates);
        // qatlib holds back a reset until the failed instances have no requests, or have been stopped.
        let has_closed =
            |(function, _): &mut (usize, Stop)| session.functions[*function].health() >= Health::Failed;
        // SAFETY: the library is started, on this thread, and nobody can reach these instances any more.
        unsafe {
            self.stops.extract_if(.., has_closed).for_each(|(_, stop)| stop.run());
            dma::free_retired(&self.library.usdm);
        }
    }

    /// Lets the device finish. A stop wipes and frees qatlib's part of each request while the device may read it.
    fn drain(&self) {
        let is_busy = |ring: &Ring| {
            self.session.function_of(ring.index).health() <= Health::Aside && ring.in_flight() > ring.lost()
        };
        let (mut completions, mut answered_at) = (Vec::new(), Instant::now());
        while self.session.rings.iter().any(is_busy) && answered_at.elapsed() < DRAIN_SILENCE {
            thread::sleep(Duration::from_millis(1));
            self.session.rings.iter().for_each(|ring| ring.poll(&mut completions));
            for completion in completions.drain(..) {
                self.session.deliver(completion);
                answered_at = Instant::now();
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.session.close();
        self.drain();
        self.session.rings.iter().for_each(Ring::close);
        // SAFETY: no worker can reach an instance any more, and this is the thread that started the library.
        let status = unsafe {
            self.stops.drain(..).for_each(|(_, stop)| stop.run());
            self.library.qat.icp_sal_userStop()
        };
        LISTENING.take();
        let has_failed = self.session.functions.iter().any(|function| function.health() >= Health::Failed);
        if has_failed {
            loader::note_fault(true);
        }
        if status != sys::CPA_STATUS_SUCCESS {
            // The device may still write to abandoned requests.
            std::mem::forget(self.session.clone());
        } else if let Some(held) = self.held.take().filter(|_| has_failed) {
            // SAFETY: the library has stopped. Trying to reopen a function has left it a container.
            unsafe { held.release_the_rest(&self.library.usdm) };
        }
    }
}

/// qatlib leaves out the PCI domain. Where that is ambiguous, it has numbered its functions by ascending domain.
fn full_address(short: &str, groups: &BTreeMap<String, Group>, earlier: &[Function]) -> String {
    let is_new = |address: &String| earlier.iter().all(|function| function.address != *address);
    let mut candidates: Vec<_> = groups.iter().filter(|it| it.0.ends_with(short) && is_new(it.0)).collect();
    if candidates.len() > 1
        && let Some(held) = Held::now()
    {
        candidates.retain(|(_, group)| held.has_group(&group.name));
    }
    candidates.first().map_or_else(|| format!("0000:{short}"), |(address, _)| address.to_string())
}

/// Runs on the supervisor's thread, inside `poll_events`, before qatlib frees any ring.
extern "C" fn on_event(instance: sys::CpaInstanceHandle, _: *mut c_void, event: sys::CpaInstanceEvent) {
    LISTENING.with_borrow(|listening| {
        let Some((session, instances)) = listening else { return };
        let Some(&(_, function)) = instances.iter().find(|it| it.0 == Handle(instance)) else { return };
        let health = match event {
            sys::CPA_INSTANCE_EVENT_RESTARTING => Health::Resetting,
            sys::CPA_INSTANCE_EVENT_RESTARTED => Health::Returned,
            _ => Health::Failed,
        };
        if health == Health::Resetting {
            session.set_paused(true);
        }
        session.set_health(function, health);
    });
}
