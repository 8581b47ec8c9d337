//! Random bytes from the kernel's generator, which knows of forks and of cloned virtual machines.
//!
//! OpenSSL's and AWS-LC's generators take a lock that all threads share on every call, and OpenSSL's asks for the
//! process ID too. From Linux 6.11 the kernel's runs in the vDSO, on state of the thread's own, with no system call.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};
use std::sync::LazyLock;
use std::{io, mem, ptr};

use crate::Error;

pub(crate) fn fill_random(mut bytes: &mut [u8]) -> Result<(), Error> {
    thread_local!(static STATE: Option<State> = State::new());
    if STATE.try_with(|state| state.as_ref().is_some_and(|state| state.fill(bytes))) == Ok(true) {
        return Ok(());
    }
    while !bytes.is_empty() {
        // SAFETY: the slice goes with its length.
        match usize::try_from(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) }) {
            Ok(count) => bytes = &mut bytes[count..],
            Err(_) if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            Err(_) => return Err(Error::Internal("the random number generator")),
        }
    }
    Ok(())
}

/// The buffer and its length, flags, and the state and its length.
type Generate = unsafe extern "C" fn(*mut u8, usize, c_uint, *mut c_void, usize) -> isize;

/// `struct vgetrandom_opaque_params` of `linux/random.h`.
#[repr(C)]
#[derive(Default)]
struct Needs {
    size: u32,
    protection: u32,
    flags: u32,
    reserved: [u32; 13],
}

/// glibc calls the vDSO itself only from 2.41.
static VDSO: LazyLock<Option<(Generate, Needs)>> = LazyLock::new(|| {
    // SAFETY: the strings are terminated, the vDSO is never unloaded, and its function has this signature under
    // either name. With these arguments it only fills in `needs`.
    unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let names = [c"__vdso_getrandom", c"__kernel_getrandom"].into_iter().filter(|_| !vdso.is_null());
        let found = names.map(|name| libc::dlsym(vdso, name.as_ptr())).find(|found| !found.is_null())?;
        let (generate, mut needs) = (mem::transmute::<*mut c_void, Generate>(found), Needs::default());
        (generate(ptr::null_mut(), 0, 0, (&raw mut needs).cast(), !0) == 0).then_some((generate, needs))
    }
});

/// One thread's state, in a page that the kernel wipes on a fork and never swaps.
struct State {
    generate: Generate,
    page: *mut c_void,
    size: usize,
}

impl State {
    fn new() -> Option<Self> {
        let (generate, needs) = VDSO.as_ref()?;
        let size = needs.size as usize;
        // SAFETY: the mapping is new and anonymous, with the flags that the kernel asked for.
        let page =
            unsafe { libc::mmap(ptr::null_mut(), size, needs.protection as _, needs.flags as _, -1, 0) };
        (page != libc::MAP_FAILED).then(|| Self { generate: *generate, page, size })
    }

    fn fill(&self, bytes: &mut [u8]) -> bool {
        // SAFETY: the slice goes with its length, and the state is this thread's alone.
        unsafe {
            (self.generate)(bytes.as_mut_ptr(), bytes.len(), 0, self.page, self.size) == bytes.len() as isize
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing uses it any more.
        unsafe { libc::munmap(self.page, self.size) };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::io::{Read, Write};

    use super::*;

    fn draw() -> [u8; 16] {
        let mut bytes = [0; 16];
        fill_random(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn every_byte_is_filled_and_no_block_repeats_within_or_between_threads() {
        let blocks = |length: usize| {
            let mut bytes = vec![0; length * 16];
            fill_random(&mut bytes).unwrap();
            bytes.as_chunks().0.iter().copied().chain((0..1000).map(|_| draw())).collect::<Vec<_>>()
        };
        let threads = [0, 1, 7, 20_000].map(|length| std::thread::spawn(move || blocks(length)));
        let all = threads.map(|thread| thread.join().unwrap()).concat();
        assert_eq!(all.iter().chain([&[0; 16]]).collect::<HashSet<_>>().len(), all.len() + 1);
    }

    #[test]
    fn a_forked_child_draws_other_bytes_than_its_parent() {
        let (mut reader, mut writer) = io::pipe().unwrap();
        draw();
        // SAFETY: the child takes no lock and allocates nothing before it exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let _ = writer.write_all(&draw());
            // SAFETY: it ends the child alone.
            unsafe { libc::_exit(0) };
        }
        let mut theirs = [0; 16];
        drop(writer);
        reader.read_exact(&mut theirs).unwrap();
        // SAFETY: the child is ours, and no status is asked for.
        unsafe { libc::waitpid(child, ptr::null_mut(), 0) };
        assert_ne!(theirs, draw());
    }
}
