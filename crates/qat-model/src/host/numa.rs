//! The NUMA nodes of the settings, in place of the machine's.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_ulong};

use crate::layout;
use crate::settings::SETTINGS;

/// libnuma's `struct bitmask`.
#[repr(C)]
struct Bitmask {
    bits: c_ulong,
    words: *mut c_ulong,
}

#[unsafe(no_mangle)]
extern "C" fn numa_available() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn numa_max_node() -> c_int {
    SETTINGS.nodes as c_int - 1
}

/// libqat only deals these out as hints, and needs at least one for each node. So each gets the first two.
#[unsafe(no_mangle)]
unsafe extern "C" fn numa_node_to_cpus(_node: c_int, mask: *mut Bitmask) -> c_int {
    // SAFETY: the mask is libnuma's, and has room for as many bits as it says.
    unsafe {
        (*mask).words.write_bytes(0, (*mask).bits.div_ceil(c_ulong::BITS.into()) as usize);
        (*mask).words.write(0b11);
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getcpu(cpu: *mut c_uint, node: *mut c_uint) -> c_int {
    let current = rustix::thread::sched_getcpu();
    for (place, value) in [(cpu, current), (node, layout::node_of_cpu(current))] {
        // SAFETY: libc's contract makes each pointer null or writable.
        if let Some(place) = unsafe { place.as_mut() } {
            *place = value as c_uint;
        }
    }
    0
}
