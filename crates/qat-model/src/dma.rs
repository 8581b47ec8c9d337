//! The IOMMU: the only way from an address in a request to the process's memory.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::io::Errno;

use crate::settings::SETTINGS;
use crate::{Result, Violation, stats};

/// Mappings by the first address that the device uses for them.
#[derive(Default)]
pub(crate) struct Iommu(BTreeMap<u64, Mapping>);

struct Mapping {
    host_address: usize,
    size: u64,
}

impl Iommu {
    /// # Safety
    /// The memory must stay readable and writable until it is unmapped.
    pub(crate) unsafe fn map(&mut self, iova: u64, host_address: usize, size: u64) -> Result<(), Errno> {
        if self.0.range(..iova + size).next_back().is_some_and(|(start, last)| start + last.size > iova) {
            return Err(Errno::EXIST);
        }
        let pinned: u64 = self.0.values().map(|mapping| mapping.size).sum();
        if SETTINGS.pin_limit.is_some_and(|limit| pinned + size > limit) {
            return Err(Errno::NOMEM);
        }
        stats::PINNED_MIB.raise_to((pinned + size) >> 20);
        self.0.insert(iova, Mapping { host_address, size });
        Ok(())
    }

    pub(crate) fn unmap(&mut self, iova: u64, size: u64) {
        self.0.retain(|start, _| !(iova..iova + size).contains(start));
    }

    pub(crate) fn read(&self, iova: u64, length: usize) -> Result<Vec<u8>> {
        if length == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: `translate` found the whole range in one live mapping.
        Ok(unsafe { std::slice::from_raw_parts(self.translate(iova, length)?, length) }.to_vec())
    }

    pub(crate) fn write(&self, iova: u64, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: as in `read`; `bytes` is the model's own memory, so the two do not overlap.
            unsafe {
                self.translate(iova, bytes.len())?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        }
        Ok(())
    }

    /// Writes `bytes` so that whoever sees their first word also sees the rest, and all earlier writes.
    pub(crate) fn publish(&self, iova: u64, bytes: &[u8]) -> Result<()> {
        self.write(iova + 4, &bytes[4..])?;
        let first = self.translate(iova, 4)?.cast::<u32>();
        assert!(first.is_aligned());
        // SAFETY: the word is mapped and aligned.
        unsafe { AtomicU32::from_ptr(first) }.store(bytes.u32_at(0), Ordering::Release);
        Ok(())
    }

    fn translate(&self, iova: u64, length: usize) -> Result<*mut u8> {
        match self.0.range(..=iova).next_back() {
            Some((start, mapping)) if (iova - start).saturating_add(length as u64) <= mapping.size => {
                Ok(std::ptr::with_exposed_provenance_mut(mapping.host_address + (iova - start) as usize))
            }
            _ => Err(Violation(format!("DMA of {length} bytes at unmapped address {iova:#x}"))),
        }
    }
}

/// Little-endian fields of a descriptor, by byte offset.
pub(crate) trait Fields {
    fn u32_at(&self, offset: usize) -> u32;
    fn u64_at(&self, offset: usize) -> u64;
    fn set_u32(&mut self, offset: usize, value: u32);
}

impl Fields for [u8] {
    fn u32_at(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self[offset..offset + 4].try_into().expect("four bytes"))
    }

    fn u64_at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self[offset..offset + 8].try_into().expect("eight bytes"))
    }

    fn set_u32(&mut self, offset: usize, value: u32) {
        self[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
    }
}
