//! Scalars as odd signed digits, and the tables of a generator's multiples that those digits look up.

use std::hint::black_box;
use std::sync::OnceLock;

use super::field::{Factor, FactorOf, Field};
use super::inverse::invert_all;
use super::residue::{Residue, Words};
use super::{Curve, Projective};
use crate::multibuffer::vector::{InstructionSet, MAX_LANES, PerLane};

/// An odd scalar for each lane, in windows of `BITS` bits.
///
/// Every digit is odd, from `1 - 2^BITS` to `2^BITS - 1`, and the top one is positive. So no window adds the point
/// at infinity, and a table needs only the positive multiples. With `w` the windows of `(k - 1) / 2`, and one more
/// bit set at their very top, the digits are `2 w + 1 - 2^BITS`.
pub(super) struct OddDigits<const BITS: usize>([PerLane<u64>; 7]);

impl<const BITS: usize> OddDigits<BITS> {
    /// The positive digits.
    pub(super) const ENTRIES: usize = 1 << (BITS - 1);

    /// Takes scalars below `2^(BITS * windows)`.
    #[inline(always)]
    pub(super) fn new(scalars: &[Words], windows: usize) -> Self {
        let mut words = [[0; MAX_LANES]; _];
        for (lane, scalar) in scalars.iter().enumerate() {
            for (word, &bits) in words.iter_mut().zip(scalar) {
                word[lane] = bits;
            }
        }
        for word in &mut words[BITS * windows / 64] {
            *word |= 1 << (BITS * windows % 64);
        }
        Self(words)
    }

    /// Each lane's place among the positive digits, and a mask of the lanes whose digit is negative.
    #[inline(always)]
    pub(super) fn at<V: InstructionSet>(&self, window: usize) -> (PerLane<u64>, V) {
        let position = BITS * window + 1;
        let (low, high) = (&self.0[position / 64], &self.0[(position + BITS - 1) / 64]);
        let (mut places, mut negative) = ([0; MAX_LANES], [0; MAX_LANES]);
        for lane in 0..V::LANES {
            let bits = low[lane] >> (position % 64) | high[lane] << 1 << (63 - position % 64);
            negative[lane] = (bits >> (BITS - 1) & 1).wrapping_sub(1);
            places[lane] = (bits ^ negative[lane]) & (Self::ENTRIES as u64 - 1);
        }
        // A compiler that knew these for masks could turn them into branches or masked loads.
        black_box((places, V::from_lanes(negative)))
    }
}

/// One digit of one coordinate, for sixteen entries.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u64; 16]);

/// The odd multiples of `2^(BITS * window)` times the generator, for each window. It holds no secret.
pub(super) struct Table(Vec<Line>);

/// A curve's table in integers, and in doubles. Each is built on first use, and shared by all threads.
pub(super) type Tables = [OnceLock<Table>; 2];

impl Table {
    /// `entry` gives the coordinates to keep for an affine point.
    pub(super) fn build<C: Curve, F: Field<Prime = C::Prime>, const BITS: usize, const COORDINATES: usize>(
        generator: Projective<C::Prime>,
        windows: usize,
        entry: impl Fn([Residue<C::Prime>; 2]) -> [Residue<C::Prime>; COORDINATES],
    ) -> Self {
        let entries = OddDigits::<BITS>::ENTRIES;
        let (mut lines, mut base) =
            (Vec::with_capacity(windows * entries / 16 * COORDINATES * F::DIGITS), generator);
        for _ in 0..windows {
            let twice = C::add(&base, &base);
            let points: Vec<_> =
                std::iter::successors(Some(base), |last| Some(C::add(last, &twice))).take(entries).collect();
            base = C::add(&points[entries - 1], &base);

            let mut inverses: Vec<_> = points.iter().map(|[_, _, z]| *z).collect();
            invert_all(&mut inverses, &mut vec![Residue::ZERO; entries]);
            let affine = points.iter().zip(inverses).map(|(&[x, y, _], inverse)| [x * inverse, y * inverse]);
            let digits: Vec<_> = affine.map(|point| entry(point).map(F::digits)).collect();
            for (coordinate, digit) in
                (0..COORDINATES).flat_map(|at| (0..F::DIGITS).map(move |digit| (at, digit)))
            {
                let line =
                    |entries: &[[[u64; _]; _]; 16]| Line(entries.map(|entry| entry[coordinate][digit]));
                lines.extend(digits.as_chunks().0.iter().map(line));
            }
        }
        Self(lines)
    }

    /// Gives each lane the entry at its place. Every entry of the window is read.
    #[inline(always)]
    pub(super) fn look_up<F: Field, const BITS: usize, const COORDINATES: usize>(
        &self,
        window: usize,
        places: PerLane<u64>,
    ) -> [FactorOf<F>; COORDINATES] {
        let choices = F::Vector::CHOICES;
        let (width, groups) = (OddDigits::<BITS>::ENTRIES / 16, OddDigits::<BITS>::ENTRIES / choices);
        let (mut own_groups, mut masks) = (places, [F::Vector::zero(); 16]);
        for group in &mut own_groups {
            *group /= choices as u64;
        }
        for (group, mask) in (0..).zip(&mut masks[..groups]) {
            *mask = F::Vector::from_lanes(own_groups).equal(F::Vector::splat(group));
        }
        let (masks, places) = (black_box(&masks[..groups]), F::Vector::from_lanes(places));
        let masks = &masks[..groups];

        let length = COORDINATES * F::DIGITS * width;
        let lines = &self.0[window * length..][..length];
        let mut entry = [Factor(F::zero()); COORDINATES];
        for (coordinate, Factor(element)) in entry.iter_mut().enumerate() {
            for (index, digit) in element.as_mut().iter_mut().enumerate() {
                let lines = &lines[(coordinate * F::DIGITS + index) * width..][..width];
                for (group, &mask) in masks.iter().enumerate() {
                    let chosen =
                        F::Vector::choose(&lines[group * choices / 16].0[group * choices % 16..], places);
                    *digit = if group == 0 { chosen } else { digit.blend(chosen, mask) };
                }
            }
        }
        entry
    }
}
