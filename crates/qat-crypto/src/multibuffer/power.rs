//! Exponentiation of numbers in Montgomery form, with an exponent of its own in each lane.

use std::array::from_fn;
use std::hint::black_box;
use std::mem;

use super::form::{Form, Number, idle};
use super::montgomery::Moduli;
use super::secrecy::WipedVec;
use super::vector::{InstructionSet, PerLane};
use super::words;

/// Exponent bits for each multiplication. A wider window costs more in reading its table than it saves.
const WINDOW: usize = 4;

/// Raises `base` to secret exponents of one length. Only that length steers branches and addresses.
pub(super) fn secret<F: Form, const N: usize>(
    moduli: &mut Moduli<'_, F, N>,
    one: &Number<F, N>,
    base: &Number<F, N>,
    exponents: PerLane<&[u64]>,
) -> Number<F, N> {
    let mut table = WipedVec::filled(*one, 1 << WINDOW);
    table[1] = *base;
    for index in (2..table.len()).step_by(2) {
        table[index] = table[index / 2];
        moduli.square(&mut table[index]);
        table[index + 1] = table[index];
        moduli.multiply(&mut table[index + 1], base);
    }

    let table = &table.as_chunks::<{ 1 << WINDOW }>().0[0];
    let masks_at = |index: usize| {
        masks_of::<WINDOW>(exponents.map(|exponent| words::bits_at(exponent, index * WINDOW, WINDOW)))
    };
    let top = (exponents[0].len() * 64 - 1) / WINDOW;
    let [mut result, mut factor, mut next] = [*one; 3];
    select::<F, N, _, _>(&mut result, table, &masks_at(top));
    select::<F, N, _, _>(&mut factor, table, &masks_at(top - 1));
    let (mut factor, mut next) = (&mut factor, &mut next);
    for index in (0..top).rev() {
        // The next factor is looked up during this multiplication. The last one is not used.
        let masks = masks_at(index.saturating_sub(1));
        for _ in 0..WINDOW {
            moduli.square_unsettled(&mut result);
        }
        moduli.multiply_unsettled(
            &mut result,
            factor,
            #[inline(always)]
            |digit| next[digit] = select_digit::<F, N, _, _>(table, &masks, digit),
        );
        mem::swap(&mut factor, &mut next);
    }
    moduli.settle(&mut result);
    result
}

/// Raises `base` to public exponents, which steer branches. The base does not.
pub(super) fn public<F: Form, const N: usize>(
    moduli: &mut Moduli<'_, F, N>,
    one: &Number<F, N>,
    base: &Number<F, N>,
    exponents: PerLane<u64>,
) -> Number<F, N> {
    let in_any_lane = exponents.iter().fold(1, |bits, exponent| bits | exponent);
    let bit_at = |index: u32| exponents.map(|exponent| exponent >> index & 1);
    let table = [*one, *base];
    let top = in_any_lane.ilog2();
    let (mut result, mut factor) = (*one, *one);
    select::<F, N, 2, 1>(&mut result, &table, &masks_of::<1>(bit_at(top)));
    for index in (0..top).rev() {
        moduli.square_unsettled(&mut result);
        if bit_at(index).contains(&1) {
            select::<F, N, 2, 1>(&mut factor, &table, &masks_of::<1>(bit_at(index)));
            moduli.multiply_unsettled(&mut result, &factor, idle);
        }
    }
    moduli.settle(&mut result);
    result
}

/// For each bit of a row's number, all ones in the lanes that have it set.
fn masks_of<const BITS: usize>(rows: PerLane<u64>) -> [PerLane<u64>; BITS] {
    from_fn(|bit| rows.map(|row| (row >> bit & 1).wrapping_neg()))
}

/// Gives each lane the table row that it names.
fn select<F: Form, const N: usize, const ROWS: usize, const BITS: usize>(
    chosen: &mut Number<F, N>,
    table: &[Number<F, N>; ROWS],
    masks: &[PerLane<u64>; BITS],
) {
    F::Vector::enter(
        #[inline(always)]
        || {
            for (index, digit) in chosen.iter_mut().enumerate() {
                *digit = select_digit::<F, N, ROWS, BITS>(table, masks, index);
            }
        },
    );
}

/// Reads the digit of every row, and halves the candidates with each mask.
#[inline(always)]
fn select_digit<F: Form, const N: usize, const ROWS: usize, const BITS: usize>(
    table: &[Number<F, N>; ROWS],
    masks: &[PerLane<u64>; BITS],
    index: usize,
) -> F::Vector {
    // A compiler that knew these for masks could turn them into branches or masked loads.
    let (table, masks) = (&table[..], &black_box(masks)[..]);
    // Written out, since a loop would keep the candidates in memory.
    macro_rules! among {
        ($first:expr;) => { table[$first][index] };
        ($first:expr; $bit:literal $($lower:literal)*) => {
            among!($first; $($lower)*).blend(among!($first + (1 << $bit); $($lower)*), F::Vector::from_lanes(masks[$bit]))
        };
    }
    const { assert!(matches!((ROWS, BITS), (2, 1) | (16, 4))) };
    if BITS == 1 { among!(0; 0) } else { among!(0; 3 2 1 0) }
}
