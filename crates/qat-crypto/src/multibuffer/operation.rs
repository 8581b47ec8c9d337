//! One batch of RSA private operations. Job `j` works modulo its `p` in lane `2j` and its `q` in `2j + 1`.

use std::array::from_fn;

use subtle::Choice;

use super::form::{Form, Number, Task};
use super::key::{Factor, LaneKey};
use super::montgomery::{Moduli, load};
use super::vector::{InstructionSet, MAX_LANES, PerLane};
use super::words::{self, Half, MAX_HALF_WORDS, Whole};
use super::{Job, power, secrecy};

/// One value for each job of the widest batch.
type PerJob<T> = [T; MAX_LANES / 2];

/// Runs jobs that fit in one batch and whose keys have one size.
pub(super) fn run<F: Form>(jobs: &mut [Job<'_>]) {
    F::with_digits(jobs[0].key.bits(), jobs);
}

impl<F: Form> Task<F> for &mut [Job<'_>] {
    fn run<const N: usize>(self) {
        run_batch::<F, N>(self);
        // In this order, or a signal could spill the registers to the wiped stack.
        F::Vector::clear_registers();
        // About twice what a batch uses. A test holds it to that.
        secrecy::wipe_stack::<([Number<F, N>; 48], [u8; 48 << 10])>();
    }
}

// Never inlined, so that its frame lies in the part of the stack that is wiped.
#[inline(never)]
fn run_batch<F: Form, const N: usize>(jobs: &mut [Job<'_>]) {
    jobs.iter_mut().for_each(|job| job.ok = false);
    let mut random = [[0; 8 * MAX_HALF_WORDS]; MAX_LANES];
    let wanted = F::Vector::LANES * 8 * Batch::<F, N>::WORDS;
    if secrecy::fill_random(&mut random.as_flattened_mut()[..wanted]).is_err() {
        return;
    }

    // Spare lanes repeat the last job. A refused input is replaced by zero, and fails the check below.
    let job_at = |index: usize| &jobs[index.min(jobs.len() - 1)];
    let inputs: PerJob<_> = from_fn(|index| input_of(job_at(index)));
    let mut batch = Batch::<F, N>::new(from_fn(|index| job_at(index).key));
    let blocks = inputs.map(|input| input.unwrap_or([0; _]));

    let halves = batch.blinded_power(&blocks, &random);
    let results = batch.recombine(&halves);
    let passed = batch.check(&results, &blocks);

    for (index, job) in jobs.iter_mut().enumerate() {
        job.ok = inputs[index].is_some() && secrecy::declassify(passed[index]);
        if job.ok {
            words::to_big_endian(job.block, &results[index]);
        }
    }
}

fn input_of(job: &Job<'_>) -> Option<Whole> {
    if job.block.len() * 8 != job.key.bits() as usize {
        return None;
    }
    let input: Whole = words::from_big_endian(job.block);
    bool::then_some(secrecy::declassify(words::is_less(&input, &job.key.modulus)), input)
}

struct Batch<'a, F: Form, const N: usize> {
    keys: PerJob<&'a LaneKey>,
    factors: PerLane<&'a Factor>,
    moduli: Moduli<'a, F, N>,
    /// `R`, which is one in Montgomery form.
    one: Number<F, N>,
    r_squared: Number<F, N>,
    r_cubed: Number<F, N>,
}

impl<'a, F: Form, const N: usize> Batch<'a, F, N> {
    /// Words in a prime.
    const WORDS: usize = N * F::DIGIT_BITS / 64;

    fn new(keys: PerJob<&'a LaneKey>) -> Self {
        let factors: PerLane<_> = from_fn(|lane| &keys[lane / 2].factors[lane % 2]);
        let mut moduli = Moduli::new(factors.map(|factor| &factor.prime[..]));

        // Keys hold one power of two for all forms. Multiplying by a second one gives this form's R^3.
        let shift = 4 * N * F::DIGIT_BITS - Factor::stored_power(64 * Self::WORDS);
        let mut correction: Half = [0; _];
        correction[shift / 64] = 1 << (shift % 64);
        let mut r_cubed = load::<F, N>(factors.map(|factor| &factor.power_of_two[..]));
        moduli.multiply(&mut r_cubed, &load::<F, N>([&correction; _]));

        let mut r_squared = r_cubed;
        moduli.divide_by_r(&mut r_squared);
        let mut one = r_squared;
        moduli.divide_by_r(&mut one);
        Self { keys, factors, moduli, one, r_squared, r_cubed }
    }

    /// `c^d` modulo each prime, where the secret exponent only ever meets `c * r^e` for a fresh random `r`.
    ///
    /// With `t = c * r^(e-1)`, `(t * r)^(d-1) * t = c^d * r^(ed-1) = c^d`. So unblinding needs no inverse,
    /// and nothing has to be kept from one operation to the next.
    fn blinded_power(
        &mut self,
        inputs: &PerJob<Whole>,
        random: &PerLane<[u8; 8 * MAX_HALF_WORDS]>,
    ) -> PerLane<Half> {
        // The lanes' values lie end to end.
        let bytes_of = |lane| &random.as_flattened()[8 * Self::WORDS * lane..][..8 * Self::WORDS];
        let random: PerLane<Half> = from_fn(|lane| words::from_big_endian(bytes_of(lane)));
        let mut blinded = load::<F, N>(from_fn(|lane| &random[lane][..]));
        let mut unblinder = self.power_e_less_one(&blinded);
        let input = self.montgomery_form(inputs);
        self.moduli.multiply(&mut unblinder, &input);
        self.moduli.multiply(&mut blinded, &unblinder);

        let exponents = self.factors.map(|factor| &factor.exponent_less_one[..]);
        let mut result = power::secret(&mut self.moduli, &self.one, &blinded, exponents);
        self.moduli.multiply(&mut result, &unblinder);
        self.moduli.divide_by_r(&mut result);
        self.moduli.residues(&result)
    }

    /// Garner's formula, `s = s_q + q * ((s_p - s_q) / q mod p)`. Only the lanes of `p` matter.
    fn recombine(&mut self, halves: &PerLane<Half>) -> PerJob<Whole> {
        let differences: PerJob<Half> = from_fn(|job| {
            // The primes are equally long, so adding 2p keeps the difference positive.
            let mut difference = halves[2 * job];
            words::add(&mut difference, &self.factors[2 * job].prime);
            words::add(&mut difference, &self.factors[2 * job].prime);
            words::subtract(&mut difference, &halves[2 * job + 1]);
            difference
        });
        let mut multiples = load::<F, N>(from_fn(|lane| &differences[lane / 2][..]));
        let q_inverses = load::<F, N>(from_fn(|lane| &self.keys[lane / 2].q_inverse[..]));
        self.moduli.multiply(&mut multiples, &q_inverses);
        self.moduli.multiply(&mut multiples, &self.r_squared);
        let multiples = self.moduli.residues(&multiples);

        let mut results = [[0; _]; _];
        for (job, result) in results.iter_mut().enumerate().take(F::Vector::LANES / 2) {
            *result = words::multiply(&multiples[2 * job][..Self::WORDS], &self.factors[2 * job + 1].prime);
            words::add(result, &halves[2 * job + 1]);
        }
        results
    }

    /// Whether `s < n` and `s^e = c mod n`. One faulty half would give away a prime.
    ///
    /// It is tested modulo both primes, which keeps every lane busy, and the primes are tested against `n`.
    /// The form tested is `s^e + (n + 1 - c) = 1`, with the input's side using no stored constant. So a slip
    /// in reducing `c` is not repeated here, and a lane fails if it yields only zeros or if its modulus does
    /// not divide `n`.
    fn check(&mut self, results: &PerJob<Whole>, inputs: &PerJob<Whole>) -> PerJob<Choice> {
        let result = self.montgomery_form(results);
        let mut raised = self.power_e_less_one(&result);
        self.moduli.multiply(&mut raised, &result);
        self.moduli.divide_by_r(&mut raised);
        self.moduli.divide_by_r(&mut raised);
        let complements: PerJob<Whole> = from_fn(|job| {
            let mut complement: Whole = [0; _];
            complement[0] = 1;
            words::add(&mut complement, &self.keys[job].modulus);
            words::subtract(&mut complement, &inputs[job]);
            complement
        });
        let complement = self.moduli.load_over_r(from_fn(|lane| &complements[lane / 2][..]));
        let one = self.moduli.load_over_r([&[1]; _]);
        let (mut sums, complement) = (self.moduli.residues(&raised), self.moduli.residues(&complement));
        let one = self.moduli.residues(&one);
        let mut holds = [Choice::from(0); MAX_LANES];
        for (lane, sum) in sums.iter_mut().enumerate().take(F::Vector::LANES) {
            words::add(sum, &complement[lane]);
            words::reduce_once(sum, &self.factors[lane].prime);
            holds[lane] = words::are_equal(sum, &one[lane]) & !words::are_equal(sum, &[]);
        }

        let mut passed = [Choice::from(0); _];
        for (job, passed) in passed.iter_mut().enumerate().take(F::Vector::LANES / 2) {
            let LaneKey { modulus, factors: [p, q], .. } = self.keys[job];
            *passed = holds[2 * job]
                & holds[2 * job + 1]
                & words::are_equal(&words::multiply(&p.prime, &q.prime), modulus)
                & words::is_less(&results[job], modulus);
        }
        passed
    }

    fn montgomery_form(&mut self, numbers: &PerJob<Whole>) -> Number<F, N> {
        let mut number = self.moduli.load_over_r(from_fn(|lane| &numbers[lane / 2][..]));
        self.moduli.multiply(&mut number, &self.r_cubed);
        number
    }

    fn power_e_less_one(&mut self, base: &Number<F, N>) -> Number<F, N> {
        let exponents = from_fn(|lane| self.keys[lane / 2].public_exponent - 1);
        power::public(&mut self.moduli, &self.one, base, exponents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::multibuffer::form::Ifma;
    use crate::multibuffer::vector::portable::Portable;

    /// Blinding cancels out, so only the one value without an inverse shows that it takes part.
    #[test]
    fn each_lane_is_blinded_by_its_own_random_value() {
        let key = LaneKey::new(&openssl::rsa::Rsa::generate(2048).unwrap()).unwrap();
        let mut batch = Batch::<Ifma<Portable<8>>, 20>::new([&key; _]);
        let inputs = [words::from_big_endian(&[5; 256]); _];
        let mut expected = batch.blinded_power(&inputs, &[[1; _]; _]);
        assert!(!expected.contains(&[0; _]));

        let mut random = [[2; _]; _];
        random.as_flattened_mut()[3 * 128..4 * 128].fill(0);
        expected[3] = [0; _];
        assert_eq!(batch.blinded_power(&inputs, &random), expected);
    }

    #[test]
    fn lanes_that_agree_with_themselves_on_the_wrong_primes_fail_the_check() {
        let mut keys = [(); 2].map(|()| LaneKey::new(&openssl::rsa::Rsa::generate(2048).unwrap()).unwrap());
        keys.sort_by_key(|key| key.modulus[31]);
        let [smaller, larger] = &keys;
        let mut batch = Batch::<Ifma<Portable<8>>, 20>::new([smaller; _]);
        let inputs = [words::from_big_endian(&[5; 256]); _];
        let halves = batch.blinded_power(&inputs, &[[1; _]; _]);
        let results = batch.recombine(&halves);
        batch.keys[1] = larger;
        assert_eq!(batch.check(&results, &inputs).map(bool::from), [true, false, true, true]);
    }
}
