//! Operations that are deferred. The scheduler runs only when a test lets it, so each state can be held.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use openssl::ssl::{SslContext, SslContextBuilder, SslVersion};
use qat_crypto::provider::{Jobs, paused_jobs, trim_jobs};
use qat_crypto::{Backend, BackendChoice, Engine, Fallback, Operation, Settings};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use tokio::runtime::{Builder, Runtime};

use crate::pair::{Identity, Pair, Step, leave_wait_fd, panicking_waker};

/// A server thread with a pool of one job, whose RSA operations wait for the scheduler.
struct Worker {
    engine: Engine,
    runtime: Option<Runtime>,
    jobs: Jobs,
    identity: Identity,
    server: SslContext,
    wakes: Arc<Wakes>,
    /// The count of paused jobs is the whole process's.
    _alone: MutexGuard<'static, ()>,
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Worker {
    fn new(scheduler_on_this_thread: bool) -> Self {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let mut settings = Settings::default();
        settings.backend = BackendChoice::Multibuffer;
        let engine = Engine::start(settings).unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let start = || runtime.block_on(async { engine.dispatcher() });
        let dispatcher = if scheduler_on_this_thread {
            start()
        } else {
            thread::scope(|s| s.spawn(start).join().unwrap())
        };
        let identity = Identity::rsa(2048);
        let (jobs, server) = (Jobs::new(dispatcher, 1), signing_only(&identity).build());
        Self { engine, runtime: Some(runtime), jobs, identity, server, wakes: Arc::default(), _alone }
    }

    fn pair(&self) -> Pair {
        self.pair_with(&self.server)
    }

    fn pair_with(&self, server: &SslContext) -> Pair {
        let mut client = self.identity.client(SslVersion::TLS1_3);
        client.set_groups_list("X448").unwrap();
        Pair::new(&client.build(), server)
    }

    fn paused_pair(&self) -> Pair {
        let mut pair = self.pair();
        assert_eq!(self.run(&mut pair), Step::Paused);
        pair
    }

    fn run(&self, pair: &mut Pair) -> Step {
        pair.run(&self.jobs, &self.wakes.clone().into())
    }

    /// Lets the scheduler run until it has woken the server.
    fn drive(&self) {
        let wakes = &self.wakes.0;
        drive_until(self.runtime.as_ref().unwrap(), || wakes.swap(0, Ordering::SeqCst) > 0);
    }

    fn finish(&self, mut pair: Pair) {
        self.drive();
        assert_eq!(self.run(&mut pair), Step::Done);
        assert_eq!(paused_jobs(), 0);
        pair.assert_talks();
    }
}

/// A server whose only group is one that OpenSSL serves, so that nothing pauses but the private key.
fn signing_only(identity: &Identity) -> SslContextBuilder {
    let mut server = identity.server();
    server.set_groups_list("X448").unwrap();
    server
}

fn drive_until(runtime: &Runtime, done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    runtime.block_on(async {
        while !done() {
            assert!(Instant::now() < deadline, "the scheduler never answered");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
}

fn is_readable(fd: impl std::os::fd::AsFd) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn a_deferred_signature_pauses_the_job_and_wakes_its_task() {
    let worker = Worker::new(true);
    let pair = worker.paused_pair();
    assert_eq!(paused_jobs(), 1);
    assert!(pair.wait_fd().is_none());
    worker.finish(pair);
    assert_eq!(worker.engine.stats().operations(Backend::Multibuffer, Operation::RsaSign), 1);
}

#[test]
fn a_key_exchange_that_was_not_done_ahead_pauses_once() {
    let worker = Worker::new(true);
    let mut client = worker.identity.client(SslVersion::TLS1_3);
    client.set_groups_list("X25519").unwrap();
    let mut pair = Pair::new(&client.build(), &worker.identity.server().build());
    assert_eq!(worker.run(&mut pair), Step::Paused);
    worker.drive();
    assert_eq!(worker.run(&mut pair), Step::Paused);
    worker.finish(pair);
    for operation in [Operation::EcdhKeygen, Operation::EcdhDerive, Operation::RsaSign] {
        assert_eq!(worker.engine.stats().operations(Backend::Multibuffer, operation), 1);
    }
}

#[test]
fn a_deferred_decryption_pauses_the_job() {
    let worker = Worker::new(true);
    let mut client = worker.identity.client(SslVersion::TLS1_2);
    client.set_cipher_list("AES128-SHA").unwrap();
    let mut pair = Pair::new(&client.build(), &worker.server);
    assert_eq!(worker.run(&mut pair), Step::Paused);
    worker.finish(pair);
    assert_eq!(worker.engine.stats().operations(Backend::Multibuffer, Operation::RsaDecrypt), 1);
}

#[test]
fn an_unanswered_job_stays_paused_and_wakes_its_latest_task() {
    let worker = Worker::new(true);
    let mut pair = worker.pair();
    for _ in 0..100 {
        assert_eq!(pair.run(&worker.jobs, Waker::noop()), Step::Paused);
    }
    assert_eq!(worker.run(&mut pair), Step::Paused);
    assert_eq!(paused_jobs(), 1);
    worker.finish(pair);
}

#[test]
fn a_deferred_failure_fails_the_handshake_and_frees_the_job() {
    let mut worker = Worker::new(true);
    let mut pair = worker.paused_pair();
    worker.runtime = None;
    assert_eq!(worker.wakes.0.load(Ordering::SeqCst), 1);
    assert!(matches!(worker.run(&mut pair), Step::Failed(_)));
    assert_eq!(paused_jobs(), 0);
}

#[test]
fn a_cancelled_job_goes_back_to_the_pool() {
    let worker = Worker::new(true);
    for _ in 0..20 {
        let mut pair = worker.paused_pair();
        assert!(matches!(worker.jobs.cancel(|| pair.accept()), Step::Failed(_)));
        assert_eq!(paused_jobs(), 0);
    }
    assert_eq!(Arc::strong_count(&worker.wakes) - 1, 0, "a cancelled operation still holds its waker");
    worker.finish(worker.paused_pair());
}

#[test]
fn a_panic_fails_one_handshake_and_does_not_reach_openssl() {
    let worker = Worker::new(true);
    assert!(matches!(worker.pair().run(&worker.jobs, &panicking_waker()), Step::Failed(_)));
    worker.finish(worker.paused_pair());
}

#[test]
fn with_the_pool_empty_a_handshake_goes_on_in_software() {
    let worker = Worker::new(true);
    let holder = worker.paused_pair();
    let mut pair = worker.pair();
    assert_eq!(worker.run(&mut pair), Step::NoJob);
    pair.set_async(false);
    assert_eq!(worker.run(&mut pair), Step::Done);
    pair.assert_talks();
    let stats = worker.engine.stats();
    assert_eq!(stats.fallbacks(Fallback::NoJob), 1);
    assert_eq!(stats.operations(Backend::Software, Operation::RsaSign), 1);
    worker.finish(holder);
}

#[test]
fn work_on_another_thread_signals_a_pooled_descriptor() {
    let worker = Worker::new(false);
    let runtime = worker.runtime.as_ref().unwrap();
    let descriptors = [(); 3].map(|()| {
        let mut pair = worker.paused_pair();
        let fd = pair.wait_fd().unwrap();
        let number = fd.as_raw_fd();
        assert!(!is_readable(fd));
        thread::scope(|scope| scope.spawn(|| drive_until(runtime, || is_readable(fd))).join().unwrap());
        assert_eq!(worker.run(&mut pair), Step::Done);
        assert!(pair.wait_fd().is_none(), "an established connection holds a descriptor");
        pair.assert_talks();
        number
    });
    assert_eq!(descriptors, [descriptors[0]; 3]);
    assert_eq!(worker.wakes.0.load(Ordering::SeqCst), 0);
}

#[test]
fn beside_another_providers_descriptor_our_work_signals_one_too() {
    let worker = Worker::new(true);
    let mut server = signing_only(&worker.identity);
    leave_wait_fd(&mut server, eventfd(0, EventfdFlags::CLOEXEC).unwrap());
    let mut pair = worker.pair_with(&server.build());
    assert_eq!(worker.run(&mut pair), Step::Paused);
    // Its caller now waits for descriptors alone, and the other provider's will never be readable.
    let fds = pair.wait_fds();
    assert_eq!(fds.len(), 2);
    drive_until(worker.runtime.as_ref().unwrap(), || fds.iter().any(is_readable));
    assert_eq!(worker.run(&mut pair), Step::Done);
    assert_eq!(pair.wait_fds().len(), 1);
    pair.assert_talks();
}

#[test]
fn trimming_the_pool_leaves_a_paused_job_and_the_pools_bound_as_they_were() {
    let worker = Worker::new(true);
    for keep in [0, 1, 0] {
        let pair = worker.paused_pair();
        trim_jobs(keep);
        assert_eq!(worker.run(&mut worker.pair()), Step::NoJob);
        worker.finish(pair);
        trim_jobs(keep);
    }
}

#[test]
fn a_cancelled_job_gives_back_its_descriptor() {
    let worker = Worker::new(false);
    let descriptors = [(); 3].map(|()| {
        let mut pair = worker.paused_pair();
        let number = pair.wait_fd().unwrap().as_raw_fd();
        assert!(matches!(worker.jobs.cancel(|| pair.accept()), Step::Failed(_)));
        assert!(pair.wait_fd().is_none());
        number
    });
    assert_eq!(descriptors, [descriptors[0]; 3]);
}

#[cfg(own_fibre_stacks)]
#[test]
fn a_callback_has_a_large_stack_with_a_guard_below_it() {
    let worker = Worker::new(true);
    let below = Arc::new(Mutex::new(String::new()));
    let (mut server, seen) = (signing_only(&worker.identity), below.clone());
    server.set_servername_callback(move |_, _| {
        let frame = [0u8; 64 * 1024];
        let address = std::hint::black_box(&frame).as_ptr().addr();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let starts_below =
            |line: &&str| usize::from_str_radix(&line[..line.find('-').unwrap()], 16).unwrap() <= address;
        let lower: Vec<_> = maps.lines().take_while(starts_below).collect();
        *seen.lock().unwrap() = lower[lower.len() - 2].to_owned();
        Ok(())
    });
    let mut pair = worker.pair_with(&server.build());
    assert_eq!(worker.run(&mut pair), Step::Paused);
    worker.finish(pair);
    assert!(below.lock().unwrap().contains(" ---p "), "{below:?}");
}
