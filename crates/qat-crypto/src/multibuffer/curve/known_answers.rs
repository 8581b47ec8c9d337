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
        // Neighbouring lanes take turns at being the two sides of one exchange. One scalar is odd, one even.
        let length = self.group.secret_len();
        let scalars =
            [37, 202].map(|step| (1..=length).map(|at| (at * at * step + step) as u8).collect::<Vec<_>>());
        let pairs = [
            curves::key_pair(self.group, &scalars[0]).ok()?,
            curves::key_pair(self.group, &scalars[1]).ok()?,
        ];
        let shared = curves::derive(self.group, &scalars[0], &pairs[1][length..]).ok()?;
        let sides = || (0..self.lanes()).map(|lane| lane % 2);

        let jobs: Vec<_> = sides().map(|side| (&scalars[side][..], &pairs[1 - side][length..])).collect();
        for (side, outcome) in sides().zip(self.exchange(&jobs)) {
            outcome.ok().filter(|(pair, secret)| *pair == pairs[side] && *secret == shared)?;
        }

        let (hash, algorithm) = match self.group {
            Group::X25519 => return Some(()),
            Group::P256 => (&SHA256, &ECDSA_P256_SHA256_ASN1),
            Group::P384 => (&SHA384, &ECDSA_P384_SHA384_ASN1),
        };
        // The lanes' part in a signature is a public key, so one signature covers the rest.
        let digest = digest(hash, MESSAGE);
        let signature =
            self.sign_raw(&[Signing { key: &scalars[0], digest: digest.as_ref() }]).pop()?.ok()?;
        UnparsedPublicKey::new(algorithm, &pairs[0][length..]).verify(MESSAGE, &signature).ok()
    }
}
