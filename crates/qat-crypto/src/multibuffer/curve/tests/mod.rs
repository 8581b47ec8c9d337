//! Every curve kernel that this CPU can run, and the portable twins.

pub(super) mod fields;
mod published;
mod weights;

use std::collections::HashSet;

use openssl::bn::BigNum;
use openssl::ecdsa::EcdsaSig;

use super::fuzz::{Case, GROUPS, assert_exchanges_match, assert_signatures_verify, openssl_group, order};
use super::nist::{P256, ecdsa};
use super::{CAPACITY, CurveKernel, Raw, Signing};
use crate::multibuffer::tests::bytes_left_on_stack;
use crate::software::curves;
use crate::{EcKey, Error, Group};

const NIST: [Group; 2] = [Group::P256, Group::P384];

fn kernels(group: Group) -> impl Iterator<Item = CurveKernel> {
    CurveKernel::available(group).into_iter().chain(CurveKernel::portable(group))
}

fn is_twin(kernel: CurveKernel) -> bool {
    kernel.name().starts_with("portable")
}

fn random_cases(group: Group, count: usize, rng: &mut fastrand::Rng) -> Vec<Case> {
    let mut scalar = || std::iter::repeat_with(|| rng.u8(..)).take(group.secret_len()).collect::<Vec<_>>();
    let case = |_| (scalar(), curves::key_pair(group, &scalar()).unwrap()[group.secret_len()..].to_vec());
    (0..count).map(case).collect()
}

#[test]
fn every_fill_matches_aws_lc() {
    let mut rng = fastrand::Rng::with_seed(1);
    for kernel in GROUPS.into_iter().flat_map(kernels) {
        // The twins are slow, and what lies beyond one vector is the same code for every kernel.
        let most = if is_twin(kernel) { kernel.lanes() } else { 2 * kernel.capacity() };
        for fill in (0..=most).chain([kernel.capacity() + 1]) {
            let cases = random_cases(kernel.group(), fill, &mut rng);
            assert_exchanges_match(kernel, &cases);
            assert_signatures_verify(kernel, &cases);
        }
    }
}

/// The scalars whose last addition is a doubling or gives infinity are among these.
#[test]
fn scalars_at_the_edges_match_aws_lc() {
    for group in NIST {
        let (order, bits) = (order(group), 8 * group.secret_len() as i32);
        let number = |value: u32| BigNum::from_u32(value).unwrap();
        let mut scalars: Vec<_> =
            (0..66).flat_map(|small| [number(small), &order - &number(small)]).collect();
        let top_unit = &number(1) << ((bits - 1) / 6 * 6);
        for digit in (1..64).step_by(2) {
            let twice = &(&top_unit * &number(2 * digit)) % &order;
            scalars.extend([&order - &twice, twice]);
        }
        scalars.extend([&order + &number(1), &(&number(1) << bits) - &number(1), &number(1) << (bits - 1)]);
        let (_, peer) = random_cases(group, 1, &mut fastrand::Rng::with_seed(2)).remove(0);
        let cases: Vec<_> =
            scalars.iter().map(|scalar| (scalar.to_vec_padded(bits / 8).unwrap(), peer.clone())).collect();
        for kernel in kernels(group) {
            assert_exchanges_match(kernel, &cases);
            assert_signatures_verify(kernel, &cases[..CAPACITY]);
        }
    }
    let cases = [0, 0xff, 0x55, 0xaa, 0x80, 0x01].map(|byte| (vec![byte; 32], vec![9; 32]));
    kernels(Group::X25519).for_each(|kernel| assert_exchanges_match(kernel, &cases));
}

#[test]
fn a_bad_peer_fails_alone_in_every_lane() {
    for kernel in GROUPS.into_iter().flat_map(kernels) {
        let good = random_cases(kernel.group(), kernel.lanes() + 1, &mut fastrand::Rng::with_seed(3));
        let valid = &good[0].1;
        let mut bad =
            vec![vec![], vec![0], vec![0; valid.len()], valid[1..].to_vec(), [valid, &[0][..]].concat()];
        if kernel.group() == Group::X25519 {
            bad.push([&[1], &[0; 31][..]].concat());
        } else {
            bad.extend([2, 3, 6, 7].map(|form| [&[form], &valid[1..]].concat()));
            bad.push([&[4], &vec![0; valid.len() - 1][..]].concat());
        }
        for turn in 0..bad.len().max(good.len()) {
            let mut cases = good.clone();
            cases[turn % good.len()].1.clone_from(&bad[turn % bad.len()]);
            assert!(curves::derive(kernel.group(), &good[0].0, &bad[turn % bad.len()]).is_err());
            assert_exchanges_match(kernel, &cases);
        }
        assert_exchanges_match(kernel, &vec![(good[0].0.clone(), bad[2].clone()); 3]);
    }
}

#[test]
fn a_coordinate_that_is_not_reduced_is_refused() {
    for group in NIST {
        let (curve, mut context) = (openssl_group(group), openssl::bn::BigNumContext::new().unwrap());
        let [mut p, mut a, mut b] = [(); 3].map(|()| BigNum::new().unwrap());
        curve.components_gfp(&mut p, &mut a, &mut b, &mut context).unwrap();
        // Both curves have a point whose `x` is zero.
        let mut y = BigNum::new().unwrap();
        y.mod_sqrt(&b, &p, &mut context).unwrap();
        let bytes = |number: &BigNum| number.to_vec_padded(group.secret_len() as i32).unwrap();
        let [reduced, wrapped] =
            [BigNum::new().unwrap(), p].map(|x| [vec![4], bytes(&x), bytes(&y)].concat());
        for kernel in kernels(group) {
            let outcomes = kernel.derive(&[(&bytes(&a), &reduced), (&bytes(&a), &wrapped)]);
            assert!(matches!(outcomes[..], [Ok(_), Err(Error::InvalidPeerKey)]));
        }
    }
}

#[test]
fn a_job_of_the_wrong_length_or_with_a_damaged_key_fails_alone() {
    let key = |group: Group, byte| {
        let point =
            curves::key_pair(group, &vec![7; group.secret_len()]).unwrap()[group.secret_len()..].to_vec();
        EcKey::from_parts(group, vec![byte; group.secret_len()].into(), point)
    };
    let (small, large, damaged) = (key(Group::P256, 7), key(Group::P384, 7), key(Group::P256, 8));
    for kernel in kernels(Group::P256) {
        let jobs = [(&small, &[1; 32][..]), (&large, &[1; 48]), (&small, &[1; 20]), (&small, &[1; 32])];
        assert!(matches!(kernel.sign(&jobs)[..], [Ok(_), Err(_), Err(_), Ok(_)]));
        let outcomes = kernel.sign(&[(&damaged, &[1; 32]), jobs[0]]);
        assert!(matches!(outcomes[..], [Err(Error::UnsupportedKey(_)), Ok(_)]));
        assert!(matches!(kernel.key_pairs(&[&[7; 31], &[7; 32], &[7; 48]])[..], [Err(_), Ok(_), Err(_)]));
    }
    kernels(Group::X25519)
        .for_each(|kernel| assert!(matches!(kernel.sign(&[(&small, &[1; 32])])[..], [Err(_)])));
}

#[test]
fn no_nonce_is_used_twice() {
    for kernel in NIST.into_iter().flat_map(kernels) {
        let same = &[7; 48][..kernel.group().secret_len()];
        let jobs = [Signing { key: same, digest: same }; 2 * CAPACITY];
        let signatures = [kernel.sign_raw(&jobs), kernel.sign_raw(&jobs)].into_iter().flatten();
        let r = |der: Result<Vec<u8>, _>| EcdsaSig::from_der(&der.unwrap()).unwrap().r().to_vec();
        assert_eq!(signatures.map(r).collect::<HashSet<_>>().len(), 2 * jobs.len());
    }
}

#[test]
fn a_nonce_changes_with_the_key_and_the_digest_when_the_randomness_repeats() {
    let inputs = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)];
    let nonces = inputs.map(|(entropy, place, key, digest)| {
        ecdsa::nonce::<P256>(&[entropy; _], place, Signing { key: &[key; 32], digest: &[digest; 32] })
    });
    assert_eq!(HashSet::from(nonces).len(), inputs.len());
}

#[test]
fn the_known_answers_pass_a_sound_kernel_and_catch_a_bad_lane() {
    fn sound() -> CurveKernel {
        CurveKernel::portable(Group::P256)[1]
    }
    /// Flips a bit of the last lane, or gives that lane the result of one before it.
    fn damage<const FROM: usize>(out: &mut [Raw]) {
        match out {
            [_] => {}
            [.., last] if FROM == 7 => last[0][0] ^= 1,
            _ => out[7] = out[FROM],
        }
    }
    fn damaged<const FROM: usize>() -> [CurveKernel; 2] {
        let [mut keys, mut secrets] = [sound(); 2];
        keys.multiplier.base = |scalars, out| {
            (sound().multiplier.base)(scalars, out);
            damage::<FROM>(out);
        };
        secrets.multiplier.point = |scalars, points, out| {
            (sound().multiplier.point)(scalars, points, out);
            damage::<FROM>(out);
        };
        [keys, secrets]
    }
    GROUPS
        .into_iter()
        .flat_map(kernels)
        .for_each(|kernel| assert!(kernel.passes_known_answers(), "{kernel:?}"));
    for kernel in [damaged::<3>(), damaged::<6>(), damaged::<7>()].concat() {
        assert!(!kernel.passes_known_answers());
    }
}

/// A twin's frames are far larger than its kernel's, and it never serves, so it is left out.
#[test]
fn a_batch_leaves_nothing_on_the_stack() {
    for kernel in GROUPS.into_iter().flat_map(CurveKernel::available) {
        assert!(kernel.passes_known_answers());
        let (key, peer) = &random_cases(kernel.group(), 1, &mut fastrand::Rng::with_seed(4))[0];
        let left = [
            bytes_left_on_stack(|| kernel.key_pairs(&[key])),
            bytes_left_on_stack(|| kernel.exchange(&[(key, peer)])),
            bytes_left_on_stack(|| kernel.sign_raw(&[Signing { key, digest: key }])),
        ];
        assert!(
            left.iter().all(|&left| left <= 64),
            "{} on {:?} left {left:?}",
            kernel.name(),
            kernel.group()
        );
    }
}
