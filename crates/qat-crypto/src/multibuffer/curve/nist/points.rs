//! Formulas for points on `y^2 = x^3 - 3x + b`. Only [`add_complete`] takes every pair of points: the others must
//! not be given the point at infinity, nor two points with one `x`.

use crate::multibuffer::curve::field::{Arithmetic, Factor, FactorOf};

/// `(X / ZZ, Y / ZZZ)`, where `ZZ^3 = ZZZ^2`: the cheapest form to add affine points to.
pub(in crate::multibuffer::curve) struct Accumulator<F: Arithmetic> {
    pub(in crate::multibuffer::curve) xy: [F::Element; 2],
    pub(in crate::multibuffer::curve) zz: FactorOf<F>,
    pub(in crate::multibuffer::curve) zzz: FactorOf<F>,
}

impl<F: Arithmetic> Accumulator<F> {
    /// Adds the point, or its negative.
    #[inline(always)]
    pub(in crate::multibuffer::curve) fn add(
        &mut self,
        [x2, y2]: &[FactorOf<F>; 2],
        zero: F::Element,
        negative: F::Mask,
    ) {
        let [x1, y1] = self.xy;
        let u2 = F::mul(x2, &self.zz);
        let s2 = F::mul(y2, &self.zzz);
        let p = F::factor(u2 - x1);
        let pp = F::square(&p);
        let r = F::factor(F::negate_if(s2, zero, negative) - y1);
        let rr = F::square(&r);
        let pp = F::settle(pp);
        let ppp = F::mul(&p, &pp);
        let q = F::mul(&F::factor(x1), &pp);
        self.zz = F::settle(F::mul(&self.zz, &pp));
        let (x3, ppp) = (rr - ppp - (q + q), F::settle(ppp));
        self.zzz = F::settle(F::mul(&self.zzz, &ppp));
        let lower = F::mul(&F::factor(y1), &ppp);
        self.xy = [x3, F::mul(&r, &F::factor(q - x3)) - lower];
    }

    #[inline(always)]
    pub(in crate::multibuffer::curve) fn projective(&self) -> [F::Element; 3] {
        let [x, y] = self.xy;
        [F::mul(&F::factor(x), &self.zzz), F::mul(&F::factor(y), &self.zz), F::mul(&self.zz, &self.zzz)]
    }
}

/// `(X / Z^2, Y / 2 Z^3)`. Holding `Y` doubled leaves the formulas fewer small multiples to add up.
pub(in crate::multibuffer::curve) type Jacobian<F> = [<F as Arithmetic>::Element; 3];

/// `Z` must be a lone product or a loaded number, as it is in every result here.
#[inline(always)]
pub(in crate::multibuffer::curve) fn double<F: Arithmetic>(&[x, y, z]: &Jacobian<F>) -> Jacobian<F> {
    let (y, z) = (F::factor(y), F::settle(z));
    let zz = F::square(&z);
    let yy = F::square(&y);
    let third = F::mul(&F::factor(x - zz), &F::factor(x + zz));
    let yy = F::settle(yy);
    let s = F::mul(&F::factor(x), &yy);
    let slope = F::factor(third + third + third);
    let slope_squared = F::square(&slope);
    let z3 = F::mul(&y, &z);
    let x3 = slope_squared - (s + s);
    let upper = F::mul(&slope, &F::factor(s - x3));
    [x3, upper + upper - F::square(&yy), z3]
}

#[inline(always)]
pub(in crate::multibuffer::curve) fn add<F: Arithmetic>(
    &[x1, y1, z1]: &Jacobian<F>,
    &[x2, y2, z2]: &Jacobian<F>,
) -> Jacobian<F> {
    let (z1, z2) = (F::settle(z1), F::settle(z2));
    let (zz1, zz2) = (F::settle(F::square(&z1)), F::settle(F::square(&z2)));
    let (u2, u1) = (F::mul(&F::factor(x2), &zz1), F::mul(&F::factor(x1), &zz2));
    let (zzz1, zzz2) = (F::settle(F::mul(&z1, &zz1)), F::settle(F::mul(&z2, &zz2)));
    let h = u2 - u1;
    let twice_h = F::factor(h + h);
    let i = F::settle(F::square(&twice_h));
    let (s2, s1) = (F::mul(&F::factor(y2), &zzz1), F::mul(&F::factor(y1), &zzz2));
    let (j, v) = (F::mul(&F::factor(h), &i), F::mul(&F::settle(u1), &i));
    let r = F::factor(s2 - s1);
    let x3 = F::square(&r) - j - (v + v);
    let zz = F::settle(F::mul(&z1, &z2));
    let y3 = F::mul(&r, &F::factor(v - x3)) - F::mul(&F::settle(s1), &F::settle(j));
    [x3, y3 + y3, F::mul(&zz, &twice_h)]
}

#[inline(always)]
pub(in crate::multibuffer::curve) fn projective<F: Arithmetic>(
    &[x, y, z]: &Jacobian<F>,
    one: &FactorOf<F>,
) -> [F::Element; 3] {
    let (twice_z, z) = (F::factor(z + z), F::settle(z));
    let zz = F::settle(F::square(&z));
    [F::mul(&F::factor(x), &twice_z), F::mul(&F::factor(y), one), F::mul(&zz, &twice_z)]
}

/// Adds any two points in projective coordinates (Renes, Costello and Batina, 2016). `three` and `b` are loaded.
#[inline(always)]
pub(in crate::multibuffer::curve) fn add_complete<F: Arithmetic>(
    p: &[F::Element; 3],
    q: &[F::Element; 3],
    [three, b]: [F::Element; 2],
) -> [F::Element; 3] {
    let (three, b) = (Factor(three), Factor(b));
    let (mut same, mut crossed) = (*p, *p);
    for index in 0..3 {
        same[index] = F::mul(&F::factor(p[index]), &F::factor(q[index]));
    }
    for (index, next) in [(0, 1), (1, 2), (2, 0)] {
        let sums = F::mul(&F::factor(p[index] + p[next]), &F::factor(q[index] + q[next]));
        crossed[index] = sums - same[index] - same[next];
    }
    let ([xx, yy, zz], [xy, yz, xz]) = (same, crossed);
    // Multiplying by three, rather than adding, keeps the weights down.
    let u = F::mul(&three, &F::factor(xz - F::mul(&b, &F::settle(zz))));
    let v = F::settle(F::mul(&three, &F::factor(F::mul(&b, &F::factor(xz)) - xx - (zz + zz + zz))));
    let w = F::settle(F::mul(&three, &F::factor(xx - zz)));
    let (more, less, xy, yz) = (F::factor(yy + u), F::factor(yy - u), F::factor(xy), F::factor(yz));
    [
        F::mul(&xy, &more) - F::mul(&yz, &v),
        F::mul(&more, &less) + F::mul(&w, &v),
        F::mul(&yz, &less) + F::mul(&xy, &w),
    ]
}
