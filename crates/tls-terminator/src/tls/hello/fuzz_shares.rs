//! The part of the ClientHello fuzz target that holds our forecast of the key exchange against libssl's choice.

use std::sync::{Arc, LazyLock};

use openssl::bn::BigNumContext;
use openssl::ec::{EcGroup, EcKey, PointConversionForm};
use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream};

use super::{ClientHello, HANDSHAKE, Parser, extensions, vector};
use crate::fuzz_input::Input;
use crate::tls::forecast::{Exchange, Preferences};
use crate::tls::libssl::Wire;
use crate::tls::{Identity, Policy, Version, self_signed};

const X25519: u16 = 0x001d;
/// A HelloRetryRequest is a ServerHello whose random begins so (RFC 8446, 4.1.3).
const RETRY_RANDOM: &[u8] = &[0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11];

/// A stock libssl under one of our policies.
struct Server {
    context: SslContext,
    preferences: Preferences,
    identities: [Arc<Identity>; 1],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Answer {
    Share(u16),
    Retry(u16),
    Tls12,
    Refusal,
}

static SERVERS: LazyLock<Vec<Server>> = LazyLock::new(|| {
    let names = |list: &str| list.split(',').map(String::from).collect();
    let (leaf, key) = self_signed(1).unwrap();
    let policies = [
        Policy::default(),
        Policy { groups: names("P-384,X448,X25519"), ..Policy::default() },
        Policy { groups: names("P-256,X25519MLKEM768,X25519"), ..Policy::default() },
        Policy { suites: names("TLS_AES_256_GCM_SHA384"), ..Policy::default() },
        Policy { versions: Some(Version::Tls12..=Version::Tls12), ..Policy::default() },
    ];
    let identity = Arc::new(Identity::new(String::new(), leaf.clone(), Vec::new(), key.clone()).unwrap());
    let server = |policy: Policy| {
        let mut context = SslContext::builder(SslMethod::tls_server()).unwrap();
        policy.apply(&mut context).unwrap();
        context.set_certificate(&leaf).and_then(|()| context.set_private_key(&key)).unwrap();
        Server {
            context: context.build(),
            preferences: Preferences::of(&policy).unwrap(),
            identities: [identity.clone()],
        }
    };
    policies.into_iter().map(server).collect()
});

/// Whatever libssl answers to `wire` with was foreseen. Gives its answer, and whether we would have worked ahead.
pub(super) fn check(wire: &[u8], hello: &ClientHello, choice: u8) -> (Answer, bool) {
    let server = &SERVERS[usize::from(choice) % SERVERS.len()];
    let foreseen = server.preferences.forecast(&hello.offer(), &[], &server.identities).exchange;
    let wire = Wire { received: wire.into(), ..Wire::default() };
    let mut stream = SslStream::new(Ssl::new(&server.context).unwrap(), wire).unwrap();
    stream.accept().expect_err("the client has more to say");
    let answer = answer_in(&stream.get_ref().unsent).unwrap_or(Answer::Refusal);
    match (answer, foreseen) {
        (Answer::Share(X25519), Exchange::Now(X25519, share)) => {
            // After a fatal error in what follows the hello, or a second hello, libssl may no longer have it.
            if let Ok(theirs) = stream.ssl().peer_tmp_key() {
                assert_eq!(theirs.raw_public_key().unwrap(), share);
            }
        }
        (Answer::Share(group), Exchange::Now(ours, _)) | (Answer::Retry(group), Exchange::Later(ours)) => {
            assert_eq!(group, ours);
        }
        (Answer::Tls12, Exchange::Later(_) | Exchange::Never) | (Answer::Refusal, _) => {}
        _ => panic!("libssl answered {answer:x?}, and we foresaw {foreseen:x?}"),
    }
    (answer, matches!(foreseen, Exchange::Now(..)))
}

/// The same for a well-formed hello whose lists `input` chooses, for which no work may be wasted either.
pub(super) fn check_crafted(input: &[u8]) -> Answer {
    let mut input = Input(input);
    let (choice, wire) = (input.byte(), craft(&mut input));
    let (answer, is_ahead) = check(&wire, &Parser::default().parse(&wire).unwrap().unwrap(), choice);
    assert_eq!(is_ahead, matches!(answer, Answer::Share(_)), "{answer:x?}");
    answer
}

fn craft(input: &mut Input<'_>) -> Vec<u8> {
    let prefixed =
        |width: usize, data: &[u8]| [&data.len().to_be_bytes()[size_of::<usize>() - width..], data].concat();
    let entry = |kind: u16, data: &[u8]| [&kind.to_be_bytes()[..], &prefixed(2, data)].concat();
    let rarely = |input: &mut Input<'_>| input.byte() % 16 == 15;
    let (mut groups, mut shares) = (Vec::new(), Vec::new());
    // Past the lengths at which libssl stops reading.
    for number in 0..if rarely(input) { input.byte() } else { input.byte() % 7 } {
        let (group, share) = group_and_share(input.byte(), number);
        let has_share = input.byte() % 2 == 1;
        shares.extend(entry(group, &share).into_iter().filter(|_| has_share));
        groups.extend(group.to_be_bytes().into_iter().filter({
            let is_listed = !rarely(input);
            move |_| is_listed
        }));
    }
    let versions: &[u8] = if rarely(input) { &[0x1a, 0x1a, 3, 3] } else { &[0x1a, 0x1a, 3, 4, 3, 3] };
    let signature: &[u8] = if rarely(input) { &[4, 3] } else { &[4, 3, 8, 4] };
    let suites = [0x2a, 0x2a, 0x13, 1 + input.byte() % 3, 0xc0, 0x2f];
    let extensions = [
        entry(0x3a3a, &[]),
        entry(10, &prefixed(2, &groups)),
        entry(13, &prefixed(2, signature)),
        entry(43, &prefixed(1, versions)),
        entry(51, &prefixed(2, &shares)),
    ];
    let body =
        [&[3, 3][..], &[7; 32], &[0], &prefixed(2, &suites), &[1, 0], &prefixed(2, &extensions.concat())];
    let message = [&[1][..], &prefixed(3, &body.concat())].concat();
    super::fuzz::records(&message, super::MAX_RECORD)
}

/// A known, unknown or GREASE group, and a share that is valid in it. X25519 shares differ by `number`.
fn group_and_share(choice: u8, number: u8) -> (u16, Vec<u8>) {
    static POINTS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        [Nid::X9_62_PRIME256V1, Nid::SECP384R1].map(|curve| {
            let key = EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap();
            let mut context = BigNumContext::new().unwrap();
            key.public_key().to_bytes(key.group(), PointConversionForm::UNCOMPRESSED, &mut context).unwrap()
        })
    });
    let x25519 = [&[number][..], &[9; 31]].concat();
    match choice % 8 {
        0 | 1 => (X25519, x25519),
        2 => (0x0017, POINTS[0].clone()),
        3 => (0x0018, POINTS[1].clone()),
        4 => (0x001e, vec![9; 56]),
        // Few enough that the hello stays within its limit.
        5 if number < 16 => (0x11ec, [vec![0; 1184], x25519].concat()),
        6 => (0x4a4a, vec![0]),
        _ => (0x7000 + u16::from(choice), vec![1; 5]),
    }
}

/// `None` unless `wire` begins with a ServerHello.
fn answer_in(wire: &[u8]) -> Option<Answer> {
    let [HANDSHAKE, _, _, _, _, 2, message @ ..] = wire else { return None };
    let mut body = vector(&mut { message }, 3)?;
    let is_retry = body.split_off(..34)?[2..].starts_with(RETRY_RANDOM);
    let (_session, _suite_and_compression) = (vector(&mut body, 1)?, body.split_off(..3)?);
    let share = extensions(vector(&mut body, 2).unwrap_or_default()).flatten().find(|(kind, _)| *kind == 51);
    let Some((_, share)) = share else { return Some(Answer::Tls12) };
    let group = u16::from_be_bytes(*share.first_chunk()?);
    Some(if is_retry { Answer::Retry(group) } else { Answer::Share(group) })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_forecast_is_what_libssl_chooses() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut input = || Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(800));
        let seen: HashSet<_> = (0..2000).map(|_| check_crafted(&input())).collect();
        let groups = [0x0017, 0x0018, X25519, 0x001e, 0x11ec];
        let all = groups.into_iter().flat_map(|group| [Answer::Share(group), Answer::Retry(group)]);
        assert_eq!(seen, all.chain([Answer::Tls12, Answer::Refusal]).collect());
    }
}
