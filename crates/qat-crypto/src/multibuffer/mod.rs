//! Public-key operations, several at a time in SIMD lanes. `docs/kernels.md` has the overview.
//!
//! `curve` has the elliptic curves. RSA, from the top down: `operation` is blinding, the CRT and the check; `power` is exponentiation;
//! `montgomery`, `product`, `folding` and `sliding` are multiplication; a `form` says how a lane holds a digit; a `vector` is an
//! instruction set.

// Other CPUs have no kernel, so only the tests reach most of this.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports))]

#[cfg(feature = "constant-time-check")]
pub(crate) mod audit;
mod curve;
mod folding;
mod form;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod key;
mod montgomery;
mod operation;
mod power;
mod product;
#[cfg(any(test, fuzzing))]
mod sample_keys;
mod secrecy;
mod sliding;
mod vector;
mod words;

pub(crate) use curve::CurveKernel;
pub(crate) use key::LaneKey;
use vector::InstructionSet;

struct Rsa;

impl vector::Maker for Rsa {
    type Kernel = Kernel;

    fn doubles<V: vector::Doubles>(self, name: &'static str) -> Kernel {
        Kernel::of::<form::Fma<V>>(name)
    }

    fn integers<V: vector::Integers>(self, name: &'static str) -> Kernel {
        Kernel::of::<form::Ifma<V>>(name)
    }
}

/// One raw RSA private operation.
pub(crate) struct Job<'a> {
    pub(crate) key: &'a LaneKey,
    /// Big-endian, as long as the modulus and less than it. Replaced by the result if `ok`.
    pub(crate) block: &'a mut [u8],
    /// Set if the result passed the public-key check. Otherwise `block` is unchanged.
    pub(crate) ok: bool,
}

/// A way to run batches. Holding one proves that this CPU has its instructions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    name: &'static str,
    capacity: usize,
    run_batch: fn(&mut [Job<'_>]),
    #[cfg(test)]
    test_arithmetic: fn(),
    #[cfg(any(test, fuzzing))]
    fuzz_products: fn(u32, &[u8]),
}

impl Kernel {
    /// The native kernels of this CPU, best first.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let native = [vector::avx512::if_detected(Rsa), vector::avx2::if_detected(Rsa)];
        #[cfg(not(target_arch = "x86_64"))]
        let native: [Option<Self>; 0] = [];
        native.into_iter().flatten().collect()
    }

    /// The twins of the native kernels in plain Rust. They run anywhere, slowly.
    #[cfg(any(test, feature = "constant-time-check"))]
    pub(crate) fn portable() -> [Self; 2] {
        use vector::portable::Portable;
        [
            Self::of::<form::Fma<Portable<4>>>("portable-fma"),
            Self::of::<form::Ifma<Portable<8>>>("portable-ifma"),
        ]
    }

    pub(crate) fn name(self) -> &'static str {
        self.name
    }

    /// Operations in a full batch. A part-filled one takes as long.
    pub(crate) fn capacity(self) -> usize {
        self.capacity
    }

    /// Runs the jobs, blinded and in constant time. Neighbours with keys of one size share a batch.
    pub(crate) fn run(self, jobs: &mut [Job<'_>]) {
        for same_size in jobs.chunk_by_mut(|a, b| a.key.bits() == b.key.bits()) {
            same_size.chunks_mut(self.capacity).for_each(self.run_batch);
        }
    }

    fn of<F: form::Form>(name: &'static str) -> Self {
        // An operation takes a lane for each of its two primes.
        Self {
            name,
            capacity: F::Vector::LANES / 2,
            run_batch: operation::run::<F>,
            #[cfg(test)]
            test_arithmetic: tests::arithmetic::test_every_size::<F>,
            #[cfg(any(test, fuzzing))]
            fuzz_products: fuzz::check_products::<F>,
        }
    }
}

#[cfg(test)]
mod tests;
