//! One request on a connection of its own, outside the pools and the passive health record.

use std::future::poll_fn;
use std::io;

use bytes::Bytes;
use http::{HeaderMap, request, response};

use super::dial::secure;
use super::http1::Http1;
use super::http2::Http2;
use super::upload::Upload;
use crate::proxy::http::message::Body;
use crate::socket::Socket;
use crate::upstream::{BackendTls, Protocol};

/// A health check's answer is a few bytes.
const MAX_BODY: usize = 4096;

pub(crate) struct Reply {
    pub(crate) head: response::Parts,
    /// These are read only if the request had a body, and went over HTTP/2.
    pub(crate) body: Vec<u8>,
    pub(crate) trailers: HeaderMap,
}

/// The caller sets the time limit.
pub(crate) async fn ask_once(
    socket: Socket,
    (protocol, tls): (Protocol, Option<&BackendTls>),
    head: &request::Parts,
    body: Option<Bytes>,
) -> io::Result<Reply> {
    let stream = secure(socket, protocol, tls).await?;
    let upload = body.map(|body| Upload::new(Box::new(body) as Box<dyn Body>));
    let (sent, mut body, mut trailers) = (Upload::start(upload.as_ref()), Vec::new(), HeaderMap::new());
    if protocol == Protocol::Http1 {
        let mut connection = Http1::new(stream, None);
        connection.start(head, sent);
        let head = poll_fn(|cx| connection.poll_head(cx, &mut None, &drop)).await?;
        return Ok(Reply { head, body, trailers });
    }
    let connection = Http2::new(stream, tls.is_some(), None).await?;
    let response =
        connection.send(connection.translate(head, &sent)?, sent, &drop).map_err(io::Error::other)?;
    let (head, mut stream) = response.await.map_err(io::Error::other)?;
    while upload.is_some() && body.len() < MAX_BODY {
        let Some(frame) = poll_fn(|cx| stream.body.poll_frame(cx)).await else { break };
        match frame.map_err(io::Error::other)?.into_data() {
            Ok(data) => body.extend(data),
            Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
        }
    }
    Ok(Reply { head, body, trailers })
}
