//! Stacks for ASYNC jobs. OpenSSL's own are 32 KiB of heap, where an overflow corrupts a neighbour unnoticed.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous, mprotect, munmap};

pub use self::borrowed::on_spare_stack;
#[cfg(not(own_fibre_stacks))]
pub(super) use self::borrowed::{install, on_spare_stack as with_room};
#[cfg(own_fibre_stacks)]
pub(super) use self::given::{install, with_room};
use super::share;

/// A handshake needs under 64 KiB; the rest is for the application's callbacks. Untouched pages cost nothing.
const STACK: usize = 256 * 1024;
/// Larger than any one C frame, so that none can step over it, and a multiple of every page size.
const GUARD: usize = 64 * 1024;
/// For all threads together. Each stack takes two of the 65,530 mappings that Linux allows a process by default,
/// and the allocator needs the rest. Past its share of this, a thread finds its pool empty.
const MAX_STACKS: usize = 8192;

static STACKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static ON_THIS_THREAD: Cell<usize> = const { Cell::new(0) };
    static MAY_GROW: Cell<bool> = const { Cell::new(true) };
}

/// Whether this thread has jobs, and their stacks are ours.
pub(super) fn any_on_this_thread() -> bool {
    cfg!(own_fibre_stacks) && ON_THIS_THREAD.get() > 0
}

/// Runs `work`, in which only jobs that exist can be started.
pub(super) fn without_new_ones<T>(work: impl FnOnce() -> T) -> T {
    MAY_GROW.set(false);
    let result = work();
    MAY_GROW.set(true);
    result
}

/// Gives the pages of the running stack that are not in use back to the system.
///
/// # Safety
/// The stack came from [`allocate`], and little of it is in use: a few frames.
pub(super) unsafe fn release_below_here() {
    /// For the frames of this call itself, and their red zone.
    const MARGIN: usize = 2048;
    let (local, page) = (0u8, rustix::param::page_size());
    let end = ((&raw const local).addr() - MARGIN) / page * page;
    // SAFETY: nothing below `end` is live. That is less than GUARD from the stack's top, so the range ends in our guard.
    let _ = unsafe { madvise(ptr::without_provenance_mut(end - STACK), STACK, Advice::LinuxDontNeed) };
}

/// OpenSSL takes its stacks from us.
#[cfg(own_fibre_stacks)]
mod given {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" {
        fn ASYNC_set_mem_functions(
            allocate: extern "C" fn(&mut usize) -> *mut c_void,
            free: unsafe extern "C" fn(*mut c_void),
        ) -> c_int;
    }

    /// Fails once any job has been made.
    pub(in crate::provider) fn install() -> Option<()> {
        // SAFETY: the two functions keep the contract of ASYNC_stack_alloc_fn and ASYNC_stack_free_fn.
        (unsafe { ASYNC_set_mem_functions(super::allocate, super::free) } == 1).then_some(())
    }

    pub(in crate::provider) fn with_room<T>(work: impl FnOnce() -> T) -> Option<T> {
        Some(work())
    }
}

/// OpenSSL before 3.2 keeps its own stacks, which one P-384 operation nearly fills. So the arithmetic moves to a
/// stack of ours, one for each thread. So it does in another program, whose jobs are not ours to change.
mod borrowed {
    use std::cell::Cell;
    use std::ffi::c_void;
    use std::mem::MaybeUninit;
    use std::ptr;

    use crate::provider::abi;

    struct Stack(*mut c_void);

    impl Drop for Stack {
        fn drop(&mut self) {
            // SAFETY: it came from `allocate`, and only `on_spare_stack` runs on it, while it owns it.
            unsafe { super::free(self.0) };
        }
    }

    thread_local! {
        static SPARE: Cell<Option<Stack>> = const { Cell::new(None) };
        /// Points to a `&mut dyn FnMut()`.
        static WORK: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
    }

    #[cfg(not(own_fibre_stacks))]
    pub(in crate::provider) fn install() -> Option<()> {
        Some(())
    }

    /// Runs `work`, which must not pause the job. `None` if it panics, or no stack can be had.
    pub fn on_spare_stack<T>(work: impl FnOnce() -> T) -> Option<T> {
        extern "C" fn start() {
            // SAFETY: `on_spare_stack` has just set the pointer, and waits for this to return.
            unsafe { (*WORK.get().cast::<&mut dyn FnMut()>())() };
        }
        let stack = Some(SPARE.take().unwrap_or_else(|| Stack(super::allocate(&mut 0))))
            .filter(|it| !it.0.is_null())?;
        let (mut work, mut result) = (Some(work), None);
        let mut once: &mut dyn FnMut() = &mut || result = abi::guarded(|| Some(work.take()?()));
        WORK.set(ptr::from_mut(&mut once).cast());
        let mut contexts = [MaybeUninit::<libc::ucontext_t>::zeroed(); 2];
        let [here, there] = contexts.each_mut().map(MaybeUninit::as_mut_ptr);
        // SAFETY: both contexts stay in place until `start` has returned to the first. Each call returns once,
        // the stack is ours alone, and no panic leaves `once`.
        unsafe {
            if libc::getcontext(there) == 0 {
                (*there).uc_stack = libc::stack_t { ss_sp: stack.0, ss_flags: 0, ss_size: super::STACK };
                (*there).uc_link = here;
                libc::makecontext(there, start, 0);
                libc::swapcontext(here, there);
            }
        }
        SPARE.set(Some(stack));
        result
    }
}

extern "C" fn allocate(size: &mut usize) -> *mut c_void {
    let has_room =
        STACKS.load(Ordering::Relaxed) < MAX_STACKS && ON_THIS_THREAD.get() < share::of(MAX_STACKS);
    if !(has_room && MAY_GROW.get()) {
        return ptr::null_mut();
    }
    // SAFETY: the mapping is new and ours alone, and the protected range lies inside it.
    unsafe {
        let flags = MapFlags::PRIVATE | MapFlags::STACK;
        let Ok(guard) = mmap_anonymous(ptr::null_mut(), GUARD + STACK, ProtFlags::empty(), flags) else {
            return ptr::null_mut();
        };
        STACKS.fetch_add(1, Ordering::Relaxed);
        ON_THIS_THREAD.set(ON_THIS_THREAD.get() + 1);
        let stack = guard.byte_add(GUARD);
        if mprotect(stack, STACK, MprotectFlags::READ | MprotectFlags::WRITE).is_err() {
            free(stack);
            return ptr::null_mut();
        }
        *size = STACK;
        stack
    }
}

/// # Safety
/// `stack` is null, or came from [`allocate`] and is no longer in use.
unsafe extern "C" fn free(stack: *mut c_void) {
    if !stack.is_null() {
        STACKS.fetch_sub(1, Ordering::Relaxed);
        ON_THIS_THREAD.set(ON_THIS_THREAD.get().saturating_sub(1));
        // SAFETY: this is exactly the range that `allocate` mapped.
        let _ = unsafe { munmap(stack.byte_sub(GUARD), GUARD + STACK) };
    }
}
