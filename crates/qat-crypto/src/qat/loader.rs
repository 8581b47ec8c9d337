//! Loading qatlib anew, so that one run's faults do not reach the next.
//!
//! libqat keeps a device's errors, unfinished resets and descriptor counts in static variables that no stop clears,
//! so each run has a fresh copy. After a fault it also leaves some 14 MiB for each function allocated in libusdm,
//! which would pin them again at every start. Then libusdm is replaced too.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use qat_sys::{Library, Usdm};

use super::{dma, leftovers, lock};

/// How long workers get to let go of the last run's memory. If one does not, the next start tries again.
const RELEASE_WAIT: Duration = Duration::from_millis(500);

static LOADED: Mutex<Loaded> = Mutex::new(Loaded { usdm: None, has_leaked: false, is_spoilt: false });

struct Loaded {
    /// Each pool has a share in it.
    usdm: Option<Arc<Usdm>>,
    has_leaked: bool,
    /// Whether the copy of libqat that ran last has seen a device fail.
    is_spoilt: bool,
}

/// Whether the libraries are there to be loaded.
pub(super) fn check() -> Result<(), String> {
    let _not_during_a_reload = lock(&LOADED);
    Library::open().map(drop).map_err(|error| error.to_string())
}

/// # Safety
/// Only the supervisor may call this, and only between runs.
pub(super) unsafe fn load() -> Result<(Arc<Library>, Arc<Usdm>), String> {
    let mut loaded = lock(&LOADED);
    let is_shared = is_loaded(c"libqat.so.4");
    if loaded.is_spoilt && is_shared {
        return Err("libqat must be reloaded after a fault, but another part of the program holds it".into());
    }
    loaded.is_spoilt = false;
    if let Some(usdm) = loaded.usdm.take() {
        let (is_due, start) = (loaded.has_leaked && !is_shared, Instant::now());
        while is_due && Arc::strong_count(&usdm) > 1 && start.elapsed() < RELEASE_WAIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        let is_unused = Arc::strong_count(&usdm) == 1;
        // SAFETY: as the caller promises.
        unsafe { dma::free_retired(&usdm) };
        if is_due && is_unused {
            let pages = leftovers::pages_of(&usdm);
            drop(usdm);
            if !is_loaded(c"libusdm.so.0") {
                // SAFETY: the allocator that mapped them is gone, with everything that it had lent to.
                unsafe { leftovers::unmap(&pages) };
            }
            loaded.has_leaked = false;
        } else {
            loaded.usdm = Some(usdm);
        }
    }
    let open = || Library::open().map_err(|error| error.to_string());
    let usdm = loaded.usdm.clone().map_or_else(|| open().map(|library| Arc::new(library.usdm)), Ok)?;
    loaded.usdm = Some(usdm.clone());
    Ok((Arc::new(open()?), usdm))
}

/// Notes that a start has failed, or that a run has `seen_a_device_fail`.
pub(super) fn note_fault(seen_a_device_fail: bool) {
    let mut loaded = lock(&LOADED);
    (loaded.has_leaked, loaded.is_spoilt) = (true, seen_a_device_fail);
}

fn is_loaded(name: &CStr) -> bool {
    // SAFETY: with this flag nothing is loaded, and the reference that is taken is given back.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}
