//! The signals that mean something to a server, and those that must not end it.

use std::io;

use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Log rotation and other servers' scripts send some of these, and the kernel the rest. By default each would kill.
const HARMLESS: [libc::c_int; 11] = [
    // Until `Signals::new` takes it over, since the first load can take seconds.
    libc::SIGHUP,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
    libc::SIGXFSZ,
];

pub(super) struct Signals {
    pub(super) hangup: Signal,
    pub(super) terminate: Signal,
    /// nginx's graceful stop. By default it would write our keys to a core file.
    pub(super) quit: Signal,
    pub(super) interrupt: Signal,
}

impl Signals {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            terminate: signal(SignalKind::terminate())?,
            quit: signal(SignalKind::quit())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }
}

/// tokio's handlers stay when their runtime has gone, and do nothing.
pub(super) fn survive_harmless() -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    // Valgrind and emulators keep the last few for themselves.
    (libc::SIGRTMIN()..=libc::SIGRTMAX()).for_each(|number| drop(signal(SignalKind::from_raw(number))));
    HARMLESS.into_iter().try_for_each(|number| signal(SignalKind::from_raw(number)).map(drop))
}
