//! The released formats of ticket key files, and of the tickets that replicas of two releases pass each other.

use std::io::Read;
use std::net::TcpStream;

use openssl::base64::encode_block;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;
use openssl::symm::{Cipher, decrypt};
use test_support::{Authority, Client, KeyType, Scratch, Terminator, Upstream, Version, payload};

#[test]
fn each_released_key_file_seals_and_opens_with_the_same_keys() {
    let (ca, upstream, files) = (Authority::root(), Upstream::echo(), Scratch::new());
    let identity = ca.localhost(KeyType::P256);
    let serve = |contents: &[u8]| {
        let path = files.write(&format!("{}.key", fastrand::u64(..)), contents);
        Terminator::serve(&identity, &upstream, &["--ticket-keys", &path])
    };
    for length in [48, 80] {
        let keys = [0, 1, 2, 3].map(|seed| payload(seed, length));
        let raw = keys.each_ref().map(|key| serve(key));
        keys.iter().zip(&raw).for_each(|(key, server)| assert_seals_with(key, &ca, server));
        let lines = |count, end| keys[..count].iter().map(|key| encode_block(key) + end).collect::<String>();
        for (text, sealing, opening) in [
            (lines(1, ""), 0, 0..1),
            (lines(2, "\n"), 0, 0..2),
            (lines(3, "\n"), 1, 0..3),
            (format!("# rotated daily\r\n\r\n{}", lines(4, "\r\n")), 2, 1..4),
        ] {
            let server = serve(text.as_bytes());
            assert_seals_with(&keys[sealing], &ca, &server);
            for (index, issuer) in raw.iter().enumerate() {
                let client = Client::new(&ca).resuming();
                client.connect(issuer.address()).unwrap().echo("ping").unwrap();
                let resumed = client.connect(server.address()).unwrap().resumed();
                assert_eq!(resumed, opening.contains(&index), "key {index} of {text:?}");
            }
        }
    }
}

/// A ticket is the key's name, an IV, the session under AES-CBC, and an HMAC-SHA256 of those.
fn assert_seals_with(key: &[u8], ca: &Authority, server: &Terminator) {
    let (name, secrets) = key.split_at(16);
    let (mac_key, aes_key) = secrets.split_at(secrets.len() / 2);
    let wire = tls12_handshake(ca, server);
    let at = wire.windows(16).position(|bytes| bytes == name).expect("a ticket under this key");
    let ticket = &wire[at..][..u16::from_be_bytes([wire[at - 2], wire[at - 1]]).into()];
    let (sealed, tag) = ticket.split_at(ticket.len() - 32);
    let mac_key = PKey::hmac(mac_key).unwrap();
    assert_eq!(
        Signer::new(MessageDigest::sha256(), &mac_key).unwrap().sign_oneshot_to_vec(sealed).unwrap(),
        tag
    );
    let cipher = if key.len() == 48 { Cipher::aes_128_cbc() } else { Cipher::aes_256_cbc() };
    let session = decrypt(cipher, aes_key, Some(&sealed[16..32]), &sealed[32..]).unwrap();

    // What it is bound to: the listener, the name, and no client policy.
    let field = |text: &str| [&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat();
    let context = sha256(&["default", "localhost", ""].map(field).concat());
    assert!(session.windows(32).any(|bytes| bytes == context), "the session's context has changed");
}

/// All that the server sends, which in this version has the ticket in the clear.
fn tls12_handshake(ca: &Authority, server: &Terminator) -> Vec<u8> {
    let socket = TcpStream::connect(server.address()).unwrap();
    let mut tls = Client::new(ca).version(Version::Tls12).resuming().start(socket).unwrap().tls;
    let (mut wire, mut piece) = (Vec::new(), [0; 1024]);
    while tls.conn.is_handshaking() {
        while tls.conn.wants_write() {
            tls.conn.write_tls(&mut tls.sock).unwrap();
        }
        let count = tls.sock.read(&mut piece).unwrap();
        assert!(count > 0 && tls.conn.read_tls(&mut &piece[..count]).unwrap() == count);
        tls.conn.process_new_packets().unwrap();
        wire.extend(&piece[..count]);
    }
    wire
}
