//! A software QuickAssist device that the real libqat can drive, for tests.
//!
//! Preloaded into a process, it plays Gen4 virtual functions (VFs). `host` is the kernel's part: sysfs and
//! VFIO. `device` is the mailbox, rings and interrupts, and `firmware` computes each request's answer.
//! `docs/qat-model.md` lists the `QAT_MODEL` settings, and `qat-model-run` starts programs on it.
//!
//! It is strict: an unmapped address or an unknown function aborts the process.

mod device;
mod dma;
mod firmware;
mod host;
mod layout;
mod settings;
mod stats;

use std::sync::LazyLock;
use std::time::Instant;

/// Times in the settings count from here.
static LOADED_AT: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Something that a real device would answer with corruption or silence.
#[derive(Debug)]
struct Violation(String);

type Result<T, E = Violation> = std::result::Result<T, E>;

impl Violation {
    fn abort(self) -> ! {
        eprintln!("qat-model: {}", self.0);
        std::process::abort()
    }
}

/// Whether the `count`th event is one of "every `period`th", where a period of 0 means never.
fn is_every(count: u64, period: u64) -> bool {
    period != 0 && count.is_multiple_of(period)
}
