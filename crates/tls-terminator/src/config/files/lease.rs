//! Asks the kernel whether any process has a file open for writing.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// `libc` lacks it. It is the same on every architecture that we build for.
const F_SETSIG: libc::c_int = 10;
/// NFS, CIFS and SMB2 refuse a lease whenever their server has not granted one, as if there were a writer.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lease {
    /// Nobody is writing, and until the file is closed a new writer waits.
    Held,
    /// Somebody has the file open for writing.
    Refused,
    /// Only a file's owner and root may ask, and not on every file system.
    Unavailable,
}

pub(super) fn take(file: &File) -> Lease {
    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor is open, and both commands take an integer. A waiting writer is announced by a signal,
    // and of this one the default is to do nothing.
    let is_held = unsafe {
        libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) == 0
    };
    if is_held {
        return Lease::Held;
    }
    let is_refused = io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
        && rustix::fs::fstatfs(file)
            .is_ok_and(|about| !NETWORK_FILE_SYSTEMS.contains(&(about.f_type as u32)));
    if is_refused { Lease::Refused } else { Lease::Unavailable }
}
