//! The same instructions in plain Rust, lane by lane and bit for bit.

use super::{Doubles, InstructionSet, Integers, MAX_LANES, Numbers, PerLane};
use crate::multibuffer::secrecy::opaque;

const LOW_52: u64 = (1 << 52) - 1;

#[derive(Clone, Copy)]
pub(in crate::multibuffer) struct Portable<const LANES: usize>([u64; LANES]);

impl<const LANES: usize> Portable<LANES> {
    // Inlined into the unrolled formulas, this would keep the compiler's vectoriser busy for minutes.
    #[inline(never)]
    fn each(mut self, a: Self, b: Self, operation: impl Fn(u64, u64, u64) -> u64) -> Self {
        for ((lane, a), b) in self.0.iter_mut().zip(a.0).zip(b.0) {
            *lane = operation(*lane, a, b);
        }
        self
    }

    #[inline]
    fn each_double(self, a: Self, b: Self, operation: impl Fn(f64, f64, f64) -> f64) -> Self {
        self.each(a, b, |x, a, b| {
            operation(f64::from_bits(x), f64::from_bits(a), f64::from_bits(b)).to_bits()
        })
    }
}

impl<const LANES: usize> InstructionSet for Portable<LANES> {
    const LANES: usize = LANES;
    const CHOICES: usize = LANES * LANES / 4;

    #[inline(never)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    fn clear_registers() {}

    fn splat(bits: u64) -> Self {
        Self([bits; LANES])
    }

    fn from_lanes(bits: PerLane<u64>) -> Self {
        Self(std::array::from_fn(|lane| bits[lane]))
    }

    fn to_lanes(self) -> PerLane<u64> {
        let mut bits = [0; MAX_LANES];
        bits[..LANES].copy_from_slice(&self.0);
        bits
    }

    fn equal(self, other: Self) -> Self {
        self.each(other, other, |x, y, _| opaque(u64::from(x == y).wrapping_neg()))
    }

    fn blend(self, other: Self, mask: Self) -> Self {
        self.each(other, mask, |x, y, mask| x & !mask | y & mask)
    }

    #[inline(never)]
    fn choose(values: &[u64], index: Self) -> Self {
        let index = Self(index.0.map(|index| index % Self::CHOICES as u64));
        (0..).zip(&values[..Self::CHOICES]).fold(Self::zero(), |chosen, (place, &value)| {
            chosen.blend(Self::splat(value), index.equal(Self::splat(place)))
        })
    }
}

impl Numbers for Portable<4> {
    fn add(self, other: Self) -> Self {
        self.each_double(other, other, |x, y, _| x + y)
    }

    fn sub(self, other: Self) -> Self {
        self.each_double(other, other, |x, y, _| x - y)
    }
}

impl Doubles for Portable<4> {
    fn mul(self, other: Self) -> Self {
        self.each_double(other, other, |x, y, _| x * y)
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self.each_double(a, b, |x, a, b| a.mul_add(b, x))
    }
}

impl Numbers for Portable<8> {
    fn add(self, other: Self) -> Self {
        self.each(other, other, |x, y, _| x.wrapping_add(y))
    }

    fn sub(self, other: Self) -> Self {
        self.each(other, other, |x, y, _| x.wrapping_sub(y))
    }
}

impl Integers for Portable<8> {
    fn and(self, other: Self) -> Self {
        self.each(other, other, |x, y, _| x & y)
    }

    fn shift_right_52(self) -> Self {
        self.each(self, self, |x, _, _| x >> 52)
    }

    fn shift_left(self, bits: usize) -> Self {
        self.each(self, self, |x, _, _| x << bits)
    }

    fn shift_right_signed(self, bits: usize) -> Self {
        self.each(self, self, |x, _, _| (x.cast_signed() >> bits).cast_unsigned())
    }

    fn add_low_product(self, a: Self, b: Self) -> Self {
        self.each(a, b, |x, a, b| x.wrapping_add(a.wrapping_mul(b) & LOW_52))
    }

    fn add_high_product(self, a: Self, b: Self) -> Self {
        self.each(a, b, |x, a, b| {
            x.wrapping_add(((u128::from(a & LOW_52) * u128::from(b & LOW_52)) >> 52) as u64)
        })
    }
}
