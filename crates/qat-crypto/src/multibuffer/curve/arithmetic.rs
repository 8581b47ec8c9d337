//! The operations that a field offers, in lanes or for one number.

use std::ops::{Add, Sub};

/// An element in the shape that the multiplier reads. It can no longer be added. A loaded element has that shape.
#[derive(Clone, Copy)]
pub(super) struct Factor<E>(pub(super) E);

pub(super) type FactorOf<F> = Factor<<F as Arithmetic>::Element>;

/// What the formulas for points are written in.
pub(super) trait Arithmetic {
    type Element: Copy + Add<Output = Self::Element> + Sub<Output = Self::Element>;
    type Mask: Copy;

    fn factor(element: Self::Element) -> FactorOf<Self>;
    fn mul(a: &FactorOf<Self>, b: &FactorOf<Self>) -> Self::Element;
    fn square(a: &FactorOf<Self>) -> Self::Element;
    /// `b` where the mask is all ones, and `a` where it is zero.
    fn blend(a: &Self::Element, b: &Self::Element, mask: Self::Mask) -> Self::Element;

    /// A cheaper `factor`, for what `mul` or `square` returned.
    #[inline(always)]
    fn settle(product: Self::Element) -> FactorOf<Self> {
        Self::factor(product)
    }

    #[inline(always)]
    fn negate_if(element: Self::Element, zero: Self::Element, mask: Self::Mask) -> Self::Element {
        Self::blend(&element, &(zero - element), mask)
    }
}
