//! Montgomery's reduction for doubles.
//!
//! The textbook finds each quotient digit from the one before, and in doubles waiting for them takes as long as the
//! multiplying. So all digits but one are removed by *folding*, which needs no quotients. One textbook step then takes
//! the last and brings the size down.
//!
//! With base `B`, a digit `k` places below some column is worth itself times `B^-k mod m` at that column.
//! With those powers in a table, a pass over many digits is a vector times a matrix, in which nothing waits
//! for anything else. Digits go in pairs, which are multiplied faster.

use super::form::{Number, Paired, Reduction};
use super::product;
use super::secrecy::WipedVec;
use super::vector::{InstructionSet, Sum};

pub(super) struct Folded<F: Paired, const N: usize> {
    folding: Folding<F, N>,
    step: TextbookStep<F, N>,
}

impl<F: Paired, const N: usize> Reduction<F, N> for Folded<F, N> {
    fn new(modulus: Number<F, N>, negated_inverse: F::Vector) -> Self {
        let step = TextbookStep { modulus, negated_inverse };
        let (mut power, mut columns) = ([F::Vector::zero(); N], WipedVec::filled(F::Vector::zero(), N + 1));
        power[0] = F::Vector::splat(F::encode(1));
        let folding = Folding::new(|| {
            columns[..N].copy_from_slice(&power);
            F::Vector::enter(
                #[inline(always)]
                || step.divide_by_base(&mut power, &columns[..=N]),
            );
            power
        });
        Self { folding, step }
    }

    #[inline(always)]
    fn reduce(&self, result: &mut Number<F, N>, columns: &mut [F::Vector], mut meanwhile: impl FnMut(usize)) {
        F::Vector::enter(
            #[inline(always)]
            || {
                for index in 0..N {
                    meanwhile(index);
                }
            },
        );
        self.divide(result, columns);
    }
}

impl<F: Paired, const N: usize> Folded<F, N> {
    /// Apart from `reduce`, so that there is one copy of it in the cache of decoded instructions.
    #[inline(always)]
    fn divide(&self, result: &mut Number<F, N>, columns: &mut [F::Vector]) {
        F::Vector::enter(
            #[inline(always)]
            || {
                self.folding.fold(&mut columns[..2 * N]);
                self.step.divide_by_base(result, &columns[N - 1..2 * N]);
            },
        );
    }
}

struct TextbookStep<F: Paired, const N: usize> {
    modulus: Number<F, N>,
    /// `-1 / m mod B`.
    negated_inverse: F::Vector,
}

impl<F: Paired, const N: usize> TextbookStep<F, N> {
    /// Adds the multiple of `m` that clears the first of `N + 1` columns, and gives the rest as digits.
    #[inline(always)]
    fn divide_by_base(&self, result: &mut Number<F, N>, columns: &[F::Vector]) {
        let (lowest, _) = F::carry(columns[0], F::empty());
        let quotient = F::add_product(F::start_sum(F::empty()), lowest, self.negated_inverse).low;

        let mut sum = F::add_product(F::start_sum(columns[0]), quotient, self.modulus[0]);
        let (_, mut carry) = F::carry(sum.low, F::empty());
        for index in 1..N {
            let column = F::add(columns[index], F::high_part(sum));
            sum = F::add_product(F::start_sum(column), quotient, self.modulus[index]);
            (result[index - 1], carry) = F::carry(sum.low, carry);
        }
        (result[N - 1], _) = F::carry(F::add(columns[N], F::high_part(sum)), carry);
    }
}

/// Clears the low columns of a product without changing its value modulo `m`.
struct Folding<F: Paired, const N: usize> {
    /// The powers for the digits of a pass, lowest digits first, with each pair's side by side.
    paired: WipedVec<[[F::Vector; 2]; N]>,
    /// The powers for the few digits below those, which only the first pass has.
    spare: WipedVec<Number<F, N>>,
    /// Cancels the excess of the table's pairs. `correction_top` is the column above it.
    correction: Number<F, N>,
    correction_top: F::Vector,
}

impl<F: Paired, const N: usize> Folding<F, N> {
    const PAIRS: usize = F::PAIRS_IN_A_PASS[N * F::DIGIT_BITS / 512 - 2];
    const PASSES: usize = (N - 1) / (2 * Self::PAIRS);
    const SPARE: usize = (N - 1) % (2 * Self::PAIRS);

    /// `next_power` yields `B^-1 mod m`, then `B^-2 mod m`, and so on.
    fn new(mut next_power: impl FnMut() -> Number<F, N>) -> Self {
        let zero = F::Vector::zero();
        let mut paired = WipedVec::filled([[zero; 2]; N], Self::PAIRS);
        for row in (0..2 * Self::PAIRS).rev() {
            for (pair, digit) in paired[row / 2].iter_mut().zip(&next_power()) {
                pair[row % 2] = *digit;
            }
        }
        let mut spare = WipedVec::filled([zero; N], Self::SPARE);
        spare.iter_mut().rev().for_each(|power| *power = next_power());

        let mut correction = [zero; N];
        let correction_top = F::Vector::enter(
            #[inline(always)]
            || {
                let mut pending = F::empty();
                for (index, column) in correction.iter_mut().enumerate() {
                    let mut sum = F::start_sum(pending);
                    for powers in paired.iter() {
                        sum = F::remove_excess(sum, powers[index]);
                    }
                    (*column, pending) = (sum.low, F::high_part(sum));
                }
                F::add(pending, F::carry_through(&mut correction))
            },
        );
        Self { paired, spare, correction, correction_top }
    }

    /// Moves the value of the first `N - 1` of `2 * N` columns into the rest.
    #[inline(always)]
    fn fold(&self, columns: &mut [F::Vector]) {
        for pass in 0..Self::PASSES {
            let start = Self::SPARE + pass * 2 * Self::PAIRS;
            let (below, above) = columns.split_at_mut(start + 2 * Self::PAIRS);
            let mut pending = if pass == 0 {
                F::carry_through(&mut below[..Self::SPARE + 2 * Self::PAIRS])
            } else {
                F::carry_through(&mut below[start..])
            };
            let (spare, paired) = below.split_at(start);
            let spare = if pass == 0 { &spare[..Self::SPARE] } else { &[] };
            let pairs = &paired.as_chunks().0[..Self::PAIRS];

            // The excess of the digits' pairs is the same in every column.
            let mut first = F::start_sum(F::empty());
            for &pair in pairs {
                first = F::remove_excess(first, pair);
            }
            // Blocks of four columns, and then of three to make up `N`.
            let wide = N - 3 * (N.next_multiple_of(4) - N);
            for offset in (0..wide / 4).map(|block| 4 * block) {
                pending = self.fold_block(&mut [first; 4], above, offset, spare, pairs, pending);
            }
            for offset in (0..(N - wide) / 3).map(|block| wide + 3 * block) {
                pending = self.fold_block(&mut [first; 3], above, offset, spare, pairs, pending);
            }
            above[N] = F::add(above[N], F::add(pending, self.correction_top));
        }
    }

    /// Adds a pass's digits times the table to the columns from `offset` on, one for each sum.
    #[inline(always)]
    fn fold_block<const WIDTH: usize>(
        &self,
        sums: &mut [Sum<F::Vector>; WIDTH],
        columns: &mut [F::Vector],
        offset: usize,
        spare: &[F::Vector],
        pairs: &[[F::Vector; 2]],
        pending: F::Vector,
    ) -> F::Vector {
        let block = offset..offset + WIDTH;
        let columns = &mut columns[block.clone()];
        for ((sum, &column), &correction) in
            sums.iter_mut().zip(&*columns).zip(&self.correction[block.clone()])
        {
            sum.low = F::add(sum.low, F::add(column, correction));
        }
        for (&digit, power) in spare.iter().zip(&self.spare[..Self::SPARE]) {
            F::add_row(sums, digit, &power[block.clone()]);
        }
        for (&pair, powers) in pairs.iter().zip(&self.paired[..Self::PAIRS]) {
            F::add_two_rows(sums, pair, &powers[block.clone()]);
        }
        product::finish::<F>(columns, sums, pending)
    }
}
