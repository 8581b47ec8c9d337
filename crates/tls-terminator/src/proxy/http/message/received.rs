//! A body that comes over HTTP/2, from a client or an upstream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;
use hyper::body::Frame;

use super::headers;

pub(crate) struct Received {
    pub(crate) stream: RecvStream,
    /// h2 holds the peer to its stated length.
    pub(crate) remaining: Option<u64>,
}

impl Received {
    pub(crate) fn new(stream: RecvStream, fields: &HeaderMap) -> Self {
        let remaining =
            if stream.is_end_stream() { Some(0) } else { headers::stated_length(fields).ok().flatten() };
        Self { stream, remaining }
    }

    /// Any reset is an error, even one that says "no error".
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            return self
                .stream
                .poll_trailers(cx)
                .map(|trailers| Some(trailers.transpose()?.map(Frame::trailers)));
        };
        let _may_have_ended = self.stream.flow_control().release_capacity(data.len());
        self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}
