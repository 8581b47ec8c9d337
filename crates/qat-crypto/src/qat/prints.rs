//! Turning what qatlib prints into log events.

#![allow(unsafe_code)]

/// Makes each line that C code prints to `stdout` or `stderr` a `tracing` warning, up to 20 a minute.
///
/// libqat and libusdm report errors that way, and offer no hook. This replaces the C library's two streams for the
/// whole process, so it is for a program's `main`, before [`Engine::start`](crate::Engine::start). Rust's own streams
/// and the descriptors stay as they are.
pub fn log_library_output() {
    #[cfg(target_env = "gnu")]
    glibc::replace_streams();
}

#[cfg(target_env = "gnu")]
mod glibc {
    use std::ffi::{c_char, c_void};
    use std::ptr::null_mut;
    use std::sync::Once;
    use std::sync::atomic::Ordering::{Relaxed, Release};
    use std::sync::atomic::{AtomicPtr, AtomicU64};

    use crate::qat::Quota;

    /// Enough for the chain of messages that one failure prints.
    static QUOTA: Quota = Quota::new(20);
    /// Lines held back since the last one that was logged.
    static SUPPRESSED: AtomicU64 = AtomicU64::new(0);

    /// `cookie_io_functions_t`.
    #[repr(C)]
    struct Functions {
        read: *mut c_void,
        write: unsafe extern "C" fn(*mut c_void, *const c_char, usize) -> isize,
        seek: *mut c_void,
        close: *mut c_void,
    }

    unsafe extern "C" {
        static stdout: AtomicPtr<libc::FILE>;
        static stderr: AtomicPtr<libc::FILE>;
        fn fopencookie(cookie: *mut c_void, mode: *const c_char, functions: Functions) -> *mut libc::FILE;
    }

    pub(super) fn replace_streams() {
        static ONCE: Once = Once::new();
        let functions = Functions { read: null_mut(), write, seek: null_mut(), close: null_mut() };
        // SAFETY: the stream is never closed, and glibc documents both variables as assignable.
        ONCE.call_once(|| unsafe {
            let stream = fopencookie(null_mut(), c"w".as_ptr(), functions);
            if !stream.is_null() {
                // qatlib prints a line in several calls. The buffer also bounds a line's length.
                libc::setvbuf(stream, null_mut(), libc::_IOLBF, 0);
                stdout.store(stream, Release);
                stderr.store(stream, Release);
            }
        });
    }

    unsafe extern "C" fn write(_: *mut c_void, bytes: *const c_char, length: usize) -> isize {
        // SAFETY: glibc passes its buffer and the length that is filled.
        let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(bytes.cast(), length) });
        let _ = std::panic::catch_unwind(|| {
            for text in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
                if QUOTA.admits() {
                    let suppressed = Some(SUPPRESSED.swap(0, Relaxed)).filter(|lines| *lines > 0);
                    tracing::warn!(text, suppressed, "a C library printed");
                } else {
                    SUPPRESSED.fetch_add(1, Relaxed);
                }
            }
        });
        length as isize
    }
}
