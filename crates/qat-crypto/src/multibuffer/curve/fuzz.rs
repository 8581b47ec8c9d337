//! The curves' share of the kernels' fuzz target, and the comparisons with AWS-LC and OpenSSL that the tests use too.

use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::ecdsa::EcdsaSig;
use openssl::nid::Nid;

use super::{CAPACITY, CurveKernel, Signing};
use crate::multibuffer::fuzz::{byte, pattern};
use crate::software::curves;
use crate::{Error, Group};

pub(in crate::multibuffer) const GROUPS: [Group; 3] = [Group::X25519, Group::P256, Group::P384];

/// A scalar, and a peer's key.
pub(super) type Case = (Vec<u8>, Vec<u8>);

/// Panics if a native kernel disagrees with AWS-LC.
pub(in crate::multibuffer) fn check(mut input: &[u8]) {
    let group = GROUPS[usize::from(byte(&mut input)) % GROUPS.len()];
    let mut cases = Vec::new();
    // One more than a batch, so that every fill occurs and so does a second batch.
    while !input.is_empty() && cases.len() <= CAPACITY {
        cases.push((scalar(group, &mut input), peer(group, &mut input)));
    }
    for kernel in CurveKernel::available(group) {
        assert_exchanges_match(kernel, &cases);
        assert_signatures_verify(kernel, &cases);
    }
}

/// Often next to zero or to the order.
fn scalar(group: Group, input: &mut &[u8]) -> Vec<u8> {
    let (kind, length) = (byte(input), group.secret_len());
    let offset = BigNum::from_u32((kind >> 2).into()).unwrap();
    let number = match kind % 4 {
        0 => offset,
        1 if group != Group::X25519 => &order(group) - &offset,
        _ => pattern(input, 8 * length as u32),
    };
    number.to_vec_padded(length as i32).unwrap()
}

/// Mostly a point on the curve with a chosen `x`, which sets the digits that the lanes start from.
fn peer(group: Group, input: &mut &[u8]) -> Vec<u8> {
    let (kind, length) = (byte(input), group.secret_len());
    let x = pattern(input, 8 * length as u32).to_vec_padded(length as i32).unwrap();
    let mut key = if group == Group::X25519 {
        x
    } else {
        let (curve, mut context) = (openssl_group(group), BigNumContext::new().unwrap());
        let point = EcPoint::from_bytes(&curve, &[&[2 + kind % 2], &x[..]].concat(), &mut context);
        let form = openssl::ec::PointConversionForm::UNCOMPRESSED;
        point
            .and_then(|point| point.to_bytes(&curve, form, &mut context))
            .unwrap_or_else(|_| [&[4], &x[..], &x].concat())
    };
    let place = usize::from(kind >> 4) * (key.len() - 1) / 15;
    match kind >> 1 & 7 {
        0 => key[place] ^= 1,
        1 => key.truncate(place),
        _ => {}
    }
    key
}

pub(super) fn assert_exchanges_match(kernel: CurveKernel, cases: &[Case]) {
    let group = kernel.group();
    let jobs: Vec<_> = cases.iter().map(|(scalar, peer)| (&scalar[..], &peer[..])).collect();
    let scalars: Vec<_> = jobs.iter().map(|job| job.0).collect();
    let (pairs, secrets, both) = (kernel.key_pairs(&scalars), kernel.derive(&jobs), kernel.exchange(&jobs));
    assert_eq!([pairs.len(), secrets.len(), both.len()], [jobs.len(); 3]);
    for (lane, &(scalar, peer)) in jobs.iter().enumerate() {
        let context = format!("{} on {group:?}, job {lane}: {scalar:02x?} and {peer:02x?}", kernel.name());
        let (pair, secret) = (curves::key_pair(group, scalar).ok(), curves::derive(group, scalar, peer));
        if matches!(secret, Err(Error::InvalidPeerKey)) {
            assert!(matches!(secrets[lane], Err(Error::InvalidPeerKey)), "{context}");
            assert!(matches!(both[lane], Err(Error::InvalidPeerKey)), "{context}");
        }
        assert_eq!(pairs[lane].as_ref().ok(), pair.as_ref(), "{context}");
        assert_eq!(secrets[lane].as_ref().ok(), secret.as_ref().ok(), "{context}");
        assert_eq!(both[lane].as_ref().ok(), pair.zip(secret.ok()).as_ref(), "{context}");
    }
}

/// Each scalar signs the next one, as a digest.
pub(super) fn assert_signatures_verify(kernel: CurveKernel, cases: &[Case]) {
    let group = kernel.group();
    if group == Group::X25519 {
        return;
    }
    let digests = cases.iter().cycle().skip(1);
    let jobs: Vec<_> =
        cases.iter().zip(digests).map(|((key, _), (digest, _))| Signing { key, digest }).collect();
    let signatures = kernel.sign_raw(&jobs);
    assert_eq!(signatures.len(), jobs.len());
    let curve = openssl_group(group);
    for (job, signature) in jobs.iter().zip(signatures) {
        let Ok(pair) = curves::key_pair(group, job.key) else { continue };
        let point = EcPoint::from_bytes(&curve, &pair[job.key.len()..], &mut BigNumContext::new().unwrap());
        let key = EcKey::from_public_key(&curve, &point.unwrap()).unwrap();
        let der = signature.unwrap();
        let signature = EcdsaSig::from_der(&der).unwrap();
        assert_eq!(signature.to_der().unwrap(), der);
        assert!(signature.verify(job.digest, &key).unwrap(), "{} with {:02x?}", kernel.name(), job.key);
    }
}

pub(super) fn order(group: Group) -> BigNum {
    let mut order = BigNum::new().unwrap();
    openssl_group(group).order(&mut order, &mut BigNumContext::new().unwrap()).unwrap();
    order
}

pub(super) fn openssl_group(group: Group) -> EcGroup {
    EcGroup::from_curve_name(if group == Group::P384 { Nid::SECP384R1 } else { Nid::X9_62_PRIME256V1 })
        .unwrap()
}
