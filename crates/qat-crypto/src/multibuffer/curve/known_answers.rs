//! The test that a kernel must pass before it serves: every lane of every operation, against AWS-LC.

use aws_lc_rs::digest::{SHA256, SHA384, digest};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};

use super::{CurveKernel, Signing};
use crate::Group;
use crate::software::curves;

const MESSAGE: &[u8] = b"known answer";

impl CurveKernel {
    /// Takes a few milliseconds, most of them to build the generator's table.
    pub(crate) fn passes_known_answers(self) -> bool {
        self.check_known_answers().is_some()
    }

    fn check_known_answers(self) -> Option<()> {
        // Every lane has a scalar of its own, odd and even in turn, and its neighbour's key for the peer's.
        let (group, length) = (self.group, self.group.secret_len());
        let scalar =
            |lane| (1..=length).map(|at| (at * at * (2 * lane + 37) + lane) as u8).collect::<Vec<_>>();
        let pair = |lane| curves::key_pair(group, &scalar(lane)).ok();
        let pairs: Vec<_> = (0..self.lanes()).map(pair).collect::<Option<_>>()?;
        let neighbours = pairs.iter().cycle().skip(1);
        let jobs: Vec<_> =
            pairs.iter().zip(neighbours).map(|(ours, peer)| (&ours[..length], &peer[length..])).collect();
        for ((outcome, pair), (scalar, peer)) in self.exchange(&jobs).into_iter().zip(&pairs).zip(&jobs) {
            let expected = (pair.clone(), curves::derive(group, scalar, peer).ok()?);
            outcome.ok().filter(|outcome| *outcome == expected)?;
        }

        let (hash, algorithm) = match self.group {
            Group::X25519 => return Some(()),
            Group::P256 => (&SHA256, &ECDSA_P256_SHA256_ASN1),
            Group::P384 => (&SHA384, &ECDSA_P384_SHA384_ASN1),
        };
        // The lanes' part in a signature is a public key, so one signature covers the rest.
        let digest = digest(hash, MESSAGE);
        let signature =
            self.sign_raw(&[Signing { key: &pairs[0][..length], digest: digest.as_ref() }]).pop()?.ok()?;
        UnparsedPublicKey::new(algorithm, &pairs[0][length..]).verify(MESSAGE, &signature).ok()
    }
}
