//! Tells Valgrind which blocks are kept, so that to touch one is reported as a use after free would be.
//!
//! Only a debug build on x86-64 says anything. Outside Valgrind the instructions do nothing.
#![allow(unsafe_code)]

/// Memcheck's client requests, from `memcheck.h`.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    Forbidden = 0x4d43_0000,
    Uninitialised,
    Initialised,
}

#[inline]
#[cfg_attr(not(all(debug_assertions, target_arch = "x86_64")), allow(unused_variables))]
pub(super) fn mark(address: usize, length: usize, memory: Memory) {
    #[cfg(all(debug_assertions, target_arch = "x86_64"))]
    {
        let request = [memory as usize, address, length, 0, 0, 0];
        // SAFETY: the rotations add up to two whole turns and the exchange is with itself, so no register changes.
        // Valgrind knows the sequence, reads the request, and answers in rdx.
        unsafe {
            std::arch::asm!(
                "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
                in("rax") request.as_ptr(), inout("rdx") 0_usize => _, options(nostack),
            );
        }
    }
}
