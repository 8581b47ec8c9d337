//! Reads a ClientHello before libssl does: its name picks the certificate, the policy and the route,
//! and a peer that never finishes one costs no SSL object.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
mod fuzz_shares;
mod offer;

use bytes::BytesMut;

pub(super) use self::offer::Offer;
use super::error::{Failure, Reason};
use crate::names;
use crate::socket::{Socket, poll_append};

/// A fatal `unrecognized_name` alert, as a record.
pub(crate) const UNRECOGNIZED_NAME_ALERT: &[u8] = &[21, 3, 3, 0, 2, 2, 112];

/// Likewise, `no_application_protocol`.
pub(crate) const NO_APPLICATION_PROTOCOL_ALERT: &[u8] = &[21, 3, 3, 0, 2, 2, 120];

/// Room for post-quantum key shares and a ticket that holds a large client certificate.
const MAX_HELLO: usize = 32 * 1024;
/// On the wire, where each record adds a header.
const MAX_WIRE: usize = 2 * MAX_HELLO;
const READ_SIZE: usize = 2048;
const MAX_RECORD: usize = 16 * 1024;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u16 = 0;
const EARLY_DATA: u16 = 42;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct ClientHello {
    /// Normalized, and printable ASCII.
    pub(crate) server_name: Option<Box<str>>,
    pub(super) offers_early_data: bool,
    body: Vec<u8>,
}

impl ClientHello {
    pub(super) fn offer(&self) -> Offer<'_> {
        Offer::of(&self.body)
    }

    /// Whether `protocol` is in its ALPN list.
    pub(crate) fn offers(&self, protocol: &str) -> bool {
        Offer::protocol_names(self.offer().protocols.unwrap_or_default()).any(|it| it == protocol.as_bytes())
    }

    /// Appends to `received` until it holds a whole ClientHello, and leaves it there.
    /// Gives `None` once it holds `enough` bytes without one; another call goes on from there.
    pub(crate) async fn read(
        socket: &mut Socket,
        received: &mut BytesMut,
        enough: usize,
    ) -> Result<Option<Self>, Failure> {
        let mut parser = Parser::default();
        loop {
            let hello = parser.parse(received)?;
            if hello.is_some() || received.len() >= enough {
                return Ok(hello);
            }
            let room = if received.len() == received.capacity() { READ_SIZE } else { 0 };
            if std::future::poll_fn(|cx| poll_append(socket, cx, received, room)).await? == 0 {
                return Err(Failure::closed());
            }
        }
    }
}

/// Remembers the records that it has seen, so that a trickled hello costs no more than a whole one.
#[derive(Default)]
struct Parser {
    offset: usize,
    message: Vec<u8>,
}

impl Parser {
    fn parse(&mut self, wire: &[u8]) -> Result<Option<ClientHello>, Failure> {
        loop {
            let (length, rest) = match &wire[self.offset..] {
                [HANDSHAKE, 3, _, high, low, rest @ ..] => {
                    (usize::from(u16::from_be_bytes([*high, *low])), rest)
                }
                [] | [HANDSHAKE] | [HANDSHAKE, 3, ..] => return Ok(None),
                _ => return Err(not_tls(wire)),
            };
            if length == 0 || length > MAX_RECORD {
                return Err(malformed());
            }
            let Some(fragment) = rest.get(..length) else { return Ok(None) };
            self.offset += 5 + length;
            self.message.extend(fragment);
            let Some((&[kind, a, b, c], body)) = self.message.split_first_chunk() else { continue };
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            if kind != CLIENT_HELLO {
                return Err(malformed());
            }
            if length > MAX_HELLO || self.offset > MAX_WIRE {
                return Err(Failure::new(Reason::Protocol, "the ClientHello is over 32 KiB"));
            }
            if body.len() >= length {
                let mut body = std::mem::take(&mut self.message);
                body.truncate(4 + length);
                body.drain(..4);
                return parse_body(body).map(Some).ok_or_else(malformed);
            }
        }
    }
}

fn parse_body(body: Vec<u8>) -> Option<ClientHello> {
    let mut hello = ClientHello::default();
    for extension in extensions(split_body(&body)?.2) {
        match extension? {
            // With two names, an upstream behind passthrough might pick the other.
            (SERVER_NAME, _) if hello.server_name.is_some() => return None,
            (SERVER_NAME, data) => hello.server_name = Some(parse_server_name(data)?),
            (EARLY_DATA, _) => hello.offers_early_data = true,
            _ => {}
        }
    }
    Some(ClientHello { body, ..hello })
}

/// The session ID, the suites and the extensions.
fn split_body(mut body: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let _version_and_random = body.split_off(..34)?;
    let (session, suites) = (vector(&mut body, 1)?, vector(&mut body, 2)?);
    let _compression = vector(&mut body, 1)?;
    Some((session, suites, if body.is_empty() { body } else { vector(&mut body, 2)? }))
}

/// Each extension's type and data. One that is cut short is `None`, and the last.
fn extensions(mut list: &[u8]) -> impl Iterator<Item = Option<(u16, &[u8])>> {
    std::iter::from_fn(move || {
        let whole = Some(std::mem::take(&mut list)).filter(|whole| !whole.is_empty())?;
        Some(whole.split_first_chunk().and_then(|(kind, mut rest)| {
            let data = vector(&mut rest, 2)?;
            list = rest;
            Some((u16::from_be_bytes(*kind), data))
        }))
    })
}

fn parse_server_name(mut data: &[u8]) -> Option<Box<str>> {
    let mut list = vector(&mut data, 2)?.strip_prefix(&[0])?;
    let name = vector(&mut list, 2)?;
    let valid =
        data.is_empty() && list.is_empty() && name.len() <= 255 && name.iter().all(u8::is_ascii_graphic);
    Some(names::normalize(str::from_utf8(name).ok().filter(|_| valid)?))
}

/// Takes a vector with a length of `width` bytes off the front of `input`.
fn vector<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = input.split_off(..width)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    input.split_off(..length)
}

fn not_tls(wire: &[u8]) -> Failure {
    let methods = ["GET ", "POST ", "HEAD ", "PUT ", "DELETE ", "OPTIONS ", "PATCH ", "CONNECT ", "PRI * "];
    if methods.iter().any(|method| wire.starts_with(method.as_bytes())) {
        Failure::new(Reason::PlainHttp, "plain HTTP on a TLS port")
    } else if wire.starts_with(b"PROXY ") || wire.starts_with(b"\r\n\r\n\0") {
        Failure::new(Reason::ProxyHeader, "a PROXY protocol header from a network that may not send one")
    } else {
        Failure::new(Reason::NotTls, "the first bytes are not a TLS handshake")
    }
}

fn malformed() -> Failure {
    Failure::new(Reason::Protocol, "malformed ClientHello")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The handshake message of a real client.
    fn message() -> Vec<u8> {
        let config =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth();
        let mut client =
            rustls::ClientConnection::new(config.into(), "WWW.Example.com".try_into().unwrap()).unwrap();
        let mut wire = Vec::new();
        client.write_tls(&mut wire).unwrap();
        wire.split_off(5)
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        let record =
            |chunk: &[u8]| [&[HANDSHAKE, 3, 1][..], &(chunk.len() as u16).to_be_bytes(), chunk].concat();
        message.chunks(size).flat_map(record).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn any_split_into_records_and_reads_gives_the_name(size in 1..2000usize, step in 1..300usize) {
            let wire = records(&message(), size);
            let mut parser = Parser::default();
            for end in (0..wire.len()).step_by(step) {
                prop_assert!(parser.parse(&wire[..end]).unwrap().is_none());
            }
            let name = parser.parse(&wire).unwrap().unwrap().server_name;
            prop_assert_eq!(name.as_deref(), Some("www.example.com"));
        }

        #[test]
        fn damage_never_yields_an_unprintable_name(damage: Vec<(u8, u8)>) {
            let mut wire = records(&message(), 4096);
            damage.iter().take(3).for_each(|&(place, byte)| wire[usize::from(place)] = byte);
            if let Ok(Some(ClientHello { server_name: Some(name), .. })) = Parser::default().parse(&wire) {
                prop_assert!(name.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }

    #[test]
    fn an_oversized_hello_is_refused_at_its_header() {
        let failure = Parser::default().parse(&records(&[CLIENT_HELLO, 1, 0, 0], 4)).unwrap_err();
        assert!(failure.detail.contains("32 KiB"));
    }
}
