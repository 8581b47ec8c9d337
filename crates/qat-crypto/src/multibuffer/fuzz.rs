//! The fuzz target for the kernels: each native one against OpenSSL or AWS-LC.

use std::array::from_fn;

use openssl::bn::BigNum;

use super::form::{Form, Task};
use super::montgomery::{Moduli, load};
use super::sample_keys::{self, SIZES, TestKey, number, power_of_two, words_of};
use super::vector::{InstructionSet, PerLane};
use super::words::Half;
use super::{Job, Kernel};

/// One more than the widest batch, so that every fill occurs and so does a second batch.
const MAX_JOBS: usize = 5;
/// A first byte from here up asks for whole operations, which take a thousand times as long as a product.
const OPERATIONS: u8 = 0xf0;
/// A first byte from here up to that asks for a batch on a curve.
const CURVES: u8 = 0xc0;

/// Panics if a kernel disagrees with them.
pub fn check(mut input: &[u8]) {
    match byte(&mut input) {
        OPERATIONS.. => check_operations(input),
        CURVES.. => super::curve::fuzz::check(input),
        size => {
            let bits = SIZES[usize::from(size) % SIZES.len()];
            Kernel::available().iter().for_each(|kernel| (kernel.fuzz_products)(bits, input));
        }
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut seeds: Vec<_> =
        (0..8).map(|kind| vec![OPERATIONS, kind, kind, 1, 0xff, 0, kind ^ 1, 1, 7]).collect();
    for first in [0, 1, 2, OPERATIONS] {
        seeds.push([first].into_iter().chain((0..3000).map(|_| rng.u8(..))).collect());
        seeds.push([&[first][..], &[1, 0xff].repeat(24)].concat());
    }
    for group in 0..3 {
        let mut seed = vec![CURVES, group];
        for kind in 0..24u8 {
            // A scalar and a peer, each a kind and then a run of bytes.
            seed.extend([kind, 3, rng.u8(..), 0xff, 0][..if kind % 4 < 2 { 1 } else { 5 }].iter());
            seed.extend([kind.wrapping_mul(37), 2, rng.u8(..), rng.u8(..)]);
            seeds.push(seed.clone());
        }
    }
    seeds
}

fn check_operations(mut input: &[u8]) {
    let mut cases = Vec::new();
    while !input.is_empty() && cases.len() < MAX_JOBS {
        let choice = usize::from(byte(&mut input));
        let key = &sample_keys::of_size(SIZES[choice / 4 % SIZES.len()])[choice % 4];
        let operand = operand(key, &mut input);
        let block = key.block(&operand);
        let expected = (operand < *key.rsa.n()).then(|| key.openssl_result(&block));
        cases.push((key, block, expected));
    }
    for kernel in Kernel::available() {
        let mut copies = cases.clone();
        let mut jobs: Vec<_> =
            copies.iter_mut().map(|(key, block, _)| Job { key: &key.lanes, block, ok: false }).collect();
        kernel.run(&mut jobs);
        for (job, (_, block, expected)) in jobs.iter().zip(&cases) {
            assert_eq!(job.ok, expected.is_some(), "{}", kernel.name());
            assert_eq!(job.block, expected.as_ref().unwrap_or(block), "{}", kernel.name());
        }
    }
}

/// Often next to the modulus or to a multiple of a prime, and sometimes out of range.
fn operand(key: &TestKey, input: &mut &[u8]) -> BigNum {
    let (kind, bits) = (byte(input), key.lanes.bits());
    let (n, p, q) = (key.rsa.n(), key.rsa.p().unwrap(), key.rsa.q().unwrap());
    let offset = number(u32::from(kind >> 3 & 3));
    let operand = match kind % 8 {
        0 => n - &offset,
        1 => n + &offset,
        2 => offset,
        3 => &(p * &pattern(input, bits / 2)) + &offset,
        4 => &(q * &pattern(input, bits / 2)) + &offset,
        5 => pattern(input, bits),
        _ => &pattern(input, bits) % n,
    };
    &operand % &power_of_two(bits)
}

/// Blinding keeps a chosen operand from the multiplier, so that gets moduli and factors directly.
pub(super) fn check_products<F: Form>(key_bits: u32, input: &[u8]) {
    F::with_digits(key_bits, Products { bits: key_bits / 2, input });
}

struct Products<'a> {
    bits: u32,
    input: &'a [u8],
}

impl<F: Form> Task<F> for Products<'_> {
    fn run<const N: usize>(self) {
        let Self { bits, mut input } = self;
        let cases: PerLane<[BigNum; 3]> = from_fn(|_| {
            let [mut modulus, a, b] = from_fn(|_| pattern(&mut input, bits));
            modulus.set_bit(0).unwrap();
            modulus.set_bit(bits as i32 - 1).unwrap();
            [modulus, a, b]
        });
        let [moduli, a, b] = from_fn(|part| cases.each_ref().map(|case| words_of(&case[part])));
        let mut lanes = Moduli::<F, N>::new(from_fn(|lane| &moduli[lane][..bits as usize / 64]));
        let [mut product, factor] = [&a, &b].map(|words| load::<F, N>(from_fn(|lane| &words[lane][..])));
        let mut square = product;
        lanes.multiply(&mut product, &factor);
        lanes.square(&mut square);
        // Results are not fully reduced, and must still do as factors.
        let mut both = product;
        lanes.multiply(&mut both, &square);
        let results = [product, square, both].map(|result| lanes.residues(&result));
        for (lane, [modulus, a, b]) in cases.iter().enumerate().take(F::Vector::LANES) {
            let [product, square, both] = results.each_ref().map(|result| number_of(&result[lane]));
            for (result, expected) in [(&product, a * b), (&square, a * a), (&both, &product * &square)] {
                let times_r = result << (N * F::DIGIT_BITS) as i32;
                assert!(result < modulus, "{N} digits, lane {lane}");
                assert_eq!(&times_r % modulus, &expected % modulus, "{N} digits, lane {lane}");
            }
        }
    }
}

/// A run of bytes, repeated to fill `bits`, so that one mutation can make every digit extreme.
pub(super) fn pattern(input: &mut &[u8], bits: u32) -> BigNum {
    let length = usize::from(byte(input)).min(input.len());
    let run = input.split_off(..length).unwrap();
    BigNum::from_slice(&run.iter().copied().cycle().take(bits as usize / 8).collect::<Vec<_>>()).unwrap()
}

pub(super) fn byte(input: &mut &[u8]) -> u8 {
    input.split_off_first().copied().unwrap_or_default()
}

fn number_of(words: &Half) -> BigNum {
    BigNum::from_slice(&words.iter().rev().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>()).unwrap()
}

#[test]
fn the_seeds_pass() {
    seeds().iter().for_each(|seed| check(seed));
}
