//! Four doubles, with AVX2 and FMA.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::slice;

use super::{Doubles, InstructionSet, Maker, Numbers, PerLane, Sum, intrinsics};

pub(in crate::multibuffer) fn if_detected<M: Maker>(maker: M) -> Option<M::Kernel> {
    is_detected().then(|| maker.doubles::<Avx2>("avx2-fma"))
}

fn is_detected() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2(__m256d);

impl InstructionSet for Avx2 {
    const LANES: usize = 4;
    const CHOICES: usize = 4;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: this type is handed out only inside a kernel, after detecting both features.
        unsafe { enabled(work) }
    }

    fn clear_registers() {
        // The C library copies through the upper registers where the CPU has them.
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: it has just been detected.
            return unsafe { super::avx512::clear_wide_registers() };
        }
        // SAFETY: AVX was detected as for `enter`, and every register that changes is declared.
        unsafe { asm!("vzeroall", clobber_abi("C"), options(nomem, nostack, preserves_flags)) }
    }

    #[inline(always)]
    fn to_lanes(self) -> PerLane<u64> {
        // SAFETY: both types are 32 bytes, and any bits are valid in either.
        let [a, b, c, d] = unsafe { transmute::<__m256d, [u64; 4]>(self.0) };
        [a, b, c, d, 0, 0, 0, 0]
    }

    intrinsics! {
        fn splat(bits: u64) = _mm256_set1_pd(f64::from_bits(bits));
        fn from_lanes(bits: PerLane<u64>) = transmute::<[u64; 4], __m256d>([bits[0], bits[1], bits[2], bits[3]]);
        fn equal(self: Self, other: Self) =
            _mm256_castsi256_pd(_mm256_cmpeq_epi64(_mm256_castpd_si256(self.0), _mm256_castpd_si256(other.0)));
        // The result is hidden, or blending in place becomes a store that a secret masks.
        fn blend(self: Self, other: Self, mask: Self) = opaque(_mm256_blendv_pd(self.0, other.0, mask.0));
        // The permutation moves halves of lanes: numbers `2 * index` and `2 * index + 1`.
        fn choose(values: &[u64], index: Self) = {
            let values = transmute::<[u64; 4], __m256>(values.as_chunks().0[0]);
            let index = _mm256_shuffle_epi32::<0b10_10_00_00>(_mm256_castpd_si256(index.0));
            let halves = _mm256_or_si256(_mm256_add_epi32(index, index), _mm256_set1_epi64x(1 << 32));
            _mm256_castps_pd(_mm256_permutevar8x32_ps(values, halves))
        };
    }
}

impl Numbers for Avx2 {
    intrinsics! {
        fn add(self: Self, other: Self) = _mm256_add_pd(self.0, other.0);
        fn sub(self: Self, other: Self) = _mm256_sub_pd(self.0, other.0);
    }
}

/// Repeats a statement with a constant for each position of the widest row.
macro_rules! for_each_position {
    ($position:ident, $statement:stmt) => {
        for_each_position!($position, $statement, 0 1 2 3)
    };
    ($position:ident, $statement:stmt, $($value:literal)*) => {$({
        const $position: usize = $value;
        $statement
    })*};
}

// The rows are where the time goes, and their speed is set by the instruction count. Left to itself the
// compiler adds loads and moves, and spills the sums.
impl Doubles for Avx2 {
    intrinsics! {
        fn mul(self: Self, other: Self) = _mm256_mul_pd(self.0, other.0);
        fn add_product(self: Self, a: Self, b: Self) = _mm256_fmadd_pd(a.0, b.0, self.0);
        fn pin(self: Self) = pin(self.0);
        fn opaque(self: Self) = opaque(self.0);
    }

    #[inline(always)]
    fn accumulate_next(mut sum: Sum<Self>, a: Self, b: &Self) -> Sum<Self> {
        // SAFETY: the features were detected as for `enter`.
        unsafe { accumulate_at::<0>(slice::from_mut(&mut sum), a, slice::from_ref(b)) };
        sum
    }

    #[inline(always)]
    fn accumulate_first(high: Self, a: Self, b: &Self) -> Sum<Self> {
        // SAFETY: the features were detected as for `enter`.
        unsafe { accumulate_first(high, a, b) }
    }

    #[inline(always)]
    fn accumulate_row(sums: &mut [Sum<Self>], a: Self, b: &[Self]) {
        // SAFETY: the features were detected as for `enter`.
        for_each_position!(AT, unsafe { accumulate_at::<AT>(sums, a, b) });
    }

    #[inline(always)]
    fn accumulate_crossed_rows(sums: &mut [Sum<Self>], a: [Self; 2], b: &[[Self; 2]]) {
        // SAFETY: the features were detected as for `enter`.
        for_each_position!(AT, unsafe { accumulate_crossed_at::<AT>(sums, a[0], a[1], b) });
    }
}

#[target_feature(enable = "avx2,fma")]
#[inline]
fn opaque(mut value: __m256d) -> __m256d {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

#[target_feature(enable = "avx2,fma")]
#[inline]
fn pin(mut value: __m256d) -> __m256d {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags)) };
    value
}

#[target_feature(enable = "avx2,fma")]
#[inline]
fn accumulate_first(Avx2(bias): Avx2, a: Avx2, b: &Avx2) -> Sum<Avx2> {
    let (low, high);
    // SAFETY: it reads only `b`, and declares every register that it changes.
    unsafe {
        asm!(
            "vmovapd {high}, [{b}]",
            "vfmadd213pd {high}, {a}, {bias}",
            "vsubpd {low}, {bias}, {high}",
            "vfmadd231pd {low}, {a}, [{b}]",
            low = out(ymm_reg) low,
            high = out(ymm_reg) high,
            bias = in(ymm_reg) bias,
            a = in(ymm_reg) a.0,
            b = in(reg) b,
            options(readonly, nostack),
        );
    }
    Sum { low: Avx2(low), high: Avx2(high) }
}

#[target_feature(enable = "avx2,fma")]
#[inline]
fn accumulate_at<const AT: usize>(sums: &mut [Sum<Avx2>], a: Avx2, b: &[Avx2]) {
    let (Some(sum), Some(_)) = (sums.get_mut(AT), b.get(AT)) else { return };
    // SAFETY: it reads only `b[AT]`, which exists, and declares every register that it changes.
    unsafe {
        asm!(
            "vmovapd {error}, {high}",
            "vfmadd231pd {high}, {a}, [{b} + {offset}]",
            "vsubpd {error}, {error}, {high}",
            "vfmadd231pd {error}, {a}, [{b} + {offset}]",
            "vaddpd {low}, {low}, {error}",
            low = inout(ymm_reg) sum.low.0,
            high = inout(ymm_reg) sum.high.0,
            error = out(ymm_reg) _,
            a = in(ymm_reg) a.0,
            b = in(reg) b.as_ptr(),
            offset = const AT * size_of::<Avx2>(),
            options(readonly, nostack),
        );
    }
}

#[target_feature(enable = "avx2,fma")]
#[inline]
fn accumulate_crossed_at<const AT: usize>(sums: &mut [Sum<Avx2>], a0: Avx2, a1: Avx2, b: &[[Avx2; 2]]) {
    let (Some(sum), Some(_)) = (sums.get_mut(AT), b.get(AT)) else { return };
    // SAFETY: it reads only `b[AT]`, which exists, and declares every register that it changes.
    unsafe {
        asm!(
            "vaddpd {left}, {a0}, [{b} + {offset} + 32]",
            "vaddpd {right}, {a1}, [{b} + {offset}]",
            "vmovapd {error}, {high}",
            "vfmadd231pd {high}, {left}, {right}",
            "vsubpd {error}, {error}, {high}",
            "vfmadd231pd {error}, {left}, {right}",
            // Multiplying by one leaves three instructions each to the adders and the multipliers.
            "vfmadd231pd {low}, {error}, {one}",
            low = inout(ymm_reg) sum.low.0,
            high = inout(ymm_reg) sum.high.0,
            left = out(ymm_reg) _,
            right = out(ymm_reg) _,
            error = out(ymm_reg) _,
            a0 = in(ymm_reg) a0.0,
            a1 = in(ymm_reg) a1.0,
            one = in(ymm_reg) _mm256_set1_pd(1.0),
            b = in(reg) b.as_ptr(),
            offset = const AT * size_of::<[Avx2; 2]>(),
            options(readonly, nostack),
        );
    }
}
