//! Instruction sets: the few operations on vectors of 64-bit lanes that the kernels are written in.

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
#[cfg(any(test, feature = "constant-time-check"))]
pub(super) mod portable;

pub(super) const MAX_LANES: usize = 8;

/// One value for each lane. A narrower vector uses the first few.
pub(super) type PerLane<T> = [T; MAX_LANES];

/// A running sum of products. `low` is a column; `high` gathers what belongs to the next one.
#[derive(Clone, Copy)]
pub(super) struct Sum<V> {
    pub(super) low: V,
    pub(super) high: V,
}

/// Makes a kernel of a native vector. Nothing else can name one, so none is used on a CPU that lacks it.
pub(super) trait Maker {
    type Kernel;

    fn doubles<V: Doubles>(self, name: &'static str) -> Self::Kernel;
    fn integers<V: Integers>(self, name: &'static str) -> Self::Kernel;
}

/// What every vector can do. No operation's time may depend on a lane's value.
pub(super) trait InstructionSet: Copy {
    const LANES: usize;
    /// How many values [`Self::choose`] takes.
    const CHOICES: usize;

    /// Calls `work` in a function of its own that is compiled with these instructions. The closure, and
    /// all that it calls, must be `#[inline(always)]`, or each instruction becomes a call.
    fn enter<R>(work: impl FnOnce() -> R) -> R;
    fn clear_registers();

    fn splat(bits: u64) -> Self;
    fn from_lanes(bits: PerLane<u64>) -> Self;
    fn to_lanes(self) -> PerLane<u64>;
    /// All ones in the lanes whose bits are equal, and zero in the rest.
    fn equal(self, other: Self) -> Self;
    /// Takes the lanes of `other` in which the mask is all ones.
    fn blend(self, other: Self, mask: Self) -> Self;
    /// Gives each lane `values[index % CHOICES]`. All the values are loaded, and permuted in registers.
    fn choose(values: &[u64], index: Self) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0)
    }
}

/// Lanes as numbers: either [`Doubles`] or [`Integers`].
pub(super) trait Numbers: InstructionSet {
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
}

/// Lanes as IEEE 754 doubles, rounded to nearest.
pub(super) trait Doubles: Numbers {
    fn mul(self, other: Self) -> Self;
    /// `self + a * b`, rounded once.
    fn add_product(self, a: Self, b: Self) -> Self;

    /// Has the compiler work this value out here. Otherwise it puts the work off, and spills what that needs.
    #[inline(always)]
    fn pin(self) -> Self {
        self
    }

    /// Hides a constant, so that it is used from memory rather than spread over the lanes for each use.
    #[inline(always)]
    fn opaque(self) -> Self {
        self
    }

    /// Adds `a * b` to `high`, and what that lost in rounding to `low`.
    #[inline(always)]
    fn accumulate(sum: Sum<Self>, a: Self, b: Self) -> Sum<Self> {
        let high = sum.high.add_product(a, b);
        Sum { low: sum.low.add(sum.high.sub(high).add_product(a, b)), high }
    }

    /// [`Self::accumulate`] with a factor from memory, and in the order written.
    #[inline(always)]
    fn accumulate_next(sum: Sum<Self>, a: Self, b: &Self) -> Sum<Self> {
        Self::accumulate(sum, a, *b)
    }

    /// The same for the first product of a sum, which has no `low` yet.
    #[inline(always)]
    fn accumulate_first(high: Self, a: Self, b: &Self) -> Sum<Self> {
        Self::accumulate(Sum { low: Self::zero(), high }, a, *b)
    }

    /// Accumulates `a * b[i]` into each `sums[i]`.
    #[inline(always)]
    fn accumulate_row(sums: &mut [Sum<Self>], a: Self, b: &[Self]) {
        for (sum, &b) in sums.iter_mut().zip(b) {
            *sum = Self::accumulate(*sum, a, b);
        }
    }

    /// Accumulates `(a[0] + b[i][1]) * (a[1] + b[i][0])` into each `sums[i]`.
    #[inline(always)]
    fn accumulate_crossed_rows(sums: &mut [Sum<Self>], a: [Self; 2], b: &[[Self; 2]]) {
        for (sum, b) in sums.iter_mut().zip(b) {
            *sum = Self::accumulate(*sum, a[0].add(b[1]), a[1].add(b[0]));
        }
    }
}

/// Lanes as wrapping unsigned integers, with a multiplier that reads the low 52 bits of each factor.
pub(super) trait Integers: Numbers {
    fn and(self, other: Self) -> Self;
    fn shift_right_52(self) -> Self;
    fn shift_left(self, bits: usize) -> Self;
    /// Keeps the sign of a two's complement lane.
    fn shift_right_signed(self, bits: usize) -> Self;
    /// Adds bits 0 to 51 of the product, as `vpmadd52luq` does.
    fn add_low_product(self, a: Self, b: Self) -> Self;
    /// Adds bits 52 to 103 of the product, as `vpmadd52huq` does.
    fn add_high_product(self, a: Self, b: Self) -> Self;
}

/// Defines methods that are one intrinsic each, on a type that wraps a register.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($argument: $type),*) -> Self {
            // SAFETY: the intrinsic touches no memory. The type is private to its module, which hands it
            // out only inside a kernel, after detecting the instructions.
            Self(unsafe { $body })
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use intrinsics;
