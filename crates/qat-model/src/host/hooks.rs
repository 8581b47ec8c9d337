//! The exported functions. Each passes on to libc whatever is not the model's business.
//!
//! `open` and `ioctl` are variadic in C. On x86-64 and AArch64 Linux their extra argument arrives just as a
//! declared one does.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::tree::{self, FileId, Node};
use super::vfio;
use crate::settings::{Presence, SETTINGS};
use crate::{LOADED_AT, device, stats};

/// libqat waits for each mailbox answer with a `usleep` of at most this long.
const MAILBOX_WAIT_US: c_uint = 100;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    LazyLock::force(&LOADED_AT);
    // SAFETY: both handlers live as long as the process, since a preloaded library is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(device::forget_after_fork));
        if SETTINGS.stats {
            libc::atexit(stats::print);
        }
    }
}

/// Calls the function that a hook hides.
macro_rules! next {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        // SAFETY: the hook has libc's signature, and passes on its caller's arguments.
        unsafe {
            if ADDRESS.load(Relaxed).is_null() {
                let name = concat!(stringify!($name), "\0");
                ADDRESS.store(libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()), Relaxed);
            }
            let function: unsafe extern "C" fn($($type),*) -> $result =
                std::mem::transmute(ADDRESS.load(Relaxed));
            function($($argument),*)
        }
    }};
}

/// Defines hooks whose first argument is a path. `$then` is given that path and libc's result.
macro_rules! redirected {
    ($($name:ident(path $(, $argument:ident: $type:ty)*) -> $result:ty $(, $then:ident)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(asked: *const c_char $(, $argument: $type)*) -> $result {
            // SAFETY: libc's contract makes a non-null path a C string.
            let name = (!asked.is_null()).then(|| unsafe { CStr::from_ptr(asked) });
            let stand_in = name.and_then(tree::redirect);
            let path = stand_in.as_ref().map_or(asked, |path| path.as_ptr());
            let result = next!($name(path: *const c_char $(, $argument: $type)*) -> $result);
            $(let result = $then(name, result);)?
            result
        }
    )*};
}

redirected! {
    open(path, flags: c_int, mode: c_uint) -> c_int, hold_group;
    open64(path, flags: c_int, mode: c_uint) -> c_int, hold_group;
    __open64_2(path, flags: c_int) -> c_int, hold_group;
    fopen64(path, mode: *const c_char) -> *mut c_void;
    opendir(path) -> *mut libc::DIR;
    scandir64(path, list: *mut c_void, filter: *mut c_void, compare: *mut c_void) -> c_int;
    stat64(path, status: *mut c_void) -> c_int;
    unlink(path) -> c_int;
}

/// A group has one holder at a time, and its VF is reset when the holder lets go.
fn hold_group(path: Option<&CStr>, fd: c_int) -> c_int {
    let Some(vf) = path.and_then(tree::group_at).filter(|_| fd >= 0) else { return fd };
    let mut device = device::lock();
    let is_holding = |holder| holder != fd && file_id(holder).and_then(tree::node) == Some(Node::Group(vf));
    let errno = if device.presence()[vf] == Presence::Unreadable {
        libc::EACCES
    } else if device.holders[vf].is_some_and(is_holding) {
        libc::EBUSY
    } else {
        device.holders[vf] = Some(fd);
        device.release(vf);
        return fd;
    };
    // SAFETY: the descriptor was opened only now, and the caller never sees it.
    unsafe { libc::close(fd) };
    fail(errno)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn faccessat(directory: c_int, asked: *const c_char, mode: c_int, flags: c_int) -> c_int {
    // SAFETY: libc's contract makes a non-null path a C string.
    let name = (!asked.is_null()).then(|| unsafe { CStr::from_ptr(asked) });
    if name.and_then(tree::group_at).is_some_and(|vf| device::lock().presence()[vf] == Presence::Unreadable) {
        return fail(libc::EACCES);
    }
    let stand_in = name.and_then(tree::redirect);
    let path = stand_in.as_ref().map_or(asked, |path| path.as_ptr());
    next!(faccessat(directory: c_int, path: *const c_char, mode: c_int, flags: c_int) -> c_int)
}

/// libqat 24.02 ignores a group if any entry follows its device, even `.` or `..`.
#[unsafe(no_mangle)]
unsafe extern "C" fn readdir64(directory: *mut libc::DIR) -> *mut libc::dirent64 {
    loop {
        let entry = next!(readdir64(directory: *mut libc::DIR) -> *mut libc::dirent64);
        // SAFETY: a non-null entry holds a name, and came from an open directory.
        let hidden = unsafe {
            !entry.is_null()
                && (*entry).d_name[0] as u8 == b'.'
                && matches!(file_id(libc::dirfd(directory)).and_then(tree::node), Some(Node::DeviceList))
        };
        if !hidden {
            return entry;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller passes the argument that the request calls for.
    let answer = vfio::is_request(request).then(|| unsafe { vfio::ioctl(file_id(fd)?, request, argument) });
    match answer.flatten() {
        Some(Ok(value)) => value,
        Some(Err(errno)) => fail(errno.raw_os_error()),
        None => next!(ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int),
    }
}

/// Answering on the waiting thread means that no answer is late, however loaded the machine is.
#[unsafe(no_mangle)]
extern "C" fn usleep(microseconds: c_uint) -> c_int {
    if microseconds <= MAILBOX_WAIT_US && device::answer_mailboxes() {
        return 0;
    }
    next!(usleep(microseconds: c_uint) -> c_int)
}

/// Defines hooks that give qatmgr's socket its stand-in, which keeps libqat away from a real one.
macro_rules! readdressed {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(fd: c_int, asked: *const libc::sockaddr, length: libc::socklen_t) -> c_int {
            // SAFETY: libc's contract makes `length` bytes readable.
            let bytes = (!asked.is_null()).then(|| unsafe { std::slice::from_raw_parts(asked.cast(), length as usize) });
            let stand_in = bytes.and_then(redirect_socket);
            let (address, length) = stand_in.as_ref().map_or((asked, length), |it| (it.as_ptr().cast(), it.len() as _));
            next!($name(fd: c_int, address: *const libc::sockaddr, length: libc::socklen_t) -> c_int)
        }
    )*};
}

readdressed!(bind, connect);

fn redirect_socket(address: &[u8]) -> Option<Vec<u8>> {
    let family = (libc::AF_UNIX as u16).to_ne_bytes();
    let stand_in = tree::redirect(CStr::from_bytes_until_nul(address.strip_prefix(&family)?).ok()?)?;
    Some([&family, stand_in.as_bytes_with_nul()].concat())
}

fn file_id(fd: c_int) -> Option<FileId> {
    // SAFETY: the descriptor is the caller's, and a closed one only makes `fstat` fail.
    let status = rustix::fs::fstat((fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?).ok()?;
    Some((status.st_dev, status.st_ino))
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: the pointer is to this thread's own errno.
    unsafe { *libc::__errno_location() = errno };
    -1
}
