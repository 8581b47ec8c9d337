//! One batch of public keys, agreements, or both.

use super::residue::{Modulus, Residue};
use super::{CAPACITY, Curve, Multiplier, Raw, invert_z};
use crate::multibuffer::secrecy::declassify;
use crate::{Error, Group, Secret};

/// The scalar followed by its public key, and the shared secret. What was not asked for is empty.
pub(super) type Outcome = Result<(Secret, Secret), Error>;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) key: bool,
    pub(super) secret: bool,
}

/// Appends an outcome for each scalar and peer's key.
// Never inlined, so that its frame lies in the part of the stack that is wiped.
#[inline(never)]
pub(super) fn run<C: Curve>(
    multiplier: &Multiplier,
    group: Group,
    wanted: Wanted,
    jobs: &[(&[u8], &[u8])],
    outcomes: &mut Vec<Outcome>,
) {
    // Only the jobs that pass take a lane, so a point off the curve never meets a secret.
    let (mut scalars, mut peers) = ([[0; _]; CAPACITY], [[[0; _]; _]; CAPACITY]);
    let (first, mut count) = (outcomes.len(), 0);
    for &(scalar, peer) in jobs {
        let peer = if wanted.secret { C::peer(peer) } else { Some([Residue::ZERO; 2]) };
        outcomes.push(match peer {
            None => Err(Error::InvalidPeerKey),
            Some(_) if scalar.len() != C::Prime::BYTES => {
                Err(Error::InvalidInput("the scalar has the wrong length"))
            }
            Some([x, y]) => {
                (scalars[count], peers[count]) = (C::scalar(scalar), [x.0, y.0]);
                count += 1;
                Ok(Default::default())
            }
        });
    }

    let [keys, secrets] = [wanted.key, wanted.secret].map(|is_wanted| count * usize::from(is_wanted));
    let mut points = [[[0; _]; _]; 2 * CAPACITY];
    multiplier.base(&scalars[..keys], &mut points[..keys]);
    multiplier.point(&scalars[..secrets], &peers, &mut points[keys..]);
    invert_z::<C::Prime>(&mut points[..keys + secrets]);

    let taken = outcomes[first..].iter_mut().zip(jobs).filter(|(outcome, _)| outcome.is_ok());
    for (lane, (outcome, (scalar, _))) in taken.enumerate() {
        let key = wanted.key.then(|| pair::<C>(group, scalar, points[lane]));
        let shared = wanted.secret.then(|| shared::<C>(points[keys + lane]));
        *outcome = match (key.transpose(), shared.transpose()) {
            (Ok(pair), Ok(shared)) => Ok((pair.unwrap_or_default(), shared.unwrap_or_default())),
            (Err(error), _) | (_, Err(error)) => Err(error),
        };
    }
}

fn pair<C: Curve>(group: Group, scalar: &[u8], point: Raw) -> Result<Secret, Error> {
    let point @ [_, _, z_inverse] = point.map(Residue::raw);
    if declassify(z_inverse.is_zero()) {
        return Err(Error::InvalidInput("the scalar is zero"));
    }
    let mut pair = Secret::new(vec![0; scalar.len() + group.public_key_len()]);
    pair[..scalar.len()].copy_from_slice(scalar);
    C::write_public_key(&mut pair[scalar.len()..], point);
    Ok(pair)
}

fn shared<C: Curve>(point: Raw) -> Result<Secret, Error> {
    let point @ [_, _, z_inverse] = point.map(Residue::raw);
    let mut shared = Secret::new(vec![0; C::Prime::BYTES]);
    let is_usable = C::write_secret(&mut shared, point) & !z_inverse.is_zero();
    if declassify(is_usable) { Ok(shared) } else { Err(Error::InvalidPeerKey) }
}
