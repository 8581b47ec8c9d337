//! How a lane holds one digit of a big number, and how products of digits add up.
//!
//! A number is a sum of *columns*, each worth `2^DIGIT_BITS` times the one before. A *digit* is a column
//! that is small enough to be a factor.

mod fma;
mod ifma;
mod karatsuba;

pub(super) use fma::Fma;
pub(super) use ifma::Ifma;

use super::vector::{InstructionSet, Sum};

/// A number in each lane, least significant digit first.
pub(super) type Number<F, const N: usize> = [<F as Form>::Vector; N];

/// Of any number, in any form.
const MOST_DIGITS: usize = 44;

/// Room for the longest product and its temporaries.
pub(super) type Columns<V> = [V; 3 * MOST_DIGITS];

/// Work that needs its digit count as a constant.
pub(super) trait Task<F> {
    fn run<const N: usize>(self);
}

pub(super) trait Form: Sized {
    type Vector: InstructionSet;
    type Reduction<const N: usize>: Reduction<Self, N>;

    const DIGIT_BITS: usize;
    /// Whether a result is under twice the modulus and never negative. If not, its magnitude is under 24 times.
    const IS_NEARLY_REDUCED: bool;

    /// Runs the task with the digit count for the primes of a key of so many bits.
    fn with_digits(key_bits: u32, task: impl Task<Self>);

    /// Writes the `2 * N` columns of `a * b`.
    fn multiply<const N: usize>(
        columns: &mut Columns<Self::Vector>,
        a: &[Self::Vector; N],
        b: &[Self::Vector; N],
    );
    fn square<const N: usize>(columns: &mut Columns<Self::Vector>, a: &[Self::Vector; N]);

    /// The lane bits of a column that is less than `2^DIGIT_BITS`.
    fn encode(column: u64) -> u64;
    /// The value of a digit, from its lane bits.
    fn decode(bits: u64) -> i64;

    /// A zero that costs nothing to add.
    fn empty() -> Self::Vector;
    fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Splits `column + carry` into a digit and the carry for the next column. With no carry coming in,
    /// a multiple of the base gives the digit zero.
    fn carry(column: Self::Vector, carry: Self::Vector) -> (Self::Vector, Self::Vector);

    /// Turns columns into digits, and returns the carry out of the last.
    #[inline(always)]
    fn carry_through(columns: &mut [Self::Vector]) -> Self::Vector {
        let mut carry = Self::empty();
        for column in columns {
            (*column, carry) = Self::carry(*column, carry);
        }
        carry
    }

    fn start_sum(column: Self::Vector) -> Sum<Self::Vector>;
    /// Adds the product of two digits. The `low` of a lone product is a digit.
    fn add_product(sum: Sum<Self::Vector>, a: Self::Vector, b: Self::Vector) -> Sum<Self::Vector>;
    /// Adds `a * b[i]` to each `sums[i]`.
    fn add_row(sums: &mut [Sum<Self::Vector>], a: Self::Vector, b: &[Self::Vector]);
    fn double(sum: Sum<Self::Vector>) -> Sum<Self::Vector>;
    /// What the sum adds to the next column.
    fn high_part(sum: Sum<Self::Vector>) -> Self::Vector;
}

/// A form whose multiplications are dear enough to be worth taking in pairs, as folding does.
pub(super) trait Paired: Form {
    /// Pairs of digits that a pass of folding takes, for each key size from the smallest. More would push its
    /// table out of the first-level cache.
    const PAIRS_IN_A_PASS: [usize; 3];

    /// Adds `a[0] * b[i][0] + a[1] * b[i][1]` to each `sums[i]`, and perhaps an excess for either pair.
    fn add_two_rows(sums: &mut [Sum<Self::Vector>], a: [Self::Vector; 2], b: &[[Self::Vector; 2]]);
    fn remove_excess(sum: Sum<Self::Vector>, pair: [Self::Vector; 2]) -> Sum<Self::Vector>;
}

/// Divides by `R = B^N`, modulo a number that is odd and has its top bit set.
pub(super) trait Reduction<F: Form, const N: usize> {
    /// The second argument is `-1 / m mod B`.
    fn new(modulus: Number<F, N>, negated_inverse: F::Vector) -> Self;
    /// Takes `2 * N` columns, and spoils them. It calls `meanwhile` with each index below `N`: for work that needs no
    /// multiplier, and so can hide among the multiplications. That closure must be `#[inline(always)]`.
    fn reduce(&self, result: &mut Number<F, N>, columns: &mut [F::Vector], meanwhile: impl FnMut(usize));

    /// Sets `a` to `a * b / R`. Until it is settled, the result will do only as the `a` of this or of the next method.
    #[inline(always)]
    fn multiply(
        &self,
        a: &mut Number<F, N>,
        b: &Number<F, N>,
        columns: &mut Columns<F::Vector>,
        meanwhile: impl FnMut(usize),
    ) {
        F::multiply(columns, a, b);
        self.reduce(a, columns, meanwhile);
    }

    #[inline(always)]
    fn square(&self, a: &mut Number<F, N>, columns: &mut Columns<F::Vector>) {
        F::square(columns, a);
        self.reduce(a, columns, idle);
    }

    /// Does any carrying that those two have left.
    #[inline(always)]
    fn settle(&self, _a: &mut Number<F, N>) {}
}

/// A `meanwhile` with nothing to do.
#[inline(always)]
pub(super) fn idle(_index: usize) {}
