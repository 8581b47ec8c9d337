//! Runs the kernels with every secret marked as uninitialised, so that Valgrind reports any branch or
//! address that depends on one. `timing` is the check for what Valgrind cannot run.
#![allow(unsafe_code)]

mod curves;
mod timing;

use std::error::Error;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};

use openssl::pkey::Private;
use openssl::rsa::{Padding, Rsa};

use super::{CurveKernel, Job, Kernel, LaneKey};
use crate::Group;

const USAGE: &str = "usage: constant-time-check kernels|leak-branch|leak-address KEY.pem... | curves|curves-leak-branch \
    | timing|timing-leak";

/// Valgrind's client requests, from `valgrind.h` and `memcheck.h`.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;
const GET_VBITS: usize = 0x4d43_0008;

/// The optimized binary carries this check. When it serves, marks would drown Valgrind's real findings.
static IS_CHECKING: AtomicBool = AtomicBool::new(false);

/// Runs the given RSA keys, or the curves, on every kernel. The `leak` modes then misuse a result, which must be
/// reported: that shows that the marks are set, and that they last through the kernel.
pub fn constant_time_check() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let mode = arguments.next().unwrap_or_default();
    let use_result: fn(u8) = match mode.as_str() {
        "kernels" | "curves" => |_| {},
        "leak-branch" | "curves-leak-branch" => |secret| (0..secret).for_each(|step| _ = black_box(step)),
        "leak-address" => |secret| _ = black_box(black_box(&[0u8; 256])[usize::from(secret)]),
        "timing" => return timing::check(false),
        "timing-leak" => return timing::check(true),
        _ => return Err(USAGE.into()),
    };
    if client_request(RUNNING_ON_VALGRIND, [0; 3]) == 0 {
        return Err("not running under Valgrind on x86-64, so nothing would be checked".into());
    }
    IS_CHECKING.store(true, Ordering::Relaxed);
    let mut random = [0];
    super::secrecy::fill_random(&mut random)?;
    expect_secret("a nonce or a blinding value", &random[0])?;
    if mode.starts_with("curves") {
        for group in [Group::X25519, Group::P256, Group::P384] {
            for kernel in CurveKernel::available(group).into_iter().chain(CurveKernel::portable(group)) {
                curves::check(kernel, use_result)?;
                println!("ran {} on {group:?}", kernel.name());
            }
        }
        return Ok(());
    }
    let mut keys = Vec::new();
    for path in arguments {
        keys.push(Rsa::private_key_from_pem(&std::fs::read(path)?)?);
    }
    if keys.is_empty() {
        return Err(USAGE.into());
    }
    for kernel in Kernel::available().into_iter().chain(Kernel::portable()) {
        check(kernel, &keys, use_result)?;
        println!("ran {}", kernel.name());
    }
    Ok(())
}

fn check(kernel: Kernel, keys: &[Rsa<Private>], use_result: fn(u8)) -> Result<(), Box<dyn Error>> {
    let (mut lane_keys, mut blocks, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for key in keys {
        let mut block = vec![0; key.size() as usize];
        openssl::rand::rand_bytes(&mut block[1..])?;
        let mut result = block.clone();
        key.private_encrypt(&block, &mut result, Padding::NONE)?;
        expected.push(result);
        mark_secret(&mut block);
        blocks.push(block);

        let mut key = LaneKey::new(key).ok_or("the kernels do not take this key")?;
        mark_secret(&mut key.q_inverse);
        for factor in &mut key.factors {
            mark_secret(&mut factor.prime);
            mark_secret(&mut factor.exponent_less_one);
            mark_secret(&mut factor.power_of_two);
        }
        lane_keys.push(key);
    }

    let mut jobs: Vec<_> =
        lane_keys.iter().zip(&mut blocks).map(|(key, block)| Job { key, block, ok: false }).collect();
    kernel.run(&mut jobs);
    for (job, expected) in jobs.into_iter().zip(expected) {
        expect_secret(kernel.name(), &job.block[1])?;
        use_result(job.block[1]);
        mark(MAKE_MEM_DEFINED, job.block);
        if !job.ok || job.block != expected {
            return Err(format!("{} gave a wrong result", kernel.name()).into());
        }
    }
    Ok(())
}

pub(super) fn mark_secret<T>(values: &mut [T]) {
    if IS_CHECKING.load(Ordering::Relaxed) {
        mark(MAKE_MEM_UNDEFINED, values);
    }
}

pub(super) fn made_public<T>(mut value: T) -> T {
    mark(MAKE_MEM_DEFINED, std::slice::from_mut(&mut value));
    value
}

/// Where the marks were lost on the way, Valgrind's silence would prove nothing.
fn expect_secret(source: &str, byte: &u8) -> Result<(), String> {
    let mut marks = [0u8];
    let addresses = [std::ptr::from_ref(byte).expose_provenance(), marks.as_mut_ptr().expose_provenance()];
    client_request(GET_VBITS, [addresses[0], addresses[1], 1]);
    if marks == [0] { Err(format!("what comes of {source} is not marked as secret")) } else { Ok(()) }
}

fn mark<T>(request: usize, values: &mut [T]) {
    client_request(request, [values.as_mut_ptr().expose_provenance(), size_of_val(values), 0]);
}

/// Returns zero outside Valgrind.
#[cfg(target_arch = "x86_64")]
fn client_request(request: usize, [first, second, third]: [usize; 3]) -> usize {
    let arguments = [request, first, second, third, 0, 0];
    let mut answer = 0;
    // SAFETY: on a real CPU this does nothing, as the rotations add up to two whole turns. Valgrind reads
    // the six arguments, changes only its own records or the caller's buffer, and answers in `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

#[cfg(not(target_arch = "x86_64"))]
fn client_request(_request: usize, _arguments: [usize; 3]) -> usize {
    0
}
