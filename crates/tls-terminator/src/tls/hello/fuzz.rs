//! The fuzz target for the ClientHello.

use std::cell::Cell;
use std::sync::LazyLock;

use openssl::ssl::{NameType, SniError, Ssl, SslContext, SslMethod, SslStream, SslVersion};

use super::{ClientHello, HANDSHAKE, MAX_RECORD, MAX_WIRE, Parser, fuzz_shares};
use crate::fuzz_input::Input;
use crate::names;
use crate::tls::libssl::Wire;

/// No split into reads or records changes the answer, libssl finds the name that we found, and it chooses the key
/// share that we foresaw.
pub fn check(input: &[u8]) {
    fuzz_shares::check_crafted(input);
    let mut input = Input(input);
    let (record_size, step) = (input.byte(), usize::from(input.byte()) + 1);
    // Without a size, the records are the fuzzer's own.
    let wire = if record_size == 0 { input.0.to_vec() } else { records(input.0, record_size.into()) };
    let whole = read(&wire, usize::MAX);
    assert_eq!(read(&wire, step), whole);
    if record_size != 0 && wire.len() <= MAX_WIRE {
        assert_eq!(read(&records(input.0, MAX_RECORD), usize::MAX), whole);
    }
    let Ok(Some(hello)) = whole else { return };
    fuzz_shares::check(&wire, &hello, step as u8);
    let server_name = hello.server_name;
    if let Some(name) = &server_name {
        assert!(name.len() <= 255 && name.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(*name, names::normalize(name));
    }
    if let Some(theirs) = name_by_libssl(&wire) {
        assert_eq!(server_name, theirs);
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![b"\0\0GET / HTTP/1.1\r\n".to_vec(), b"\0\0PROXY UNKNOWN\r\n".to_vec()];
    for version in [SslVersion::TLS1_2, SslVersion::TLS1_3] {
        for name in [None, Some("WWW.Example.com.")] {
            let mut context = SslContext::builder(SslMethod::tls_client()).unwrap();
            context.set_max_proto_version(Some(version)).unwrap();
            let mut ssl = Ssl::new(&context.build()).unwrap();
            name.into_iter().for_each(|name| ssl.set_hostname(name).unwrap());
            let mut client = SslStream::new(ssl, Wire::default()).unwrap();
            client.connect().expect_err("nobody answers");
            let wire = &client.get_ref().unsent[..];
            assert_eq!(name_by_libssl(wire), Some(name.map(names::normalize)), "the reference is mute");
            seeds.extend([[&[0, 7], wire].concat(), [&[100, 7], &wire[5..]].concat()]);
        }
    }
    seeds
}

fn read(wire: &[u8], step: usize) -> Result<Option<ClientHello>, ()> {
    let mut parser = Parser::default();
    let mut answers = (0..wire.len()).step_by(step).chain([wire.len()]).map(|end| parser.parse(&wire[..end]));
    answers.find_map(Result::transpose).transpose().map_err(drop)
}

pub(super) fn records(message: &[u8], size: usize) -> Vec<u8> {
    let record = |chunk: &[u8]| [&[HANDSHAKE, 3, 1][..], &(chunk.len() as u16).to_be_bytes(), chunk].concat();
    message.chunks(size).flat_map(record).collect()
}

/// `None` if libssl gives up before it would choose a certificate.
fn name_by_libssl(wire: &[u8]) -> Option<Option<Box<str>>> {
    thread_local! {
        static SEEN: Cell<Option<Option<Box<str>>>> = const { Cell::new(None) };
    }
    static CONTEXT: LazyLock<SslContext> = LazyLock::new(|| {
        let mut context = SslContext::builder(SslMethod::tls_server()).unwrap();
        context.set_servername_callback(|ssl, _| {
            let name = ssl.servername_raw(NameType::HOST_NAME).map(String::from_utf8_lossy);
            SEEN.set(Some(name.as_deref().map(names::normalize)));
            Err(SniError::ALERT_FATAL)
        });
        context.build()
    });
    let wire = Wire { received: wire.into(), ..Wire::default() };
    SslStream::new(Ssl::new(&CONTEXT).unwrap(), wire).unwrap().accept().expect_err("it has no certificate");
    SEEN.take()
}
