//! What a client sends before TLS.

use std::future::poll_fn;
use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::socket::poll_append;
use crate::tls::{Failure, Reason};

/// Its name in ALPN.
pub(crate) const PROTOCOL: &str = "postgresql";

pub(super) const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
pub(super) const GSS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 48];
pub(super) const CANCEL_CODE: [u8; 4] = [4, 210, 22, 46];
/// Of a process ID and its secret key, which protocol 3.2 lets be longer than four bytes.
pub(super) const KEY_LENGTHS: std::ops::RangeInclusive<usize> = 8..=260;
/// Enough for all of a usual startup message: closing with some of it unread would reset our answer.
const READ_SIZE: usize = 2048;
const NEEDS_TLS: &[u8] = b"SFATAL\0VFATAL\0C28000\0Mthis server takes only connections with TLS\0\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packet {
    Incomplete,
    AsksForTls,
    AsksForGss,
    Cancel,
    Startup,
    /// One of the requests, with more bytes behind it.
    Followed,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// It has been told to start TLS, and nothing more has been received.
    Tls,
    /// What has been received is no request, and should be a ClientHello.
    DirectTls,
    /// What has been received is one cancel request.
    Cancel,
}

impl Packet {
    pub(super) fn of(received: &[u8]) -> Self {
        if received.iter().take(2).any(|byte| *byte != 0) {
            return Self::Other;
        }
        let Some(&head @ [_, _, high, low, a, b, c, d]) = received.first_chunk() else {
            return Self::Incomplete;
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        let request = match head {
            SSL_REQUEST => Self::AsksForTls,
            GSS_REQUEST => Self::AsksForGss,
            _ if [a, b, c, d] == CANCEL_CODE && KEY_LENGTHS.contains(&length.saturating_sub(8)) => {
                Self::Cancel
            }
            [_, _, _, _, 0, 3, _, _] => return Self::Startup,
            _ => return Self::Other,
        };
        match received.len().cmp(&length) {
            std::cmp::Ordering::Less => Self::Incomplete,
            std::cmp::Ordering::Equal => request,
            std::cmp::Ordering::Greater => Self::Followed,
        }
    }
}

/// Appends to `received` until it is clear what that is. `Incomplete` means that the client has closed.
pub(crate) async fn read_packet(
    client: &mut (impl AsyncRead + Unpin),
    received: &mut BytesMut,
) -> io::Result<Packet> {
    loop {
        let packet = Packet::of(received);
        if packet != Packet::Incomplete
            || poll_fn(|cx| poll_append(client, cx, received, READ_SIZE)).await? == 0
        {
            return Ok(packet);
        }
    }
}

pub(crate) async fn negotiate(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    received: &mut BytesMut,
) -> Result<Request, Failure> {
    let mut has_asked_for_gss = false;
    loop {
        match read_packet(client, received).await? {
            Packet::AsksForTls => {
                received.clear();
                client.write_all(b"S").await?;
                return Ok(Request::Tls);
            }
            Packet::AsksForGss if !has_asked_for_gss => {
                received.clear();
                client.write_all(b"N").await?;
                has_asked_for_gss = true;
            }
            Packet::Cancel => return Ok(Request::Cancel),
            Packet::Other => return Ok(Request::DirectTls),
            Packet::Incomplete => return Err(Failure::closed()),
            Packet::Startup => {
                let length = (4 + NEEDS_TLS.len() as u32).to_be_bytes();
                let _ = client.write_all(&[b"E", &length[..], NEEDS_TLS].concat()).await;
                return Err(Failure::new(Reason::NotTls, "a PostgreSQL client that did not ask for TLS"));
            }
            // Someone on the path may have added it, for the server to take as the client's own (CVE-2021-23214).
            Packet::Followed => {
                return Err(Failure::new(Reason::Protocol, "plaintext behind PostgreSQL's request"));
            }
            Packet::AsksForGss => return Err(Failure::new(Reason::Protocol, "a second request for GSSAPI")),
        }
    }
}
