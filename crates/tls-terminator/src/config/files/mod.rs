//! Reading files whole, and noticing when they change.
//!
//! `disk` reads and remembers. `writers` tells it whether a file is finished, with the help of the kernel's `events`.
//! `watch` waits until another load could come out differently.

mod disk;
mod events;
mod lease;
mod watch;
mod writers;

pub(super) use self::disk::{
    CONFIG_FILE, Digest, Disk, File, LARGE_FILE, Listing, SMALL_FILE, Unreadable, digest_of,
};
pub(super) use self::watch::Watcher;
pub(super) use self::writers::STEADY;
