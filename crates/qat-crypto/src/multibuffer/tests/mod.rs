//! Every kernel that this CPU can run, and the portable twins, against OpenSSL.

pub(super) mod arithmetic;

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use openssl::rsa::{Rsa, RsaPrivateKeyBuilder};

use super::sample_keys::{self as keys, SIZES, TestKey, from_primes, number, power_of_two, random_prime};
use super::{Job, Kernel, LaneKey};

fn kernels() -> impl Iterator<Item = Kernel> {
    Kernel::available().into_iter().chain(Kernel::portable())
}

/// A job's result, or `None` if it failed, which must leave its block as it was.
fn run(kernel: Kernel, inputs: &[(&LaneKey, Vec<u8>)]) -> Vec<Option<Vec<u8>>> {
    let mut copies = inputs.to_vec();
    let mut jobs: Vec<_> = copies.iter_mut().map(|(key, block)| Job { key, block, ok: true }).collect();
    kernel.run(&mut jobs);
    let outcome = |(job, (_, input)): (&Job<'_>, &(_, Vec<u8>))| {
        assert!(job.ok || job.block == input, "{} changed the block of a failed job", kernel.name());
        job.ok.then(|| job.block.to_vec())
    };
    jobs.iter().zip(inputs).map(outcome).collect()
}

fn assert_matches_openssl(kernel: Kernel, inputs: &[(&TestKey, Vec<u8>)]) {
    let expected: Vec<_> = inputs.iter().map(|(key, block)| Some(key.openssl_result(block))).collect();
    let inputs: Vec<_> = inputs.iter().map(|(key, block)| (&key.lanes, block.clone())).collect();
    assert_eq!(run(kernel, &inputs), expected, "{}", kernel.name());
}

/// Runs a full batch with the bad job in each of the given places in turn.
fn assert_fails_alone(kernel: Kernel, bad: (&LaneKey, Vec<u8>), places: std::ops::Range<usize>) {
    let good = &keys::of_size(bad.0.bits())[0];
    let block = good.random_block(&mut fastrand::Rng::with_seed(1));
    for place in places {
        let mut inputs = vec![(&good.lanes, block.clone()); kernel.capacity];
        let mut expected = vec![Some(good.openssl_result(&block)); kernel.capacity];
        (inputs[place], expected[place]) = (bad.clone(), None);
        assert_eq!(run(kernel, &inputs), expected, "{}, place {place}", kernel.name());
    }
}

#[test]
fn multiplication_is_exact_on_extreme_digits() {
    kernels().for_each(|kernel| (kernel.test_arithmetic)());
}

#[test]
fn every_fill_of_mixed_keys_matches_openssl() {
    let mut rng = fastrand::Rng::with_seed(2);
    for kernel in kernels() {
        for bits in SIZES {
            let mut keys = keys::of_size(bits).iter().cycle().skip(1);
            for fill in 1..=kernel.capacity() {
                let inputs: Vec<_> =
                    keys.by_ref().take(fill).map(|key| (key, key.random_block(&mut rng))).collect();
                assert_matches_openssl(kernel, &inputs);
            }
        }
    }
}

#[test]
fn a_long_list_of_mixed_sizes_matches_openssl() {
    let mut rng = fastrand::Rng::with_seed(3);
    // Where there is a native kernel there is time for many more operands.
    let (kernel, count) =
        Kernel::available().first().map_or((Kernel::portable()[1], 10), |&best| (best, 200));
    let random_input = |_| {
        let key = &keys::of_size(rng.choice([2048, 2048, 2048, 3072, 4096]).unwrap())[rng.usize(..4)];
        (key, key.random_block(&mut rng))
    };
    assert_matches_openssl(kernel, &(0..count).map(random_input).collect::<Vec<_>>());
}

#[test]
fn edge_case_operands_match_openssl() {
    let native = Kernel::available().into_iter().flat_map(|kernel| SIZES.map(|bits| (kernel, bits, 4)));
    for (kernel, bits, key_count) in native.chain(Kernel::portable().map(|kernel| (kernel, 2048, 2))) {
        for key in &keys::of_size(bits)[..key_count] {
            let (n, p, q) = (key.rsa.n(), key.rsa.p().unwrap(), key.rsa.q().unwrap());
            let one = number(1);
            let operands = [
                number(0),
                number(1),
                n - &one,
                p * &one,
                q * &one,
                n - p,
                n - q,
                p + &one,
                q - &one,
                power_of_two(bits - 1),
            ];
            assert_matches_openssl(kernel, &operands.map(|operand| (key, key.block(&operand))));
        }
    }
}

#[test]
fn an_input_out_of_range_fails_alone() {
    let key = &keys::of_size(2048)[0];
    let above = key.rsa.n() + &number(1);
    for kernel in kernels() {
        for block in
            [key.rsa.n().to_vec(), above.to_vec(), vec![0xff; 256], vec![1; 255], vec![0; 257], vec![]]
        {
            assert_fails_alone(kernel, (&key.lanes, block), 0..1);
        }
    }
}

#[test]
fn one_bad_lane_fails_only_its_own_job() {
    let key = &keys::of_size(2048)[0];
    let block = key.random_block(&mut fastrand::Rng::with_seed(4));
    for factor in 0..2 {
        let mut damaged = LaneKey::new(&key.rsa).unwrap();
        damaged.factors[factor].exponent_less_one[5] ^= 1;
        for kernel in kernels() {
            assert_fails_alone(kernel, (&damaged, block.clone()), 0..kernel.capacity);
        }
    }
}

#[test]
fn damage_to_any_part_of_a_key_is_caught() {
    let key = &keys::of_size(2048)[0];
    let block = key.random_block(&mut fastrand::Rng::with_seed(5));
    let faults: [fn(&mut LaneKey); 8] = [
        |key| key.modulus[3] ^= 1,
        |key| key.public_exponent ^= 2,
        |key| key.q_inverse[0] ^= 1,
        |key| key.factors[0].prime[9] ^= 1,
        |key| key.factors[0].prime[0] ^= 1,
        |key| key.factors[1].prime.fill(0),
        |key| key.factors[0].power_of_two[2] ^= 1,
        |key| key.factors[1].power_of_two.fill(0),
    ];
    for fault in faults {
        let mut damaged = LaneKey::new(&key.rsa).unwrap();
        fault(&mut damaged);
        kernels().for_each(|kernel| assert_fails_alone(kernel, (&damaged, block.clone()), 1..2));
    }
}

#[test]
fn keys_of_other_shapes_are_refused() {
    let mut rng = fastrand::Rng::with_seed(6);
    let mut key_of = |p_bits, q_bits| {
        from_primes(&random_prime(&mut rng, p_bits), &random_prime(&mut rng, q_bits), &number(65537))
    };
    let good = &keys::of_size(2048)[0].rsa;
    let (p, q) = (good.p().unwrap(), good.q().unwrap());
    let without_primes = || {
        let [n, e, d] = [good.n(), good.e(), good.d()].map(|number| number.to_owned().unwrap());
        RsaPrivateKeyBuilder::new(n, e, d).unwrap()
    };
    let with_primes = |primes: [&openssl::bn::BigNumRef; 2]| {
        let [p, q] = primes.map(|prime| prime.to_owned().unwrap());
        without_primes()
            .set_factors(p, q)
            .unwrap()
            .set_crt_params(number(1), number(1), number(1))
            .unwrap()
            .build()
    };
    let refused: [(_, Rsa<_>); 7] = [
        ("1024 bits", key_of(512, 512)),
        ("2560 bits", key_of(1280, 1280)),
        ("a longer p", key_of(1032, 1016)),
        ("a longer q", key_of(1016, 1032)),
        ("a long exponent", from_primes(p, q, &(&power_of_two(89) - &number(1)))),
        ("no primes", without_primes().build()),
        ("primes whose product is not the modulus", with_primes([p, &(q + &number(2))])),
    ];
    for (shape, key) in refused {
        assert!(LaneKey::new(&key).is_none(), "took a key with {shape}");
    }
}

#[test]
fn a_batch_leaves_nothing_on_the_stack() {
    for kernel in kernels() {
        for bits in SIZES {
            let key = &keys::of_size(bits)[0];
            let mut jobs = [Job { key: &key.lanes, block: &mut key.block(&number(2)), ok: false }];
            let left = bytes_left_on_stack(|| kernel.run(&mut jobs));
            assert!(jobs[0].ok);
            assert!(left <= 64, "{} left {left} bytes at {bits} bits", kernel.name());
        }
    }
}

/// The wipe's own call leaves a few return addresses below what it wipes.
pub(super) fn bytes_left_on_stack<R>(batch: impl FnOnce() -> R) -> usize {
    const DEPTH: usize = 512 << 10;
    /// The frames of the callers that do the wiping, which hold only pointers.
    const CALLERS: usize = 1024;

    #[inline(never)]
    fn paint_stack() -> u64 {
        black_box(&mut [0u8; DEPTH]).as_ptr().addr() as u64
    }

    let memory = File::open("/proc/self/mem").unwrap();
    let mut stack = vec![0; DEPTH - CALLERS];
    let bottom = paint_stack();
    let _results = batch();
    memory.read_exact_at(&mut stack, bottom).unwrap();
    stack.iter().filter(|&&byte| byte != 0).count()
}
