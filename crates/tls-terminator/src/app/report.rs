//! What the reports of `probe`, `speed` and `accept` have in common.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;

/// Keeps standard output for a report. libqat prints errors there, which go to standard error from now on.
pub(super) fn take_stdout() -> io::Result<BufWriter<File>> {
    let report = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(BufWriter::new(report.into()))
}

/// Whether the "device" is the software model, which a report must not pass off as hardware.
pub(super) fn is_on_device_model() -> bool {
    std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("libqat_model"))
}

pub(super) fn show_progress(line: std::fmt::Arguments) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r\x1b[K{line}");
    }
}
