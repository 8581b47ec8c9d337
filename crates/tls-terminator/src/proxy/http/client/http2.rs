//! An HTTP/2 connection to an upstream, and a request on it.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use h2::{Reason, SendStream};
use http::header::HOST;
use http::uri::{Authority, Scheme};
use http::{Request, Uri, request, response};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::upload::UploadBody;
use crate::proxy::duplex::Duplex;
use crate::proxy::http::message::budget::PIECE;
use crate::proxy::http::message::fields::MAX_RESPONSE_BYTES;
use crate::proxy::http::message::{Body, Interim, Received, headers};
use crate::upstream::Lease;

/// Beyond this, or the upstream's own limit, another connection is opened.
const MAX_STREAMS: usize = 100;
/// What an upstream may send ahead of a slow client: HTTP/2's own default.
pub(super) const STREAM_WINDOW: usize = 65_535;
/// How long a connection that we have given up may take to say goodbye.
const LINGER: Duration = Duration::from_secs(3);

/// The connection itself belongs to a task, which ends soon after this is dropped.
pub(super) struct Http2 {
    sender: SendRequest<Bytes>,
    scheme: Scheme,
    in_use: oneshot::Sender<()>,
}

/// Dropping it resets the stream, unless that is complete.
pub(super) struct Stream {
    pub(super) body: Received,
    _upload: Option<Uploading>,
}

struct Uploading(JoinHandle<Option<()>>);

impl Http2 {
    pub(super) async fn new(stream: Box<dyn Duplex>, is_tls: bool, lease: Option<Lease>) -> io::Result<Self> {
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(MAX_STREAMS)
            .max_header_list_size(MAX_RESPONSE_BYTES as u32)
            // Room for every stream, so that one client's stall never holds up another's response.
            .initial_connection_window_size((STREAM_WINDOW * MAX_STREAMS) as u32)
            .max_send_buffer_size(PIECE)
            .handshake(stream)
            .await
            .map_err(io::Error::other)?;
        let (in_use, given_up) = oneshot::channel();
        spawn_local(async move {
            let _lease = lease;
            tokio::select! {
                biased;
                _ = &mut connection => {}
                _ = given_up => drop(timeout(LINGER, &mut connection).await),
            }
        });
        Ok(Self { sender, scheme: if is_tls { Scheme::HTTPS } else { Scheme::HTTP }, in_use })
    }

    /// 0 once the connection is closed, or the upstream has said that it will be.
    pub(super) fn max_streams(&self) -> usize {
        let is_refusing = || {
            self.sender
                .clone()
                .poll_ready(&mut Context::from_waker(Waker::noop()))
                .map(|ready| ready.is_err())
        };
        if self.in_use.is_closed() || is_refusing() == Poll::Ready(true) {
            return 0;
        }
        self.sender.current_max_send_streams().clamp(1, MAX_STREAMS)
    }

    /// It fails at once if nothing could be sent.
    pub(super) fn send<'a>(
        &self,
        request: Request<()>,
        body: UploadBody,
        interim: Interim<'a>,
    ) -> Result<impl Future<Output = Result<(response::Parts, Stream), h2::Error>> + use<'a>, h2::Error> {
        let is_empty = body.is_end_stream();
        // A handle of its own, since each can have only one stream that waits to be opened.
        let (mut response, stream) = self.sender.clone().send_request(request, is_empty)?;
        let _upload = (!is_empty).then(|| Uploading(spawn_local(upload(body, stream))));
        Ok(async move {
            while let Some(early) = poll_fn(|cx| response.poll_informational(cx)).await {
                interim(early?.into_parts().0);
            }
            let (head, stream) = response.await?.into_parts();
            let body = Received::new(stream, &head.headers);
            Ok((head, Stream { body, _upload }))
        })
    }

    /// It fails if the `Host` is no authority.
    pub(super) fn translate(&self, head: &request::Parts, body: &UploadBody) -> io::Result<Request<()>> {
        let mut request = Request::new(());
        *request.method_mut() = head.method.clone();
        let fields = request.headers_mut();
        *fields = head.headers.clone();
        headers::restate_length(fields, body.remaining());
        let mut parts = head.uri.clone().into_parts();
        parts.scheme = Some(self.scheme.clone());
        parts.authority = fields.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        *request.uri_mut() = Uri::from_parts(parts).map_err(io::Error::other)?;
        *request.version_mut() = http::Version::HTTP_2;
        Ok(request)
    }
}

/// A task of its own, since nobody polls the response while the client is not reading it.
async fn upload(mut body: UploadBody, mut stream: SendStream<Bytes>) -> Option<()> {
    loop {
        let next = poll_fn(|cx| match stream.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => body.poll_frame(cx, PIECE).map(Some),
        });
        let data = match next.await? {
            None => return stream.send_data(Bytes::new(), true).ok(),
            Some(Err(_)) => {
                stream.send_reset(Reason::CANCEL);
                return None;
            }
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => data,
                Err(frame) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            },
        };
        if !data.is_empty() {
            // Only with data in hand, and only a byte: a claim on the connection's window holds up other streams.
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
            }
        }
        let is_last = body.is_end_stream();
        stream.send_data(data, is_last).ok().filter(|()| !is_last)?;
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        self.0.abort();
    }
}
