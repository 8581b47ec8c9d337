//! Hellos with several key shares, with none that is of use, and with a bad one.

use std::io::{self, Read, Write};
use std::net::SocketAddr;

use openssl::ssl::{Ssl, SslContext, SslMethod, SslOptions, SslVerifyMode};
use rustls::HandshakeKind;
use test_support::{Authority, Client, NamedGroup, Version, connect_from};

use crate::http1::download;
use crate::origin::{TEXT, path_of, some_part};

/// A star sends a share. The last two cost a HelloRetryRequest.
const OFFERS: [&str; 5] = [
    "*X25519:*P-256:*P-384",
    "*X25519:*X25519MLKEM768",
    "*X448:*P-521:*P-384",
    "*P-384:*X25519:X25519MLKEM768",
    "*ffdhe2048:P-256",
];
const GREASE: SslOptions = SslOptions::from_bits_retain(1 << 41);
const ILLEGAL_PARAMETER: [u8; 7] = [21, 3, 3, 0, 2, 2, 47];

/// With OpenSSL's client, which has groups that rustls lacks.
pub(crate) fn offer_several(authority: &Authority, address: SocketAddr, round: usize) -> io::Result<()> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.cert_store_mut().add_cert(authority.cert.clone())?;
    context.set_verify(SslVerifyMode::PEER);
    context.set_groups_list(OFFERS[round % OFFERS.len()])?;
    if round % 3 == 1 {
        context.set_options(GREASE);
    }
    let mut stream = Ssl::new(&context.build())?.connect(connect_from([127, 0, 0, 1], address)).unwrap();
    let (part, mut response) = (some_part(4000), Vec::new());
    stream.write_all(format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", path_of(&part)).as_bytes())?;
    while !response.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        response.extend(byte);
    }
    let mut body = vec![0; part.len()];
    stream.read_exact(&mut body)?;
    assert!(response.starts_with(b"HTTP/1.1 200") && body == TEXT[part]);
    Ok(())
}

/// One client is asked for a better share and sends it; another leaves instead.
pub(crate) fn retry(client: Client, address: SocketAddr) -> io::Result<()> {
    let client = client.one_share().groups(&[NamedGroup::X25519, NamedGroup::X25519MLKEM768]);
    let mut connection = client.connect(address)?;
    assert_eq!(connection.tls.conn.handshake_kind(), Some(HandshakeKind::FullWithHelloRetryRequest));
    download(&mut connection, some_part(4000))?;
    first_answer(address, &client.hello()).map(drop)
}

/// For X25519 a point of small order, and otherwise one that is off the curve.
pub(crate) fn offer_bad_point(client: Client, address: SocketAddr, round: usize) -> io::Result<()> {
    use NamedGroup::*;
    let shares = [(X25519, 32), (secp256r1, 65), (secp384r1, 97), (X25519MLKEM768, 1216)];
    let (group, length) = shares[(round + round / shares.len()) % shares.len()];
    let mut hello = client.version(Version::Tls13).groups(&[group]).hello();
    let header = [group.into(), length as u16].map(u16::to_be_bytes).concat();
    // With the length of the list before it, so that random bytes do not pass for it.
    let header = [&(length as u16 + 4).to_be_bytes()[..], &header].concat();
    let end = hello.windows(6).position(|window| window == header).unwrap() + 6 + length;
    hello[end - 32..end].fill(0);
    assert_eq!(first_answer(address, &hello)?, ILLEGAL_PARAMETER, "{group:?}");
    Ok(())
}

fn first_answer(address: SocketAddr, hello: &[u8]) -> io::Result<[u8; 7]> {
    let (mut socket, mut answer) = (connect_from([127, 0, 0, 1], address), [0; 7]);
    socket.write_all(hello)?;
    socket.read_exact(&mut answer).map(|()| answer)
}
