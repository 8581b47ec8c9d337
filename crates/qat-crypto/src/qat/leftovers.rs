//! What qatlib leaves behind when it fails.
//!
//! A start that fails half-way keeps the virtual functions that it had opened, and no call closes them. Since each
//! has one holder at a time, no later start in any process could have them, and a device reset would wait for ever.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::RawFd;
use std::sync::Mutex;

use qat_sys::Usdm;

use super::lock;

const GROUP_OR_CONTAINER: &str = "/dev/vfio/";
const DEVICE: &str = "[vfio-device]";

/// What was held before a run whose leftovers could not be listed yet.
static OWED: Mutex<Option<Held>> = Mutex::new(None);

/// The start and end of each.
type Mappings = BTreeSet<(usize, usize)>;

/// The VFIO descriptors and mappings of this process.
pub(super) struct Held {
    /// With the name of each one's file.
    descriptors: BTreeMap<RawFd, String>,
    /// Of the devices' registers.
    mappings: Mappings,
}

impl Held {
    /// What a run is about to add to, once the last one's leftovers are gone. `None` without `/proc`.
    ///
    /// # Safety
    /// qatlib must not be running.
    pub(super) unsafe fn before_a_run(usdm: &Usdm) -> Result<Option<Self>, String> {
        let owed = lock(&OWED).take();
        if let Some(owed) = owed {
            // SAFETY: as the caller promises now, and another did before.
            unsafe { owed.release_the_rest(usdm) };
        }
        match Self::now().filter(|_| lock(&OWED).is_none()) {
            None if fs::exists("/proc/self/fd").unwrap_or(false) => {
                Err("the process is out of descriptors".into())
            }
            held => Ok(held),
        }
    }

    /// `None` without `/proc`, or without a descriptor to read it with.
    pub(super) fn now() -> Option<Self> {
        let descriptor = |entry: fs::DirEntry| {
            let file = fs::read_link(entry.path()).ok()?.into_os_string().into_string().ok()?;
            let is_vfio = file.contains(GROUP_OR_CONTAINER) || file.contains(DEVICE);
            is_vfio.then_some((entry.file_name().to_str()?.parse().ok()?, file))
        };
        let maps = fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        Some(Self {
            descriptors: fs::read_dir("/proc/self/fd").ok()?.flatten().filter_map(descriptor).collect(),
            mappings: maps.lines().filter(|line| line.contains(DEVICE)).filter_map(mapping).collect(),
        })
    }

    pub(super) fn has_group(&self, name: &str) -> bool {
        self.descriptors
            .values()
            .any(|file| file.rsplit_once(GROUP_OR_CONTAINER).is_some_and(|it| it.1 == name))
    }

    /// Gives back whatever has been opened since `self` was taken.
    ///
    /// # Safety
    /// qatlib must have opened all of it, and must have been stopped or have failed to start.
    pub(super) unsafe fn release_the_rest(self, usdm: &Usdm) {
        let Some(now) = Self::now() else {
            *lock(&OWED) = Some(self);
            return;
        };
        let descriptors = now.descriptors.keys().filter(|number| !self.descriptors.contains_key(number));
        // SAFETY: as the caller promises, nothing uses these again.
        unsafe {
            for &descriptor in descriptors.clone() {
                // libusdm counts the devices in its container, and would refuse another container until it has none.
                while (usdm.qaeUnregisterDevice)(descriptor) == 0 {}
            }
            unmap(&(&now.mappings - &self.mappings));
            descriptors.for_each(|&descriptor| _ = libc::close(descriptor));
        }
    }
}

/// The memory that libusdm holds: it keeps its pages from children, and has a device's address for each.
pub(super) fn pages_of(usdm: &Usdm) -> Mappings {
    // SAFETY: the call only looks the address up in a table.
    let is_known =
        |address| unsafe { usdm.qaeVirtToPhysNUMA(std::ptr::without_provenance_mut(address)) } != 0;
    let (smaps, mut current, mut pages) =
        (fs::read("/proc/self/smaps").unwrap_or_default(), None, Mappings::new());
    for line in String::from_utf8_lossy(&smaps).lines() {
        current = mapping(line).or(current);
        if line.starts_with("VmFlags:") && line.split(' ').any(|flag| flag == "dc") {
            pages.extend(current.filter(|&(start, end)| (start..end).step_by(4096).all(is_known)));
        }
    }
    pages
}

/// # Safety
/// Nothing may use them again.
pub(super) unsafe fn unmap(mappings: &Mappings) {
    for &(start, end) in mappings {
        // SAFETY: as the caller promises.
        unsafe { libc::munmap(std::ptr::without_provenance_mut(start), end - start) };
    }
}

/// The range that a line of `/proc/self/maps` begins with.
fn mapping(line: &str) -> Option<(usize, usize)> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some((usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?))
}
