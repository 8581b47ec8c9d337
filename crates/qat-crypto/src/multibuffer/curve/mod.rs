//! Key exchange and ECDSA, with one operation in each lane.
//!
//! From the top down: `exchange` and `nist::ecdsa` are a batch, and work on one number at a time (`residue`,
//! `inverse`). They hand the multiplications of points to `x25519` and `nist`, which work in lanes over a `field`.

mod arithmetic;
mod exchange;
mod field;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod inverse;
mod known_answers;
mod nist;
mod residue;
#[cfg(test)]
mod tests;
mod windows;
mod x25519;

use exchange::{Outcome, Wanted};
use field::{
    Doubles25519, DoublesNist, Field, Integers25519, IntegersNist, Prime, Prime25519, SmallMultiples,
};
pub(super) use nist::ecdsa::Signing;
use nist::{Nist, P256, P384, ecdsa};
use residue::{Modulus, Residue, Words};
use subtle::Choice;
use x25519::X25519;

use super::secrecy;
use super::vector::{Doubles, InstructionSet, Integers, Maker};
use crate::{EcKey, Error, Group, Secret, software};

/// Jobs that share an inversion. By this many it is a small part of each one's cost.
const CAPACITY: usize = 16;

type Affine<P> = [Residue<P>; 2];
type Projective<P> = [Residue<P>; 3];
/// A [`Projective`] point of any curve.
type Raw = [Words; 3];

/// A curve's encodings, and its addition outside the lanes.
trait Curve {
    type Prime: Prime;

    fn scalar(bytes: &[u8]) -> Words;
    /// `None` unless it is a valid public key.
    fn peer(bytes: &[u8]) -> Option<Affine<Self::Prime>>;
    /// Both take a point that has been through [`invert_z`].
    fn write_public_key(out: &mut [u8], point: Projective<Self::Prime>);
    /// Returns whether the secret may be used.
    fn write_secret(out: &mut [u8], point: Projective<Self::Prime>) -> Choice;
    /// Complete, and slow: it only builds tables.
    fn add(a: &Projective<Self::Prime>, b: &Projective<Self::Prime>) -> Projective<Self::Prime>;
}

/// A way to run batches on one curve. Holding one proves that this CPU has its instructions.
///
/// Each method takes any number of jobs, and returns a result for each. A job that fails leaves the others right.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CurveKernel {
    name: &'static str,
    group: Group,
    multiplier: Multiplier,
}

/// The part of a kernel that works in lanes. Each function takes at most one vector's worth.
#[derive(Clone, Copy, Debug)]
struct Multiplier {
    lanes: usize,
    base: fn(&[Words], &mut [Raw]),
    point: fn(&[Words], &[[Words; 2]], &mut [Raw]),
    clear_registers: fn(),
    /// Wipes what a batch without agreements used, and one with.
    wipe_stack: [fn(); 2],
    #[cfg(test)]
    test_field: fn(),
}

impl Maker for Group {
    type Kernel = CurveKernel;

    fn doubles<V: Doubles>(self, name: &'static str) -> CurveKernel {
        CurveKernel::in_doubles::<V>(name, self)
    }

    fn integers<V: Integers>(self, name: &'static str) -> CurveKernel {
        CurveKernel::in_integers::<V>(name, self)
    }
}

impl CurveKernel {
    /// The native kernels of this CPU, best first.
    pub(crate) fn available(group: Group) -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let native = [super::vector::avx512::if_detected::<Group>, super::vector::avx2::if_detected::<Group>];
        #[cfg(not(target_arch = "x86_64"))]
        let native: [fn(Group) -> Option<Self>; 0] = [];
        native.into_iter().filter_map(|kernel| kernel(group)).collect()
    }

    /// The twins of the native kernels in plain Rust. They run anywhere, slowly.
    #[cfg(any(test, feature = "constant-time-check"))]
    pub(crate) fn portable(group: Group) -> [Self; 2] {
        use super::vector::portable::Portable;
        [
            Self::in_doubles::<Portable<4>>("portable-fma", group),
            Self::in_integers::<Portable<8>>("portable-ifma", group),
        ]
    }

    pub(crate) fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn group(self) -> Group {
        self.group
    }

    /// A batch's cost rises in steps of so many jobs.
    pub(crate) fn lanes(self) -> usize {
        self.multiplier.lanes
    }

    /// Jobs in a full batch: a multiple of the lanes.
    pub(crate) fn capacity(self) -> usize {
        CAPACITY
    }

    /// Each scalar, followed by its public key.
    pub(crate) fn key_pairs(self, scalars: &[&[u8]]) -> Vec<Result<Secret, Error>> {
        let jobs: Vec<_> = scalars.iter().map(|&scalar| (scalar, &[][..])).collect();
        let outcomes = self.run(Wanted { key: true, secret: false }, &jobs);
        outcomes.into_iter().map(|outcome| outcome.map(|(pair, _)| pair)).collect()
    }

    /// The shared secret for each scalar and peer's key, once that has been validated.
    pub(crate) fn derive(self, jobs: &[(&[u8], &[u8])]) -> Vec<Result<Secret, Error>> {
        let outcomes = self.run(Wanted { key: false, secret: true }, jobs);
        outcomes.into_iter().map(|outcome| outcome.map(|(_, shared)| shared)).collect()
    }

    /// [`Self::key_pairs`] and [`Self::derive`] at once.
    pub(crate) fn exchange(self, jobs: &[(&[u8], &[u8])]) -> Vec<Outcome> {
        self.run(Wanted { key: true, secret: true }, jobs)
    }

    /// A signature in DER for each key and fitted digest.
    pub(crate) fn sign(self, jobs: &[(&EcKey, &[u8])]) -> Vec<Result<Vec<u8>, Error>> {
        let raw: Vec<_> = jobs.iter().map(|&(key, digest)| Signing { key: &key.0.scalar, digest }).collect();
        // A key that software refuses must not work only when the server is busy.
        let checked = |(signature, (key, _)): (_, &(&EcKey, _))| match software::ecdsa::import(key) {
            Some(_) => signature,
            None => Err(Error::UnsupportedKey("the private and public halves do not match")),
        };
        self.sign_raw(&raw).into_iter().zip(jobs).map(checked).collect()
    }

    pub(super) fn sign_raw(self, jobs: &[Signing<'_>]) -> Vec<Result<Vec<u8>, Error>> {
        let fits = |job: &Signing<'_>| [job.key.len(), job.digest.len()] == [self.group.secret_len(); 2];
        let mut signatures = Vec::with_capacity(jobs.len());
        for batch in jobs.chunk_by(|a, b| fits(a) && fits(b)).flat_map(|run| run.chunks(CAPACITY)) {
            match self.group {
                Group::P256 if fits(&batch[0]) => {
                    sign_batch::<P256>(&self.multiplier, batch, &mut signatures)
                }
                Group::P384 if fits(&batch[0]) => {
                    sign_batch::<P384>(&self.multiplier, batch, &mut signatures)
                }
                _ => signatures
                    .extend(batch.iter().map(|_| Err(Error::InvalidInput("the key is of another curve")))),
            }
        }
        self.multiplier.wipe(false);
        signatures
    }

    fn run(self, wanted: Wanted, jobs: &[(&[u8], &[u8])]) -> Vec<Outcome> {
        let run = match self.group {
            Group::X25519 => exchange::run::<X25519>,
            Group::P256 => exchange::run::<P256>,
            Group::P384 => exchange::run::<P384>,
        };
        let mut outcomes = Vec::with_capacity(jobs.len());
        for batch in jobs.chunks(CAPACITY) {
            run(&self.multiplier, self.group, wanted, batch, &mut outcomes);
        }
        self.multiplier.wipe(wanted.secret);
        outcomes
    }

    pub(super) fn in_doubles<V: Doubles>(name: &'static str, group: Group) -> Self {
        let multiplier = match group {
            Group::X25519 => Multiplier::x25519::<Doubles25519<V>>(),
            Group::P256 => Multiplier::nist::<P256, DoublesNist<V, _, 6>>(),
            Group::P384 => Multiplier::nist::<P384, DoublesNist<V, _, 9>>(),
        };
        Self { name, group, multiplier }
    }

    pub(super) fn in_integers<V: Integers>(name: &'static str, group: Group) -> Self {
        let multiplier = match group {
            Group::X25519 => Multiplier::x25519::<Integers25519<V>>(),
            Group::P256 => Multiplier::nist::<P256, IntegersNist<V, _, 5>>(),
            Group::P384 => Multiplier::nist::<P384, IntegersNist<V, _, 8>>(),
        };
        Self { name, group, multiplier }
    }
}

/// The frames of a batch that holds so many elements: half as much again as it uses. A test holds it to that.
type Frames<F, const ELEMENTS: usize> = ([<F as field::Arithmetic>::Element; ELEMENTS], [u8; 20 << 10]);

impl Multiplier {
    fn x25519<F: Field<Prime = Prime25519> + SmallMultiples>() -> Self {
        Self {
            lanes: F::Vector::LANES,
            base: x25519::multiply_base::<F>,
            point: x25519::multiply::<F>,
            clear_registers: F::Vector::clear_registers,
            wipe_stack: [secrecy::wipe_stack::<Frames<F, 48>>; 2],
            #[cfg(test)]
            test_field: tests::fields::test::<F>,
        }
    }

    fn nist<C: Nist, F: Field<Prime = C::Prime>>() -> Self {
        Self {
            lanes: F::Vector::LANES,
            base: nist::multiply_base::<C, F>,
            point: nist::multiply::<C, F>,
            clear_registers: F::Vector::clear_registers,
            wipe_stack: [secrecy::wipe_stack::<Frames<F, 128>>, secrecy::wipe_stack::<Frames<F, 224>>],
            #[cfg(test)]
            test_field: tests::fields::test::<F>,
        }
    }

    fn base(&self, scalars: &[Words], out: &mut [Raw]) {
        for (scalars, out) in scalars.chunks(self.lanes).zip(out.chunks_mut(self.lanes)) {
            (self.base)(scalars, &mut out[..scalars.len()]);
        }
    }

    fn point(&self, scalars: &[Words], points: &[[Words; 2]], out: &mut [Raw]) {
        let inputs = scalars.chunks(self.lanes).zip(points.chunks(self.lanes));
        for ((scalars, points), out) in inputs.zip(out.chunks_mut(self.lanes)) {
            (self.point)(scalars, points, &mut out[..scalars.len()]);
        }
    }

    #[inline(always)]
    fn wipe(&self, had_agreements: bool) {
        // In this order, or a signal could spill the registers to the wiped stack.
        (self.clear_registers)();
        self.wipe_stack[usize::from(had_agreements)]();
    }
}

// Never inlined, so that its frame lies in the part of the stack that is wiped.
#[inline(never)]
fn sign_batch<C: Nist>(
    multiplier: &Multiplier,
    jobs: &[Signing<'_>],
    signatures: &mut Vec<Result<Vec<u8>, Error>>,
) {
    let (mut entropy, mut nonces) = (ecdsa::Entropy::default(), [[0; _]; CAPACITY]);
    if secrecy::fill_random(&mut entropy).is_err() {
        return signatures.extend(jobs.iter().map(|_| Err(Error::Internal("the random number generator"))));
    }
    for ((place, nonce), &job) in (0..).zip(&mut nonces).zip(jobs) {
        *nonce = ecdsa::nonce::<C>(&entropy, place, job);
    }
    ecdsa::sign::<C>(multiplier, jobs, &nonces[..jobs.len()], signatures);
}

/// Replaces each point's `Z` by its inverse. The point at infinity keeps its zero.
fn invert_z<P: Modulus>(points: &mut [Raw]) {
    let mut inverses = [Residue::<P>::ZERO; 2 * CAPACITY];
    for (inverse, [_, _, z]) in inverses.iter_mut().zip(&*points) {
        *inverse = Residue::raw(*z);
    }
    inverse::invert_all(&mut inverses[..points.len()], &mut [Residue::ZERO; 2 * CAPACITY]);
    for ([_, _, z], inverse) in points.iter_mut().zip(inverses) {
        *z = inverse.0;
    }
}
