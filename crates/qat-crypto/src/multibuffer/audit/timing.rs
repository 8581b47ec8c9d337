//! Times the native kernels on a fixed secret and on random ones. This reaches the machine code that Valgrind cannot
//! run.
//!
//! The two kinds are timed in pairs, in an order that a coin decides. If the secret makes no difference, then which
//! of a pair is slower is a fair coin too, however noisy the machine. So a sign test needs no model of the noise.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use openssl::rand::rand_bytes;
use rustix::time::{ClockId, clock_gettime};

use crate::Group;
use crate::multibuffer::curve::Signing;
use crate::multibuffer::key::Factor;
use crate::multibuffer::{CurveKernel, Job, Kernel, LaneKey, words};
use crate::software::curves;

/// A round lasts until it has had both.
const ROUND: Duration = Duration::from_millis(400);
const LEAST_PAIRS: usize = 100;
/// Standard deviations from an even split. Chance gets there once in two million.
const SIGNIFICANT: f64 = 5.0;
/// A CPU's clock follows the power that its data draws, so the least differences are not the code's.
const TOLERATED: f64 = 0.002;
/// The size of the planted leak, as a part of the batch's time.
const PLANTED: f64 = 0.01;
/// Rounds are added while the pairs so far leave it open whether there is a leak of that size.
const MOST_ROUNDS: usize = 60;

/// One full vector of an operation.
struct Subject {
    name: String,
    secret_len: usize,
    run: Box<Run>,
}

/// Takes a secret. It gives `None` if the kernel refused the work.
type Run = dyn FnMut(&[u8]) -> Option<Sample>;

struct Sample {
    time: Duration,
    /// Of the operands that the kernel was handed.
    set_bits: u32,
}

/// With `is_planted`, time is added for each set bit of the secret, and every subject must be caught.
pub(super) fn check(is_planted: bool) -> Result<(), Box<dyn Error>> {
    let mut failed = Vec::new();
    for mut subject in subjects()? {
        if is_planted {
            subject = with_leak(subject);
        }
        let Finding { pairs, difference, deviations, leaks } = measure(&mut subject)?;
        let verdict =
            leaks.map_or("too noisy to tell", |leaks| if leaks { "leaks" } else { "no leak found" });
        println!(
            "{:28} {pairs:6} pairs {:+7.3}% {deviations:+6.1} sigma  {verdict}",
            subject.name,
            100.0 * difference
        );
        // Noise is no fault of a kernel's. The planted run shows what this machine lets the test see.
        failed.extend((leaks.unwrap_or(false) != is_planted).then_some(subject.name));
    }
    let fault =
        if is_planted { "the planted leak was missed in" } else { "the time depends on the secret in" };
    if failed.is_empty() { Ok(()) } else { Err(format!("{fault} {}", failed.join(", ")).into()) }
}

struct Finding {
    pairs: usize,
    /// The median of how much longer the random secret took, as a part of the pair's mean.
    difference: f64,
    deviations: f64,
    leaks: Option<bool>,
}

fn measure(subject: &mut Subject) -> Result<Finding, Box<dyn Error>> {
    let (mut differences, mut round) = (Vec::new(), 0);
    loop {
        let (start, enough) = (Instant::now(), differences.len() + LEAST_PAIRS);
        while start.elapsed() < ROUND || differences.len() < enough {
            differences.push(time_pair(subject)?);
        }
        round += 1;
        differences.sort_by(f64::total_cmp);
        let pairs = differences.len();
        let (middle, sigma) = (pairs / 2, (pairs as f64).sqrt() / 2.0);
        // By the sign test, the true median lies between these.
        let reach = (SIGNIFICANT * sigma).ceil() as usize;
        let (least, most) = (differences[middle - reach], differences[middle + reach]);
        let is_ruled_out = most.max(-least) < PLANTED / 2.0;
        let leaks =
            (least > TOLERATED || most < -TOLERATED).then_some(true).or(is_ruled_out.then_some(false));
        if leaks.is_some() || round == MOST_ROUNDS {
            let slower: f64 = differences.iter().filter(|&&part| part != 0.0).map(|part| part.signum()).sum();
            return Ok(Finding {
                pairs,
                difference: differences[middle],
                deviations: slower / 2.0 / sigma,
                leaks,
            });
        }
    }
}

fn time_pair(subject: &mut Subject) -> Result<f64, Box<dyn Error>> {
    let (mut coin, mut secret, mut seconds) = ([0], vec![0; subject.secret_len], [0.0; 2]);
    rand_bytes(&mut coin)?;
    // Each kind runs twice, mirrored, so that a drift or an effect of going first cancels.
    let [outer, inner] = [coin[0] & 1, !coin[0] & 1];
    for is_random in [outer, inner, inner, outer] {
        // Both kinds are made by the same steps in the same memory. The fixed one is all zeros, the likeliest to
        // meet a short cut.
        rand_bytes(&mut secret)?;
        let mask = black_box(is_random.wrapping_neg());
        secret.iter_mut().for_each(|byte| *byte &= mask);
        let sample = (subject.run)(&secret).filter(|sample| sample.set_bits >= set_bits(&secret));
        let sample = sample.ok_or_else(|| format!("{} did not work on the whole secret", subject.name))?;
        seconds[usize::from(is_random)] += sample.time.as_secs_f64();
    }
    Ok(2.0 * (seconds[1] - seconds[0]) / (seconds[1] + seconds[0]))
}

/// Works for each set bit, as plain square-and-multiply would.
fn with_leak(Subject { name, secret_len, mut run }: Subject) -> Subject {
    let work =
        |steps: u64| timed(|| (0..steps).fold(3u64, |power, _| black_box(power.wrapping_mul(power)))).0;
    let least =
        |time: &mut dyn FnMut() -> Duration| (0..20).map(|_| time()).min().unwrap_or_default().as_secs_f64();
    let step = least(&mut || work(10_000)) / 10_000.0;
    let batch = least(&mut || run(&vec![0; secret_len]).map(|sample| sample.time).unwrap_or_default());
    let steps_a_bit = PLANTED * batch / step / (4 * secret_len) as f64;
    let run = move |secret: &[u8]| {
        let Sample { time, set_bits } = run(secret)?;
        Some(Sample { time: time + work((f64::from(set_bits) * steps_a_bit) as u64), set_bits })
    };
    Subject { name, secret_len, run: Box::new(run) }
}

fn set_bits<T: Copy + Into<u64>>(values: &[T]) -> u32 {
    values.iter().map(|&value| value.into().count_ones()).sum()
}

/// By the thread's own clock, which stops while others have the core.
fn timed<R>(work: impl FnOnce() -> R) -> (Duration, R) {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let start = now();
    let result = black_box(work());
    (now() - start, result)
}

fn subjects() -> Result<Vec<Subject>, Box<dyn Error>> {
    let mut subjects = Vec::new();
    for kernel in Kernel::available() {
        subjects.extend([2048, 3072, 4096].map(|bits| rsa(kernel, bits)));
    }
    for kernel in [Group::X25519, Group::P256, Group::P384].into_iter().flat_map(CurveKernel::available) {
        let (group, length) = (kernel.group(), kernel.group().secret_len());
        let peer = curves::key_pair(group, &curves::random_scalar(group)?)?[length..].to_vec();
        subjects.push(curve(kernel, "key", move |scalars| timed(|| kernel.key_pairs(scalars))));
        subjects.push(curve(kernel, "agreement", move |scalars| {
            let jobs: Vec<_> = scalars.iter().map(|&scalar| (scalar, &peer[..])).collect();
            timed(|| kernel.derive(&jobs))
        }));
        if group != Group::X25519 {
            subjects.push(curve(kernel, "signature", move |keys| {
                let jobs: Vec<_> =
                    keys.iter().map(|&key| Signing { key, digest: &[1; 48][..length] }).collect();
                timed(|| kernel.sign_raw(&jobs))
            }));
        }
    }
    Ok(subjects)
}

fn curve<T, E>(
    kernel: CurveKernel,
    operation: &str,
    run: impl Fn(&[&[u8]]) -> (Duration, Vec<Result<T, E>>) + 'static,
) -> Subject {
    let length = kernel.group().secret_len();
    let mut scalars = vec![0; length * kernel.lanes()];
    Subject {
        name: format!("{} {:?} {operation}", kernel.name(), kernel.group()),
        secret_len: scalars.len(),
        run: Box::new(move |secret| {
            scalars.copy_from_slice(secret);
            // Zero is no scalar. This leaves the fixed one even, and half of the others odd.
            scalars.chunks_mut(length).for_each(|scalar| scalar[length - 1] |= 2);
            let (time, results) = run(&scalars.chunks(length).collect::<Vec<_>>());
            // Not all, since a random scalar may be past the order.
            results.iter().any(Result::is_ok).then(|| Sample { time, set_bits: set_bits(&scalars) })
        }),
    }
}

/// Real keys would take too long to make, and none is as sparse as the fixed one. So the secret is taken as it is for
/// every private part of the key, and for the input. The kernel does all its work, and the result fails its check.
fn rsa(kernel: Kernel, bits: usize) -> Subject {
    let half = || vec![0; bits / 128].into();
    let factor = || Factor { prime: half(), exponent_less_one: half(), power_of_two: half() };
    let modulus = vec![u64::MAX; bits / 64].into();
    let mut key =
        LaneKey { modulus, public_exponent: 65537, factors: [factor(), factor()], q_inverse: half() };
    let mut blocks = vec![vec![0; bits / 8]; kernel.capacity()];
    let run = move |secret: &[u8]| {
        let (input, parts) = secret.split_at(bits / 8);
        let numbers = key
            .factors
            .iter_mut()
            .flat_map(|factor| [&mut factor.prime, &mut factor.exponent_less_one, &mut factor.power_of_two]);
        for (number, bytes) in numbers.chain([&mut key.q_inverse]).zip(parts.chunks(bits / 16)) {
            words::read_big_endian(number, bytes);
        }
        for Factor { prime, .. } in &mut key.factors {
            prime[0] |= 1;
            prime[bits / 128 - 1] |= 1 << 63;
        }
        blocks.iter_mut().for_each(|block| block.copy_from_slice(input));
        let mut jobs: Vec<_> = blocks.iter_mut().map(|block| Job { key: &key, block, ok: false }).collect();
        let parts = key.factors.iter().flat_map(|it| [&it.prime, &it.exponent_less_one, &it.power_of_two]);
        let of_key: u32 = parts.chain([&key.q_inverse]).map(|number| set_bits(number)).sum();
        let set_bits = of_key + set_bits(jobs[0].block);
        Some(Sample { time: timed(|| kernel.run(&mut jobs)).0, set_bits })
    };
    Subject { name: format!("{} RSA-{bits}", kernel.name()), secret_len: 9 * bits / 16, run: Box::new(run) }
}
