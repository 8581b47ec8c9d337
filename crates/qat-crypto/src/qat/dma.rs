//! Memory that a device can reach.
//!
//! qatlib does not notice a pointer to ordinary memory; the device is simply handed a bad address. So requests
//! are built from [`Span`]s, which can only be cut from a pooled [`Block`].

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use qat_sys::{CpaFlatBuffer, Usdm};

use super::lock;

/// What the device reads fastest, and what a cipher context needs. Before 26.02 qatlib also pads ChaCha20's
/// additional data in place to a multiple of this.
const ALIGNMENT: usize = 64;
/// A public-key request; a short record; a full record; a deflate chunk with its worst-case output.
const BLOCK_SIZES: [usize; 4] = [2 << 10, 8 << 10, 24 << 10, 160 << 10];
/// What one block size takes from a slab at a time: a multiple of every size.
const PART_SIZE: usize = 480 << 10;
/// The allocator pins pages of this size.
const PAGE_SIZE: usize = 2 << 20;
/// As many parts as fit in a page beside its header. No two slabs share a page, so each can be on its own node.
const SLAB_SIZE: usize = 4 * PART_SIZE;
/// 32 MiB for each virtual function: both cipher rings full of records, or 200 deflate chunks.
const MAX_SLABS_OF_POOL: usize = 16;
/// 256 MiB for the process, however many workers and virtual functions it has.
const MAX_SLABS: usize = 128;
/// A refusal to pin memory is slow, and qatlib prints each one.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The slabs that have been taken from the allocator and not given back.
static SLABS: AtomicUsize = AtomicUsize::new(0);
/// The slabs of pools that are gone, until [`free_retired`].
static RETIRED: Mutex<Vec<Address>> = Mutex::new(Vec::new());

/// The bytes that our own pools have pinned. qatlib's rings come on top.
pub(super) fn pinned_bytes() -> usize {
    SLABS.load(Relaxed) * PAGE_SIZE
}

/// Gives back the memory of pools that have been dropped.
///
/// While it starts, stops or resets a device, qatlib walks its lists of pages without the allocator's lock. That
/// is just when workers let go of a session's pools, so they leave the freeing to the supervisor.
///
/// # Safety
/// Only the thread that starts the library and polls its events may call this.
pub(super) unsafe fn free_retired(usdm: &Usdm) {
    let slabs = std::mem::take(&mut *lock(&RETIRED));
    for slab in slabs {
        let mut pointer = slab.0.as_ptr().cast::<c_void>();
        // SAFETY: the slab came from this allocator. Each block kept its store alive, so none is in use.
        unsafe { usdm.qaeMemFreeNonZeroNUMA(&mut pointer) };
        SLABS.fetch_sub(1, Relaxed);
    }
}

/// Pinned memory, taken from qatlib a slab at a time: its allocator costs more than a request does.
///
/// Each virtual function has one, so the memory is beside the device and does not grow with the workers.
#[derive(Clone)]
pub(super) struct Pool(Arc<Mutex<Store>>);

struct Store {
    usdm: Arc<Usdm>,
    node: u32,
    slabs: Vec<Address>,
    /// The parts that no size has taken yet.
    parts: Vec<Address>,
    /// For each size, the blocks that are not in use. They hold only zeros.
    free: [Vec<Address>; BLOCK_SIZES.len()],
    refused_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Address(NonNull<u8>);

// SAFETY: pinned memory belongs to the process, and each block has one owner at a time.
unsafe impl Send for Address {}
// SAFETY: an address alone gives no access; writing takes `&mut Block`.
unsafe impl Sync for Address {}

impl Pool {
    pub(super) fn new(usdm: Arc<Usdm>, node: u32) -> Self {
        let (slabs, parts, free) = Default::default();
        Self(Arc::new(Mutex::new(Store { usdm, node, slabs, parts, free, refused_at: None })))
    }

    /// A zeroed block of at least `size` bytes.
    pub(super) fn take(&self, size: usize) -> Option<Block> {
        let class = BLOCK_SIZES.iter().position(|&capacity| capacity >= size)?;
        let mut store = lock(&self.0);
        if store.free[class].is_empty() {
            store.grow(class);
        }
        Some(Block { start: store.free[class].pop()?, class, used: 0, pool: self.clone() })
    }
}

impl Store {
    fn grow(&mut self, class: usize) {
        if self.parts.is_empty()
            && let Some(slab) = self.pin_slab()
        {
            self.slabs.push(slab);
            self.parts.extend(slab.divide(SLAB_SIZE, PART_SIZE));
        }
        self.free[class]
            .extend(self.parts.pop().into_iter().flat_map(|it| it.divide(PART_SIZE, BLOCK_SIZES[class])));
    }

    fn pin_slab(&mut self) -> Option<Address> {
        if self.slabs.len() == MAX_SLABS_OF_POOL
            || self.refused_at.is_some_and(|at| at.elapsed() < RETRY_AFTER)
        {
            return None;
        }
        SLABS.fetch_update(Relaxed, Relaxed, |slabs| (slabs < MAX_SLABS).then_some(slabs + 1)).ok()?;
        // SAFETY: the call takes plain numbers.
        let allocate = || unsafe { self.usdm.qaeMemAllocNUMA(SLAB_SIZE, self.node as i32, ALIGNMENT) };
        let Some(slab) = NonNull::new(on_node(self.node, allocate).cast::<u8>()) else {
            SLABS.fetch_sub(1, Relaxed);
            self.refused_at = Some(Instant::now());
            return None;
        };
        // SAFETY: the allocation is SLAB_SIZE bytes long, and ours alone.
        unsafe { slab.write_bytes(0, SLAB_SIZE) };
        Some(Address(slab))
    }
}

impl Address {
    /// The pieces of the `length` bytes that begin here, last first.
    fn divide(self, length: usize, piece: usize) -> impl Iterator<Item = Self> {
        (0..length)
            .step_by(piece)
            .rev()
            .map(move |offset| Self(self.0.map_addr(|at| at.saturating_add(offset))))
    }
}

/// qatlib's allocator ignores its node argument: pages land where the thread's memory policy says. Where that may
/// not be set, as in most containers, they land on the thread's own node.
fn on_node<R>(node: u32, allocate: impl FnOnce() -> R) -> R {
    const NODES: usize = 1024;
    let (mut mode, mut before, mut wanted) = (0i32, [0u64; NODES / 64], [0u64; NODES / 64]);
    wanted[node as usize % NODES / 64] = 1 << (node % 64);
    // SAFETY: each mask has room for NODES bits, and the mode is written to a local.
    unsafe {
        let is_set =
            libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, &raw mut before, NODES, 0usize, 0usize)
                == 0
                && libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, &raw const wanted, NODES)
                    == 0;
        let allocated = allocate();
        if is_set {
            libc::syscall(libc::SYS_set_mempolicy, mode, &raw const before, NODES);
        }
        allocated
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        lock(&RETIRED).append(&mut self.slabs);
    }
}

/// Pinned memory for one request, handed out from the front. It is wiped when dropped.
///
/// It never moves, so it also holds the structures that qatlib keeps pointers to until a request completes.
pub(super) struct Block {
    start: Address,
    class: usize,
    used: usize,
    pool: Pool,
}

/// A range of bytes in a [`Block`].
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: Address,
    length: usize,
}

impl Block {
    /// `length` zero bytes, followed by zeros up to a multiple of 64.
    pub(super) fn zeros(&mut self, length: usize) -> Option<Span> {
        let end = self.used.checked_add(length.max(1).checked_next_multiple_of(ALIGNMENT)?)?;
        if end > BLOCK_SIZES[self.class] {
            return None;
        }
        // SAFETY: `used` is less than `end`, which is inside the block.
        let start = Address(unsafe { self.start.0.add(self.used) });
        self.used = end;
        Some(Span { start, length })
    }

    pub(super) fn copy(&mut self, bytes: &[u8]) -> Option<Span> {
        self.fill(bytes.len(), |space| space.copy_from_slice(bytes))
    }

    /// `length` bytes, starting as zeros and then written by `write`.
    pub(super) fn fill(&mut self, length: usize, write: impl FnOnce(&mut [u8])) -> Option<Span> {
        let span = self.zeros(length)?;
        // SAFETY: the span was only now cut from this block, so nothing else refers to it.
        write(unsafe { std::slice::from_raw_parts_mut(span.pointer(), length) });
        Some(span)
    }

    /// Stores a C structure, which stays where it is until the block is dropped.
    pub(super) fn place<T: Copy>(&mut self, value: T) -> Option<*mut T> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let pointer = self.zeros(size_of::<T>())?.pointer().cast::<T>();
        // SAFETY: the span is unused, and large and aligned enough.
        unsafe { pointer.write(value) };
        Some(pointer)
    }

    /// # Safety
    /// The span must be from this block, and the device must not be writing to it.
    pub(super) unsafe fn read(&self, span: Span) -> &[u8] {
        // SAFETY: as the caller promises; the borrow of the block keeps the memory alive.
        unsafe { std::slice::from_raw_parts(span.pointer(), span.length) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: these bytes are the block's own. The wipe cannot be optimised away, because the next user
        // of the block depends on it.
        unsafe { self.start.0.write_bytes(0, self.used) };
        lock(&self.pool.0).free[self.class].push(self.start);
    }
}

impl Span {
    pub(super) fn pointer(self) -> *mut u8 {
        self.start.0.as_ptr()
    }

    pub(super) fn flat(self) -> CpaFlatBuffer {
        // No block is near 4 GiB.
        CpaFlatBuffer { dataLenInBytes: self.length as u32, pData: self.pointer() }
    }
}
