//! Runs the formulas on weights in place of numbers. They have no branches, so that covers every input.

use std::marker::PhantomData;
use std::ops::{Add, Sub};

use crate::multibuffer::curve::field::{
    Arithmetic, Factor, MAX_WEIGHT, Prime, Prime256, Prime384, Prime25519, SmallMultiples,
};
use crate::multibuffer::curve::nist::points::{self, Accumulator};
use crate::multibuffer::curve::x25519::{add_entry, ladder_step};

#[derive(Clone, Copy)]
struct Weight {
    weight: u32,
    /// A product or a loaded number, rather than a sum.
    is_lone: bool,
}

const ZERO: Weight = Weight { weight: 0, is_lone: true };
const PRODUCT: Weight = Weight { weight: 1, is_lone: true };
const LOADED: Weight = Weight { weight: 2, is_lone: true };
/// Far more than it takes for the weights to stop changing.
const TURNS: usize = 8;

fn sum(a: Weight, b: Weight) -> Weight {
    assert!(a.weight + b.weight <= MAX_WEIGHT, "a sum is too heavy");
    Weight { weight: a.weight + b.weight, is_lone: false }
}

impl Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        sum(self, other)
    }
}

impl Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        sum(self, other)
    }
}

struct Weights<P>(PhantomData<P>);

impl<P: Prime> Arithmetic for Weights<P> {
    type Element = Weight;
    type Mask = ();

    fn factor(element: Weight) -> Factor<Weight> {
        Factor(element)
    }

    fn settle(product: Weight) -> Factor<Weight> {
        assert!(product.is_lone, "a sum was only carried");
        Factor(product)
    }

    fn mul(a: &Factor<Weight>, b: &Factor<Weight>) -> Weight {
        assert!(a.0.weight * b.0.weight <= P::MAX_PRODUCT, "a product is too heavy");
        PRODUCT
    }

    fn square(a: &Factor<Weight>) -> Weight {
        Self::mul(a, a)
    }

    fn blend(a: &Weight, b: &Weight, (): ()) -> Weight {
        Weight { weight: a.weight.max(b.weight), is_lone: a.is_lone && b.is_lone }
    }
}

impl<P: Prime> SmallMultiples for Weights<P> {
    fn mul_small(_: &Factor<Weight>, _: u32) -> Weight {
        PRODUCT
    }
}

#[test]
fn the_formulas_of_x25519_keep_within_the_weights() {
    type F = Weights<Prime25519>;
    // The number one is a single small digit.
    let one = PRODUCT;
    (0..TURNS).fold([[one, ZERO], [LOADED, one]], |pair, _| ladder_step::<F>(pair, &Factor(LOADED), ()));
    (0..TURNS).fold([ZERO, one, one, ZERO], |sum, _| add_entry::<F>(sum, &[Factor(LOADED); 3], ZERO, ()));
}

#[test]
fn the_formulas_of_the_nist_curves_keep_within_the_weights() {
    nist::<Weights<Prime256>>();
    nist::<Weights<Prime384>>();
}

#[test]
#[should_panic = "a product is too heavy"]
fn formulas_that_are_too_heavy_for_a_field_are_caught() {
    nist::<Weights<Prime25519>>();
}

fn nist<F: Arithmetic<Element = Weight, Mask = ()>>() {
    let mut sum = Accumulator::<F> { xy: [LOADED; 2], zz: Factor(LOADED), zzz: Factor(LOADED) };
    (0..TURNS).for_each(|_| sum.add(&[Factor(LOADED); 2], ZERO, ()));
    points::add_complete::<F>(&sum.projective(), &[LOADED; 3], [LOADED; 2]);

    let mut heaviest = [LOADED, LOADED + LOADED, LOADED];
    for _ in 0..TURNS {
        for result in [points::double::<F>(&heaviest), points::add::<F>(&heaviest, &heaviest)] {
            heaviest = std::array::from_fn(|at| F::blend(&heaviest[at], &result[at], ()));
        }
    }
    let last = points::projective::<F>(&heaviest, &Factor(LOADED));
    points::add_complete::<F>(&last, &last, [LOADED; 2]);
}
