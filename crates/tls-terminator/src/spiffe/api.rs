//! The Workload API's one call that we make, `FetchX509SVID`: gRPC, on HTTP/2 without TLS.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;

use bytes::Bytes;
use http::{HeaderMap, Request};
use prost::Message;
use tokio::net::{TcpStream, UnixStream};
use zeroize::{Zeroize, Zeroizing};

use crate::address::Address;
use crate::socket::Socket;

/// Room for the bundles of a thousand trust domains.
const MAX_MESSAGE: usize = 16 << 20;
/// Whether a message is compressed, and its length.
const PREFIX: usize = 5;
const PERMISSION_DENIED: &[u8] = b"7";

#[derive(Message)]
pub(super) struct Response {
    #[prost(message, repeated, tag = "1")]
    pub(super) svids: Vec<Entry>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub(super) crls: Vec<Vec<u8>>,
    #[prost(btree_map = "string, bytes", tag = "3")]
    pub(super) federated_bundles: BTreeMap<String, Vec<u8>>,
}

/// Certificates are in DER, end to end.
#[derive(Message)]
pub(super) struct Entry {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) chain: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub(super) bundle: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Ended {
    /// The agent has no identity for us, or no longer.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Broken(String),
}

/// Gives `take` each message, until the call ends. The caller bounds the wait.
pub(super) async fn stream(agent: &Address, take: impl FnMut(&Response)) -> Result<Infallible, Ended> {
    let (client, connection) =
        h2::client::handshake(connect(agent).await.map_err(broken)?).await.map_err(broken)?;
    // The call learns of the connection's end by itself, after whatever came before it.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        ended = call(client, take) => ended,
        ended = drive => ended,
    }
}

async fn connect(agent: &Address) -> io::Result<Socket> {
    Ok(match agent {
        Address::Unix(path) => Socket::Unix(UnixStream::connect(path).await?),
        Address::Ip(address) => Socket::Tcp(TcpStream::connect(address).await?),
        Address::Port(port) | Address::Host { port, .. } => {
            Socket::Tcp(TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await?)
        }
    })
}

async fn call(
    client: h2::client::SendRequest<Bytes>,
    mut take: impl FnMut(&Response),
) -> Result<Infallible, Ended> {
    let request = Request::post("http://localhost/SpiffeWorkloadAPI/FetchX509SVID")
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("workload.spiffe.io", "true");
    let mut client = client.ready().await.map_err(broken)?;
    let (answer, mut question) =
        client.send_request(request.body(()).map_err(broken)?, false).map_err(broken)?;
    // If the agent has answered already, its answer says more than this error would.
    let _ = question.send_data(Bytes::from_static(&[0; PREFIX]), true);
    let (head, mut body) = answer.await.map_err(broken)?.into_parts();
    if !head.status.is_success() {
        return Err(broken(format_args!("it answered {}", head.status)));
    } else if head.headers.contains_key("grpc-status") {
        return Err(status(&head.headers));
    }
    let mut received = Zeroizing::new(Vec::new());
    while let Some(data) = body.data().await.transpose().map_err(broken)? {
        body.flow_control().release_capacity(data.len()).map_err(broken)?;
        // By hand, so that growing leaves no copy of a key behind.
        if received.spare_capacity_mut().len() < data.len() {
            let mut larger = Vec::with_capacity(2 * (received.len() + data.len()));
            larger.extend_from_slice(&received);
            received = larger.into();
        }
        received.extend_from_slice(&data);
        while let Some(response) = next_message(&mut received)? {
            take(&response);
        }
    }
    Err(status(&body.trailers().await.map_err(broken)?.unwrap_or_default()))
}

fn next_message(received: &mut Zeroizing<Vec<u8>>) -> Result<Option<Response>, Ended> {
    let Some((&[is_compressed, a, b, c, d], rest)) = received.split_first_chunk::<PREFIX>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    if is_compressed != 0 || length > MAX_MESSAGE {
        return Err(broken(format_args!(
            "a message is compressed, or longer than {} MiB",
            MAX_MESSAGE >> 20
        )));
    }
    let Some((message, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    let response = Response::decode(message).map_err(broken)?;
    *received = rest.to_vec().into();
    Ok(Some(response))
}

fn status(fields: &HeaderMap) -> Ended {
    let field = |name| fields.get(name).map_or(&b""[..], |value| &value.as_bytes()[..value.len().min(256)]);
    let (code, message) = (field("grpc-status"), field("grpc-message"));
    let text = format!("it ended the call with status {}: {}", code.escape_ascii(), message.escape_ascii());
    if code == PERMISSION_DENIED { Ended::Denied(text) } else { Ended::Broken(text) }
}

fn broken(cause: impl ToString) -> Ended {
    Ended::Broken(cause.to_string())
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.key.zeroize();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_too_long_is_refused_at_its_prefix() {
        let prefix = |length: usize| Zeroizing::new([&[0], &(length as u32).to_be_bytes()[..]].concat());
        assert!(matches!(next_message(&mut prefix(MAX_MESSAGE)), Ok(None)));
        assert!(next_message(&mut prefix(MAX_MESSAGE + 1)).is_err());
    }
}
