//! The fuzz target for the opening of a PostgreSQL connection, from either side.

use std::ops::ControlFlow;

use bytes::BytesMut;

use super::opening::{CANCEL_CODE, GSS_REQUEST, KEY_LENGTHS, Request, SSL_REQUEST, negotiate};
use super::watch::Scanner;
use crate::fuzz_input::{Input, Playback, spin};

/// The first byte is how much each read gives. The rest is taken as a client's bytes, and then as a server's.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let step = usize::from(input.byte()) + 1;
    as_a_client(input.0, step);
    as_a_server(input.0, step);
}

/// Only a whole request is granted, and no byte that came with one is left for TLS or for the upstream.
fn as_a_client(bytes: &[u8], step: usize) {
    let (mut client, mut received) = (Playback::new(bytes, step), BytesMut::new());
    client.written.push(b'-');
    let request = spin(negotiate(&mut client, &mut received));
    let (rest, answer) = match client.written[1..].strip_prefix(b"N") {
        Some(answer) => (bytes.strip_prefix(&GSS_REQUEST).expect("a request for GSSAPI"), answer),
        None => (bytes, &client.written[1..]),
    };
    assert!(received.len() <= KEY_LENGTHS.end() + 8 + step, "it waits without bound");
    match request {
        Ok(Request::Tls) => assert!(rest.starts_with(&SSL_REQUEST) && answer == b"S" && received.is_empty()),
        Ok(Request::DirectTls) => assert!(rest.starts_with(&received) && answer.is_empty()),
        Ok(Request::Cancel) => {
            assert!(rest.starts_with(&received) && answer.is_empty() && received[4..8] == CANCEL_CODE);
            assert_eq!(received[..4], (received.len() as u32).to_be_bytes());
        }
        Err(_) => assert!(matches!(answer, [] | [b'E', ..])),
    }
}

/// However the bytes are cut, the same key is found.
fn as_a_server(bytes: &[u8], step: usize) {
    let (whole, mut scanner) = (Scanner::default().feed(bytes), Scanner::default());
    assert_eq!(bytes.chunks(step).try_for_each(|piece| scanner.feed(piece)), whole);
    if let ControlFlow::Break(Some(key)) = whole {
        let message = [b"K", &(4 + key.len() as u32).to_be_bytes()[..], &key].concat();
        assert!(KEY_LENGTHS.contains(&key.len()) && memchr::memmem::find(bytes, &message).is_some());
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let cancel =
        |length: u32| [&length.to_be_bytes()[..], &CANCEL_CODE, &vec![7; length as usize - 8]].concat();
    let openings = [
        SSL_REQUEST.to_vec(),
        [GSS_REQUEST, SSL_REQUEST].concat(),
        [&SSL_REQUEST[..], b"Q\0\0\0\x05\0"].concat(),
        cancel(16),
        cancel(268),
        cancel(269),
        b"\0\0\0\x10\0\x03\0\0user\0a\0\0".to_vec(),
        b"\x16\x03\x01\0\x01\x01".to_vec(),
        b"R\0\0\0\x08\0\0\0\0S\0\0\0\x08K\0Z\0K\0\0\0\x0c12345678Z\0\0\0\x05I".to_vec(),
    ];
    [0, 7, 255]
        .iter()
        .flat_map(|step| openings.iter().map(|opening| [&[*step], &opening[..]].concat()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_pass_however_they_are_damaged() {
        let mut random = fastrand::Rng::with_seed(1);
        for seed in seeds() {
            (0..=seed.len()).for_each(|length| check(&seed[..length]));
            for _ in 0..300 {
                let mut damaged = seed.clone();
                damaged[random.usize(..seed.len().min(24))] = random.u8(..);
                check(&damaged);
            }
        }
    }

    #[test]
    fn a_key_is_found_behind_a_message_that_looks_like_one() {
        let found = Scanner::default().feed(&seeds().pop().unwrap()[1..]);
        assert_eq!(found, ControlFlow::Break(Some(b"12345678".to_vec().into())));
    }
}
