//! The ioctls of `linux/vfio.h` that libqat and libusdm use.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};

use rustix::io::Errno;

use super::tree::{self, FileId, Node};
use crate::device::{self, registers};
use crate::{Violation, stats};

const BASE: c_ulong = (b';' as c_ulong) << 8 | 100;
const GET_API_VERSION: c_ulong = BASE;
const CHECK_EXTENSION: c_ulong = BASE + 1;
const SET_IOMMU: c_ulong = BASE + 2;
const GROUP_GET_STATUS: c_ulong = BASE + 3;
const GROUP_SET_CONTAINER: c_ulong = BASE + 4;
const GROUP_UNSET_CONTAINER: c_ulong = BASE + 5;
const GROUP_GET_DEVICE_FD: c_ulong = BASE + 6;
const DEVICE_GET_INFO: c_ulong = BASE + 7;
const DEVICE_GET_REGION_INFO: c_ulong = BASE + 8;
const DEVICE_GET_IRQ_INFO: c_ulong = BASE + 9;
const DEVICE_SET_IRQS: c_ulong = BASE + 10;
const DEVICE_RESET: c_ulong = BASE + 11;
const IOMMU_GET_INFO: c_ulong = BASE + 12;
const IOMMU_MAP_DMA: c_ulong = BASE + 13;
const IOMMU_UNMAP_DMA: c_ulong = BASE + 14;

const GROUP_VIABLE: u32 = 1;
const GROUP_CONTAINED: u32 = 2;
const IRQ_EVENTFD: u32 = 1;
const REGION_READ_WRITE_MMAP: u32 = 0b111;

type Answer = Result<c_int, Errno>;

/// An ioctl's structure, whose fields are named here by their byte offsets.
struct Argument(*mut c_void);

pub(super) fn is_request(request: c_ulong) -> bool {
    request >> 8 == BASE >> 8
}

/// `None` if the file is not the model's.
///
/// # Safety
/// `argument` must be what the kernel expects for `request`.
pub(super) unsafe fn ioctl(file: FileId, request: c_ulong, argument: *mut c_void) -> Option<Answer> {
    let argument = Argument(argument);
    match tree::node(file) {
        Some(Node::Group(vf)) => Some(on_group(vf, request, &argument)),
        // After a reset libqat asks this of a number that it has closed, and that may be any file's by now.
        _ if request == GROUP_GET_STATUS => None,
        Some(Node::Container) => Some(on_container(request, &argument)),
        _ => on_device(file, request, &argument),
    }
}

fn on_container(request: c_ulong, argument: &Argument) -> Answer {
    match request {
        GET_API_VERSION | SET_IOMMU | IOMMU_GET_INFO => {}
        CHECK_EXTENSION => return Ok(1),
        IOMMU_MAP_DMA => {
            let (host_address, iova, size) = (argument.get::<u64>(8), argument.get(16), argument.get(24));
            // SAFETY: libusdm unmaps a slab from the IOMMU before it frees it.
            unsafe { device::lock().iommu.map(iova, host_address as usize, size) }?;
        }
        IOMMU_UNMAP_DMA => device::lock().iommu.unmap(argument.get(8), argument.get(16)),
        _ => unknown(request),
    }
    Ok(0)
}

fn on_group(vf: usize, request: c_ulong, argument: &Argument) -> Answer {
    let is_contained = device::lock().contained[vf];
    match request {
        GROUP_GET_STATUS => argument.set(4, GROUP_VIABLE | if is_contained { GROUP_CONTAINED } else { 0 }),
        GROUP_SET_CONTAINER if is_contained => return Err(Errno::INVAL),
        GROUP_SET_CONTAINER => device::lock().contained[vf] = true,
        GROUP_UNSET_CONTAINER | GROUP_GET_DEVICE_FD if !is_contained => return Err(Errno::INVAL),
        GROUP_UNSET_CONTAINER => device::lock().release(vf),
        GROUP_GET_DEVICE_FD => {
            let file = device::lock().open(vf)?;
            stats::OPENS.increment();
            return Ok(file.into_raw_fd());
        }
        _ => unknown(request),
    }
    Ok(0)
}

fn on_device(file: FileId, request: c_ulong, argument: &Argument) -> Option<Answer> {
    let mut device = device::lock();
    let vf = device.vfs.iter_mut().flatten().find(|vf| vf.registers.file_id == file)?;
    match request {
        DEVICE_GET_INFO => argument.set(8, registers::REGION_COUNT),
        DEVICE_GET_REGION_INFO => {
            let index = argument.get(8);
            let is_mappable = registers::MAPPABLE_REGIONS.contains(&index);
            argument.set(4, if is_mappable { REGION_READ_WRITE_MMAP } else { 0 });
            argument.set(16, if is_mappable { registers::REGION_SIZE as u64 } else { 0 });
            argument.set(24, registers::region_offset(index));
        }
        DEVICE_GET_IRQ_INFO => {
            argument.set(4, IRQ_EVENTFD);
            argument.set(12, 1u32);
        }
        DEVICE_SET_IRQS => {
            // SAFETY: the caller keeps its eventfd open during the call.
            let eventfd = unsafe { BorrowedFd::borrow_raw(argument.get(20)) };
            vf.interrupt = eventfd.try_clone_to_owned().ok();
        }
        DEVICE_RESET => {}
        _ => unknown(request),
    }
    Some(Ok(0))
}

fn unknown(request: c_ulong) -> ! {
    Violation(format!("unknown VFIO ioctl {request:#x}")).abort()
}

impl Argument {
    fn get<T: Copy>(&self, offset: usize) -> T {
        // SAFETY: `ioctl`'s caller vouches for the structure, and each request names only its own fields.
        unsafe { self.0.byte_add(offset).cast::<T>().read_unaligned() }
    }

    fn set<T: Copy>(&self, offset: usize, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.0.byte_add(offset).cast::<T>().write_unaligned(value) }
    }
}
