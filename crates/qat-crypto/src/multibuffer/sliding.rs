//! Montgomery's reduction as in the textbook, for integers, with the columns that it is working on in registers.
//!
//! Each step adds a multiple of the modulus to a *window* of columns, which then slides up by one. A step waits three
//! multiplications for the one before, and has 30 or 40 to do meanwhile. A modulus longer than the window is taken in two
//! halves: the lower one finds the quotient digits, and the upper one follows with a window's worth of them.
//!
//! A modulus that fits the window is multiplied in it too, a row before each step. Each row needs just one more digit of
//! `a`, so the last result is carried as the rows go by, and nothing waits for that.

use std::hint::black_box;

use super::form::{Columns, Form, Reduction, idle};
use super::vector::Integers;

/// With a digit and a factor, so many columns leave the compiler a few of the 32 registers.
const WIDEST: usize = 20;

pub(super) struct Sliding<V, const N: usize> {
    modulus: [V; N],
    /// `-1 / m mod B`.
    negated_inverse: V,
}

impl<V: Integers, F: Form<Vector = V>, const N: usize> Reduction<F, N> for Sliding<V, N> {
    fn new(modulus: [V; N], negated_inverse: V) -> Self {
        Self { modulus, negated_inverse }
    }

    fn reduce(&self, result: &mut [V; N], columns: &mut [V], meanwhile: impl FnMut(usize)) {
        if const { N == 30 } {
            self.reduce_by::<F, 15>(result, columns, meanwhile);
        } else {
            self.reduce_by::<F, WIDEST>(result, columns, meanwhile);
        }
    }

    #[inline(always)]
    fn multiply(&self, a: &mut [V; N], b: &[V; N], columns: &mut Columns<V>, meanwhile: impl FnMut(usize)) {
        if const { N == WIDEST } {
            return self.multiply_in_window::<F>(a, b, meanwhile);
        }
        F::multiply(columns, a, b);
        Reduction::<F, N>::reduce(self, a, columns, meanwhile);
    }

    #[inline(always)]
    fn square(&self, a: &mut [V; N], columns: &mut Columns<V>) {
        if const { N == WIDEST } {
            return self.square_in_window::<F>(a);
        }
        F::square(columns, a);
        Reduction::<F, N>::reduce(self, a, columns, idle);
    }

    fn settle(&self, a: &mut [V; N]) {
        if const { N == WIDEST } {
            V::enter(
                #[inline(always)]
                || F::carry_through(a),
            );
        }
    }
}

impl<V: Integers, const N: usize> Sliding<V, N> {
    #[inline(always)]
    fn multiply_in_window<F: Form<Vector = V>>(
        &self,
        a: &mut [V; N],
        b: &[V; N],
        mut meanwhile: impl FnMut(usize),
    ) {
        V::enter(
            #[inline(always)]
            || {
                let (mut window, mut carry) = ([V::zero(); N], V::zero());
                for (index, &column) in a.iter().enumerate() {
                    meanwhile(index);
                    let digit;
                    (digit, carry) = F::carry(column, carry);
                    let top = add_row(&mut window, digit, black_box(b), V::zero());
                    self.divide_by_base(&mut window, &self.modulus, top);
                }
                *a = window;
            },
        );
    }

    /// Row `i` is digit `i` times itself and twice the digits below it, so it needs no digit that is still to be carried.
    #[inline(always)]
    fn square_in_window<F: Form<Vector = V>>(&self, a: &mut [V; N]) {
        V::enter(
            #[inline(always)]
            || {
                let (mut window, mut carry, mut doubling_carry) = ([V::zero(); N], V::zero(), V::zero());
                macro_rules! rows {
                    ($($row:literal)*) => {$(
                        let digit;
                        (digit, carry) = F::carry(a[$row], carry);
                        // The digits below have been replaced by those of their double, all but its top bit.
                        window[$row] = window[$row].add(digit.and(V::zero().sub(doubling_carry)));
                        let doubled = black_box(&*a);
                        let above = window[$row];
                        window[$row] = add_row(&mut window[..$row], digit, &doubled[..$row], above);
                        window[$row] = window[$row].add_low_product(digit, digit);
                        let mut top = V::zero();
                        let above = window.get_mut($row + 1).unwrap_or(&mut top);
                        *above = above.add_high_product(digit, digit);
                        a[$row] = digit.add(digit).add(doubling_carry);
                        doubling_carry = a[$row].shift_right_52();
                        self.divide_by_base(&mut window, &self.modulus, top);
                    )*};
                }
                rows!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
                // The number fits, so nothing is carried out of it.
                let _ = (carry, doubling_carry);
                *a = window;
            },
        );
    }

    /// One step: clears the lowest column with a multiple of `modulus`, and slides. Gives the quotient digit.
    #[inline(always)]
    fn divide_by_base<const W: usize>(&self, window: &mut [V; W], modulus: &[V; W], next: V) -> V {
        let quotient = V::zero().add_low_product(window[0], self.negated_inverse);
        // The multiple makes the lowest column up to the next multiple of the base.
        window[1] = window[1].add(window[0].add(V::splat((1 << 52) - 1)).shift_right_52());
        slide(window, quotient, modulus, next);
        quotient
    }

    #[inline(always)]
    fn reduce_by<F: Form<Vector = V>, const W: usize>(
        &self,
        result: &mut [V; N],
        columns: &mut [V],
        mut meanwhile: impl FnMut(usize),
    ) {
        V::enter(
            #[inline(always)]
            || {
                let (columns, parts) = (&mut columns[..2 * N], self.modulus.as_chunks::<W>().0);
                let mut quotients = [V::zero(); W];
                let mut window = first_window::<V, W>(columns);
                for start in (0..N / W).map(|part| part * W) {
                    let columns = &mut columns[start..];
                    for (step, quotient) in quotients.iter_mut().enumerate() {
                        meanwhile(start + step);
                        *quotient = self.divide_by_base(&mut window, &parts[0], columns[W + step]);
                    }
                    if let Some(upper) = parts.get(1) {
                        for (step, &quotient) in quotients.iter().enumerate() {
                            columns[W + step] = window[0].add_low_product(quotient, upper[0]);
                            slide(&mut window, quotient, upper, columns[2 * W + step]);
                        }
                        columns[2 * W..3 * W].copy_from_slice(&window);
                        window = first_window(&columns[W..]);
                    }
                }
                let mut carry = V::zero();
                for (digit, &column) in result.iter_mut().zip(&window) {
                    (*digit, carry) = F::carry(column, carry);
                }
                for (digit, &column) in result[W..].iter_mut().zip(&columns[N + W..]) {
                    (*digit, carry) = F::carry(column, carry);
                }
            },
        );
    }
}

#[inline(always)]
fn first_window<V: Integers, const W: usize>(columns: &[V]) -> [V; W] {
    columns.as_chunks().0[0]
}

/// Drops the lowest column, takes in `next` at the top, and adds the rest of `digit * factor`.
#[inline(always)]
fn slide<V: Integers, const W: usize>(window: &mut [V; W], digit: V, factor: &[V; W], next: V) {
    // Otherwise the compiler copies the factor to the stack, once it has run out of registers for it.
    let factor = black_box(factor);
    for index in 0..W - 1 {
        window[index] = window[index + 1]
            .add_high_product(digit, factor[index])
            .add_low_product(digit, factor[index + 1]);
    }
    window[W - 1] = next.add_high_product(digit, factor[W - 1]);
}

/// Adds `digit * factor` to as many columns, and gives the column `above` them with its part added.
#[inline(always)]
fn add_row<V: Integers>(columns: &mut [V], digit: V, factor: &[V], mut above: V) -> V {
    for (index, &other) in factor.iter().enumerate() {
        columns[index] = columns[index].add_low_product(digit, other);
        let next = columns.get_mut(index + 1).unwrap_or(&mut above);
        *next = next.add_high_product(digit, other);
    }
    above
}
