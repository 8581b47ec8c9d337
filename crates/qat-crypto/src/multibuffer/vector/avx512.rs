//! Eight integers, with AVX-512 IFMA.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{InstructionSet, Integers, Maker, Numbers, PerLane, intrinsics};

pub(in crate::multibuffer) fn if_detected<M: Maker>(maker: M) -> Option<M::Kernel> {
    is_detected().then(|| maker.integers::<Avx512>("avx512-ifma"))
}

fn is_detected() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma")
}

#[derive(Clone, Copy)]
struct Avx512(__m512i);

impl InstructionSet for Avx512 {
    const LANES: usize = 8;
    const CHOICES: usize = 16;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512ifma")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: this type is handed out only inside a kernel, after detecting both features.
        unsafe { enabled(work) }
    }

    fn clear_registers() {
        // SAFETY: AVX-512 was detected as for `enter`.
        unsafe { clear_wide_registers() }
    }

    #[inline(always)]
    fn to_lanes(self) -> PerLane<u64> {
        // SAFETY: both types are 64 bytes, and any bits are valid in either.
        unsafe { transmute::<__m512i, PerLane<u64>>(self.0) }
    }

    intrinsics! {
        fn splat(bits: u64) = _mm512_set1_epi64(bits.cast_signed());
        fn from_lanes(bits: PerLane<u64>) = transmute::<PerLane<u64>, __m512i>(bits);
        fn equal(self: Self, other: Self) = _mm512_maskz_set1_epi64(_mm512_cmpeq_epi64_mask(self.0, other.0), -1);
        // The truth table is `mask ? other : self`. A mask register could suppress the load of `other`.
        fn blend(self: Self, other: Self, mask: Self) = _mm512_ternarylogic_epi64::<0xca>(mask.0, other.0, self.0);
        fn choose(values: &[u64], index: Self) = {
            let [first, second] = transmute::<[u64; 16], [__m512i; 2]>(values.as_chunks().0[0]);
            _mm512_permutex2var_epi64(first, index.0, second)
        };
    }
}

impl Numbers for Avx512 {
    intrinsics! {
        fn add(self: Self, other: Self) = _mm512_add_epi64(self.0, other.0);
        fn sub(self: Self, other: Self) = _mm512_sub_epi64(self.0, other.0);
    }
}

impl Integers for Avx512 {
    intrinsics! {
        fn and(self: Self, other: Self) = _mm512_and_si512(self.0, other.0);
        fn shift_right_52(self: Self) = _mm512_srli_epi64::<52>(self.0);
        fn shift_left(self: Self, bits: usize) = _mm512_sllv_epi64(self.0, _mm512_set1_epi64(bits as i64));
        fn shift_right_signed(self: Self, bits: usize) = _mm512_srav_epi64(self.0, _mm512_set1_epi64(bits as i64));
        fn add_low_product(self: Self, a: Self, b: Self) = _mm512_madd52lo_epu64(self.0, a.0, b.0);
        fn add_high_product(self: Self, a: Self, b: Self) = _mm512_madd52hi_epu64(self.0, a.0, b.0);
    }
}

/// Clears the masks and all 32 vector registers; `vzeroall` stops at the sixteenth.
#[target_feature(enable = "avx512f")]
pub(super) fn clear_wide_registers() {
    // SAFETY: every register that changes is declared.
    unsafe {
        std::arch::asm!(
            ".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            r"vpxord zmm\n, zmm\n, zmm\n",
            ".endr",
            ".irp n, 0,1,2,3,4,5,6,7",
            r"kxorw k\n, k\n, k\n",
            ".endr",
            "vzeroall",
            clobber_abi("C"),
            options(nomem, nostack, preserves_flags),
        )
    }
}
