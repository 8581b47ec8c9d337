//! Montgomery multiplication, with a modulus of its own in each lane.
//!
//! With base `B` and `N` digits, `R = B^N`. Each form has its own way to divide by that: `folding` for doubles,
//! and `sliding` for integers.
//!
//! # Bounds
//! Results are not fully reduced. The last pass of folding adds at most a quarter of `m` for each of its 21 digits,
//! and earlier passes next to nothing. Textbook steps add `m`, whether one or all. `R` is at least `1024 m`, so
//! factors of magnitude below `24 m` add less than `m`. A result is thus below `24 m` again, and without folding
//! below `2 m`.

use super::form::{Columns, Form, Number, Reduction, idle};
use super::vector::{InstructionSet, MAX_LANES, PerLane};
use super::words::{self, Half};

pub(super) struct Moduli<'a, F: Form, const N: usize> {
    words: PerLane<&'a [u64]>,
    reduction: F::Reduction<N>,
    columns: Columns<F::Vector>,
}

impl<'a, F: Form, const N: usize> Moduli<'a, F, N> {
    /// Takes odd moduli whose top bits are set.
    pub(super) fn new(words: PerLane<&'a [u64]>) -> Self {
        let inverses = words.map(|modulus| [words::negated_inverse(modulus[0])]);
        let negated_inverse = load::<F, 1>(inverses.each_ref().map(|inverse| &inverse[..]))[0];
        let reduction = Reduction::new(load::<F, N>(words), negated_inverse);
        Self { words, reduction, columns: [F::Vector::zero(); _] }
    }

    /// Sets `a` to `a * b / R`.
    pub(super) fn multiply(&mut self, a: &mut Number<F, N>, b: &Number<F, N>) {
        self.multiply_unsettled(a, b, idle);
        self.settle(a);
    }

    /// Sets `a` to `a * a / R`.
    pub(super) fn square(&mut self, a: &mut Number<F, N>) {
        self.square_unsettled(a);
        self.settle(a);
    }

    /// See [`Reduction::multiply`].
    #[inline(always)]
    pub(super) fn multiply_unsettled(
        &mut self,
        a: &mut Number<F, N>,
        b: &Number<F, N>,
        meanwhile: impl FnMut(usize),
    ) {
        self.reduction.multiply(a, b, &mut self.columns, meanwhile);
    }

    #[inline(always)]
    pub(super) fn square_unsettled(&mut self, a: &mut Number<F, N>) {
        self.reduction.square(a, &mut self.columns);
    }

    pub(super) fn settle(&self, a: &mut Number<F, N>) {
        self.reduction.settle(a);
    }

    /// Sets `a` to `a / R`.
    pub(super) fn divide_by_r(&mut self, a: &mut Number<F, N>) {
        self.columns[..N].copy_from_slice(a);
        self.columns[N..2 * N].fill(F::Vector::zero());
        self.reduce(a);
    }

    /// `wide / R`, for numbers up to twice as long as the moduli.
    pub(super) fn load_over_r(&mut self, wide: PerLane<&[u64]>) -> Number<F, N> {
        load_into::<F>(&mut self.columns[..2 * N], wide);
        let mut result = [F::Vector::zero(); N];
        self.reduce(&mut result);
        result
    }

    /// Each lane's least non-negative residue.
    pub(super) fn residues(&self, number: &Number<F, N>) -> PerLane<Half> {
        let mut residues = [[0; _]; MAX_LANES];
        for (lane, residue) in residues.iter_mut().enumerate().take(F::Vector::LANES) {
            let digits = number.iter().map(|digit| F::decode(digit.to_lanes()[lane]));
            words::pack(&mut residue[..=N * F::DIGIT_BITS / 64], digits, F::DIGIT_BITS);
            if F::IS_NEARLY_REDUCED {
                words::reduce_once(residue, self.words[lane]);
            } else {
                words::reduce_fully(residue, self.words[lane]);
            }
        }
        residues
    }

    /// Divides the `2 * N` columns by `R`.
    fn reduce(&mut self, result: &mut Number<F, N>) {
        self.reduction.reduce(result, &mut self.columns, idle);
    }
}

/// The digits of each lane's number, modulo `B^N`.
pub(super) fn load<F: Form, const N: usize>(numbers: PerLane<&[u64]>) -> Number<F, N> {
    let mut digits = [F::Vector::zero(); N];
    load_into::<F>(&mut digits, numbers);
    digits
}

fn load_into<F: Form>(digits: &mut [F::Vector], numbers: PerLane<&[u64]>) {
    F::Vector::enter(
        #[inline(always)]
        || {
            for (index, digit) in digits.iter_mut().enumerate() {
                let mut lanes = [0; MAX_LANES];
                for (lane, number) in lanes.iter_mut().zip(numbers).take(F::Vector::LANES) {
                    *lane = F::encode(words::bits_at(number, index * F::DIGIT_BITS, F::DIGIT_BITS));
                }
                *digit = F::Vector::from_lanes(lanes);
            }
            F::carry_through(digits);
        },
    );
}
