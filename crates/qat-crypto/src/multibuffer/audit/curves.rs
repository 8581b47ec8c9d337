//! The curves' kernels, with their scalars, keys and nonces marked as secret.

use std::error::Error;

use super::{expect_secret, made_public, mark_secret};
use crate::Group;
use crate::multibuffer::CurveKernel;
use crate::multibuffer::curve::Signing;
use crate::software::curves;

/// Runs a part-filled batch of each operation, and hands `use_result` a byte of each secret result.
pub(super) fn check(kernel: CurveKernel, use_result: fn(u8)) -> Result<(), Box<dyn Error>> {
    let (group, length) = (kernel.group(), kernel.group().secret_len());
    let mut scalars = [curves::random_scalar(group)?, curves::random_scalar(group)?];
    let pairs = [curves::key_pair(group, &scalars[0])?, curves::key_pair(group, &scalars[1])?];
    let shared = curves::derive(group, &scalars[0], &pairs[1][length..])?;
    scalars.iter_mut().for_each(|scalar| mark_secret(scalar));

    let refused = vec![0; group.public_key_len()];
    let jobs =
        [(&scalars[0][..], &pairs[1][length..]), (&scalars[1], &pairs[0][length..]), (&scalars[0], &refused)];
    let mut outcomes = kernel.exchange(&jobs);
    let mut is_right = outcomes.pop().is_some_and(|outcome| outcome.is_err());
    for (outcome, expected) in outcomes.into_iter().zip(&pairs) {
        let (pair, secret) = outcome?;
        expect_secret(kernel.name(), &secret[1])?;
        use_result(secret[1]);
        is_right &=
            pair.iter().chain(&*secret).copied().map(made_public).eq([&expected[..], &shared].concat());
    }
    if group != Group::X25519 {
        let jobs = scalars.each_ref().map(|key| Signing { key, digest: &shared });
        is_right &= kernel.sign_raw(&jobs).iter().all(Result::is_ok);
    }
    if is_right { Ok(()) } else { Err(format!("{} gave a wrong result on {group:?}", kernel.name()).into()) }
}
