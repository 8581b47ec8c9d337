//! The allocator of both Rust and OpenSSL: mimalloc, behind a stack of freed blocks for each size.
//!
//! mimalloc works through a whole page before it reuses a freed block, and returns large blocks to an arena that all
//! threads share. A handshake allocates hundreds of times, so getting back the block that was freed last, which is
//! still in the CPU's cache, saves about a twelfth of an exchange.
#![allow(unsafe_code)]

mod memcheck;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::time::Duration;

use libmimalloc_sys::{
    mi_collect, mi_free, mi_malloc, mi_option_arena_purge_mult, mi_option_purge_delay, mi_option_set_default,
    mi_realloc, mi_usable_size,
};
use mimalloc::MiMalloc;

use self::memcheck::{Memory, mark};

/// Of every kept block, and the step between the smallest sizes.
const ALIGNMENT: usize = 16;
/// Above this the sizes are four to each doubling, as mimalloc's are.
const EVENLY_SPACED: usize = 8 * ALIGNMENT;
/// The relay's buffer is the largest block that comes and goes with each read.
const LARGEST: usize = 96 * 1024;
const CLASSES: usize = Class::holding(LARGEST).index + 1;
/// For each size: the buffers of one burst of handshakes.
const KEPT_BYTES: usize = 1 << 20;
/// A kept block pins its whole page, so none is kept for long.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// A page that one collection finds empty is due to go back to the kernel by the next.
const PURGE_DELAY_MS: std::ffi::c_long = 500;

thread_local! {
    static STACKS: [Stack; CLASSES] = const { [const { Stack::new() }; CLASSES] };
}

/// As [`return_freed_memory`], and between those times has this thread keep its freed blocks.
pub(crate) async fn keep_freed_blocks() {
    loop {
        let keeping = Keeping::start();
        tokio::time::sleep(KEPT_FOR).await;
        drop(keeping);
        collect();
    }
}

/// Gives the kernel back what this thread no longer uses. mimalloc does that only in the course of allocating, so a
/// thread that has gone quiet would keep its peak for ever.
pub(crate) async fn return_freed_memory() {
    loop {
        tokio::time::sleep(KEPT_FOR).await;
        collect();
    }
}

fn collect() {
    // SAFETY: it frees only pages without a live block.
    unsafe { mi_collect(false) }
}

/// OpenSSL declines our allocator once it has allocated anything, so call this first.
pub(crate) fn start() {
    // SAFETY: no other thread runs yet.
    unsafe {
        mi_option_set_default(mi_option_purge_delay, PURGE_DELAY_MS);
        mi_option_set_default(mi_option_arena_purge_mult, 1);
    }
    serve_openssl();
}

fn serve_openssl() {
    type Malloc = extern "C" fn(usize, *const c_char, c_int) -> *mut c_void;
    type Realloc = unsafe extern "C" fn(*mut c_void, usize, *const c_char, c_int) -> *mut c_void;
    type Free = unsafe extern "C" fn(*mut c_void, *const c_char, c_int);
    unsafe extern "C" {
        fn CRYPTO_set_mem_functions(malloc: Malloc, realloc: Realloc, free: Free) -> c_int;
    }

    // OpenSSL's own functions answer a size of zero with null, and its callers rely on that.
    extern "C" fn malloc(size: usize, _: *const c_char, _: c_int) -> *mut c_void {
        // SAFETY: any size may be asked for.
        if size == 0 { null_mut() } else { take(size).unwrap_or_else(|| unsafe { mi_malloc(size) }) }
    }
    unsafe extern "C" fn realloc(
        block: *mut c_void,
        size: usize,
        file: *const c_char,
        line: c_int,
    ) -> *mut c_void {
        // SAFETY: OpenSSL passes null or a live block that came from these functions.
        unsafe {
            if block.is_null() || size == 0 {
                give_back(block, None);
                return malloc(size, file, line);
            }
            move_to_kept(block, size).unwrap_or_else(|| mi_realloc(block, size))
        }
    }
    unsafe extern "C" fn free(block: *mut c_void, _: *const c_char, _: c_int) {
        // SAFETY: as for `realloc`.
        unsafe { give_back(block, None) }
    }
    // SAFETY: the three agree with each other, and OpenSSL refuses them if older blocks exist.
    unsafe { CRYPTO_set_mem_functions(malloc, realloc, free) };
}

/// For the binary to make its global allocator.
pub struct Heap;

// SAFETY: every block is mimalloc's, and a kept one is as long and as aligned as whatever it is taken for.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        take_for(layout).unwrap_or_else(|| unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { give_back(block.cast(), Some(layout.size())) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let kept = take_for(layout).inspect(|block| block.write_bytes(0, layout.size()));
            kept.unwrap_or_else(|| MiMalloc.alloc_zeroed(layout))
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let moved = if layout.align() <= ALIGNMENT { move_to_kept(block.cast(), size) } else { None };
            moved.map_or_else(|| MiMalloc.realloc(block, layout, size), <*mut c_void>::cast)
        }
    }
}

#[inline]
fn take_for(layout: Layout) -> Option<*mut u8> {
    if layout.align() <= ALIGNMENT { take(layout.size()).map(<*mut c_void>::cast) } else { None }
}

/// Every way to get a block must draw on the stacks, or they would fill with blocks that nothing takes.
///
/// # Safety
/// `block` is a live block of mimalloc's, which is given up if this succeeds. `size` is not zero.
unsafe fn move_to_kept(block: *mut c_void, size: usize) -> Option<*mut c_void> {
    // SAFETY: the caller's promise; the copy fits both blocks.
    unsafe {
        let usable = mi_usable_size(block);
        if (usable / 2..=usable).contains(&size) {
            return None;
        }
        let moved = take(size)?;
        moved.cast::<u8>().copy_from_nonoverlapping(block.cast(), usable.min(size));
        give_back(block, None);
        Some(moved)
    }
}

/// `size` is not zero.
#[inline]
fn take(size: usize) -> Option<*mut c_void> {
    let class = (size <= LARGEST).then(|| Class::holding(size))?;
    let block = STACKS.with(|stacks| stacks[class.index].pop(class.size))?;
    Some(block.as_ptr().cast())
}

/// # Safety
/// `block` is null, or a live block of mimalloc's that nothing uses any more.
#[inline]
unsafe fn give_back(block: *mut c_void, size: Option<usize>) {
    let Some(freed) = NonNull::new(block) else { return };
    // SAFETY: the caller's promise; a block is kept only if it can serve every size of its class.
    unsafe {
        let usable = mi_usable_size(block);
        let size = size.unwrap_or(usable);
        if (1..=LARGEST).contains(&size) && block.addr().is_multiple_of(ALIGNMENT) {
            let class = Class::holding(size);
            if class.size <= usable
                && STACKS.with(|stacks| stacks[class.index].push(freed.cast(), class.size))
            {
                return;
            }
        }
        // Not a sized free: a block taken from a stack need not lie in a page of its size.
        mi_free(block);
    }
}

#[derive(Clone, Copy)]
struct Class {
    index: usize,
    size: usize,
}

impl Class {
    /// The smallest with room for `size` bytes, which are at least one.
    #[inline]
    const fn holding(size: usize) -> Self {
        let last = size - 1;
        if size <= EVENLY_SPACED {
            return Self { index: last / ALIGNMENT, size: size.next_multiple_of(ALIGNMENT) };
        }
        let step_bits = last.ilog2() as usize - 2;
        let steps = last >> step_bits;
        Self { index: 4 * (step_bits - 4) + steps, size: (steps + 1) << step_bits }
    }
}

/// The kept blocks of one class, linked through their first bytes.
struct Stack {
    top: Cell<Option<NonNull<Freed>>>,
    /// In bytes. Zero on a thread that keeps nothing, so that none is lost when such a thread ends.
    room: Cell<usize>,
}

struct Freed {
    below: Option<NonNull<Freed>>,
}

impl Stack {
    const fn new() -> Self {
        Self { top: Cell::new(None), room: Cell::new(0) }
    }

    /// # Safety
    /// `block` is aligned, at least `size` bytes long, and the stack's from now on if this returns true.
    #[inline]
    unsafe fn push(&self, block: NonNull<Freed>, size: usize) -> bool {
        let Some(room) = self.room.get().checked_sub(size) else { return false };
        self.room.set(room);
        // OpenSSL forbids the byte after each of its strings.
        mark(block.addr().get(), size_of::<Freed>(), Memory::Uninitialised);
        // SAFETY: the caller's promise; the smallest class has room for a pointer.
        unsafe { block.write(Freed { below: self.top.replace(Some(block)) }) };
        mark(block.addr().get(), size, Memory::Forbidden);
        true
    }

    #[inline]
    fn pop(&self, size: usize) -> Option<NonNull<Freed>> {
        let block = self.top.get()?;
        mark(block.addr().get(), size_of::<Freed>(), Memory::Initialised);
        // SAFETY: `push` wrote it, and nothing else has had the block since.
        self.top.set(unsafe { block.read() }.below);
        mark(block.addr().get(), size, Memory::Uninitialised);
        self.room.set(self.room.get() + size);
        Some(block)
    }
}

/// Frees what this thread has kept when it is dropped.
struct Keeping(std::marker::PhantomData<*const ()>);

impl Keeping {
    fn start() -> Self {
        STACKS.with(|stacks| stacks.iter().for_each(|stack| stack.room.set(KEPT_BYTES)));
        Self(std::marker::PhantomData)
    }
}

impl Drop for Keeping {
    fn drop(&mut self) {
        STACKS.with(|stacks| {
            for stack in stacks {
                while let Some(block) = stack.pop(0) {
                    // SAFETY: a kept block is a live one of mimalloc's.
                    unsafe { mi_free(block.as_ptr().cast()) };
                }
                stack.room.set(0);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[global_allocator]
    static HEAP: Heap = Heap;

    fn kept_blocks() -> usize {
        STACKS.with(|stacks| stacks.iter().filter(|stack| stack.top.get().is_some()).count())
    }

    #[test]
    fn each_size_has_the_smallest_class_that_holds_it() {
        let mut previous = Class::holding(1);
        assert_eq!((previous.index, previous.size), (0, ALIGNMENT));
        for size in 2..=LARGEST {
            let class = Class::holding(size);
            let is_next = size > previous.size;
            assert_eq!(class.index, previous.index + usize::from(is_next), "{size}");
            assert!(class.size >= size && (is_next || class.size == previous.size), "{size}");
            previous = class;
        }
        assert_eq!((previous.index + 1, previous.size), (CLASSES, LARGEST));
    }

    #[test]
    fn the_block_freed_last_is_taken_first_and_none_outlasts_the_keeping() {
        let keeping = Keeping::start();
        for size in [ALIGNMENT, 100, 5000, 21_848, 50_000, LARGEST] {
            let [first, second] = [(); 2].map(|()| black_box(Vec::<u8>::with_capacity(size)));
            let addresses = [second.as_ptr(), first.as_ptr()];
            drop((first, second));
            let again = [(); 2].map(|()| black_box(Vec::<u8>::with_capacity(size)));
            assert_eq!(again.each_ref().map(Vec::as_ptr), addresses, "{size}");
        }
        assert!(kept_blocks() > 0);
        drop(keeping);
        drop(black_box(vec![1_u8; 100]));
        assert_eq!(kept_blocks(), 0);
    }

    #[test]
    fn blocks_of_any_size_and_alignment_never_overlap() {
        let (_keeping, mut random) = (Keeping::start(), fastrand::Rng::with_seed(1));
        let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
        for round in 0..20_000_u32 {
            let [first, size] = [(); 2].map(|()| {
                let bits = random.u32(1..18);
                random.usize(1..1 << bits)
            });
            let first = Layout::from_size_align(first, 1 << random.u32(..8)).unwrap();
            let layout = Layout::from_size_align(size, first.align()).unwrap();
            // SAFETY: the size is not zero, and each block is freed once, with its layout, after its last use.
            unsafe {
                let block = match round % 3 {
                    0 => HEAP.alloc(layout),
                    1 => HEAP.alloc_zeroed(layout),
                    _ => HEAP.realloc(HEAP.alloc_zeroed(first), first, size),
                };
                let zeroed = [0, size, size.min(first.size())][round as usize % 3];
                assert!(std::slice::from_raw_parts(block, zeroed) == vec![0; zeroed]);
                assert!(
                    block.addr().is_multiple_of(layout.align())
                        && mi_usable_size(block.cast()) >= layout.size()
                );
                block.write_bytes(round as u8, layout.size());
                live.push((block, layout, round as u8));
                while live.len() > 100 || round == 19_999 && !live.is_empty() {
                    let (block, layout, mark) = live.swap_remove(random.usize(..live.len()));
                    assert!(std::slice::from_raw_parts(block, layout.size()) == vec![mark; layout.size()]);
                    HEAP.dealloc(block, layout);
                }
            }
        }
    }
}
