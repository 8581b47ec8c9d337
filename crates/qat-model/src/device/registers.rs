//! A VF's PCI regions: a sparse memory file that both the driver and the model map.

#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::{self, MemfdFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

/// The last region is PCI configuration space, which the driver reads and writes as a file.
pub(crate) const REGION_COUNT: u32 = 8;
/// The ring banks, then the mailbox.
pub(crate) const MAPPABLE_REGIONS: [u32; 2] = [0, 2];
pub(crate) const REGION_SIZE: usize = 0x8000;
const CONFIGURATION_SIZE: u64 = 4096;

pub(crate) struct Registers {
    pub(super) file: OwnedFd,
    pub(crate) file_id: (u64, u64),
    pub(super) banks: Region,
    pub(super) mailbox: Region,
}

pub(super) struct Region(usize);

pub(crate) fn region_offset(index: u32) -> u64 {
    u64::from(index) << 40
}

impl Registers {
    /// The file is named as the kernel names a device's.
    pub(super) fn new() -> Result<Self, Errno> {
        let file = fs::memfd_create("[vfio-device]", MemfdFlags::CLOEXEC)?;
        fs::ftruncate(&file, region_offset(REGION_COUNT - 1) + CONFIGURATION_SIZE)?;
        let status = fs::fstat(&file)?;
        let [banks, mailbox] = MAPPABLE_REGIONS.map(|index| Region::map(&file, index));
        Ok(Self { file_id: (status.st_dev, status.st_ino), banks: banks?, mailbox: mailbox?, file })
    }

    /// As a reset of the function does.
    pub(super) fn clear(&self) {
        for offset in (0..REGION_SIZE).step_by(4) {
            self.banks.at(offset).store(0, Ordering::SeqCst);
            self.mailbox.at(offset).store(0, Ordering::SeqCst);
        }
    }
}

impl Region {
    fn map(file: &OwnedFd, index: u32) -> Result<Self, Errno> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks an unused address.
        let start =
            unsafe { mm::mmap(anywhere, REGION_SIZE, access, MapFlags::SHARED, file, region_offset(index)) }?;
        Ok(Self(start.expose_provenance()))
    }

    pub(super) fn at(&self, offset: usize) -> &AtomicU32 {
        assert!(offset < REGION_SIZE && offset.is_multiple_of(4));
        // SAFETY: the word is aligned, and mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(self.0 + offset)) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no borrow of it is left.
        let _ = unsafe { mm::munmap(std::ptr::with_exposed_provenance_mut(self.0), REGION_SIZE) };
    }
}
