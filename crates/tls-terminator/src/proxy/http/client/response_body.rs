//! A response's body as it comes from an upstream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use http::header::UPGRADE;
use http::{Method, StatusCode, response};
use tokio::time::{Instant, Sleep, sleep_until};

use super::link::{Connection, Link};
use super::upload::{Progress, Upload};
use crate::proxy::duplex::Duplex;
use crate::proxy::http::message::{Body, Failure, NextFrame, headers};

/// Dropping it returns the connection to its pool if the response was read to its end, and else gives it up.
pub(crate) struct ResponseBody {
    link: Link,
    upload: Progress,
    read_timeout: Duration,
    silent_since: Option<Instant>,
    /// Made at the first wait, which a short response never has.
    timer: Option<Pin<Box<Sleep>>>,
}

impl ResponseBody {
    pub(super) fn new(mut link: Link, upload: Option<&Upload>, read_timeout: Duration) -> Self {
        link.keep_sending();
        let upload = upload.map(Upload::progress).unwrap_or_default();
        Self { link, upload, read_timeout, silent_since: None, timer: None }
    }

    /// Drops the headers that belong to the upstream's connection, and makes the length agree with the body.
    pub(super) fn tidy(&self, response: &mut response::Parts, method: &Method) {
        let headers = &mut response.headers;
        let switched_to = response.status.is_informational().then(|| headers.get(UPGRADE).cloned());
        headers::strip(headers, |_| false);
        match (switched_to, response.status) {
            (Some(Some(protocol)), _) => headers::set_upgrade(headers, protocol),
            (_, StatusCode::NO_CONTENT) => headers::restate_length(headers, None),
            (Some(None), _) | (_, StatusCode::NOT_MODIFIED) => {}
            _ if method == Method::HEAD => {}
            _ => headers::restate_length(headers, self.remaining()),
        }
    }

    /// After a 101: the connection, and what came on it behind the head.
    pub(crate) fn upgraded(&mut self) -> Option<(&mut dyn Duplex, BytesMut)> {
        let Connection::Http1(connection, _) = &mut self.link.connection else { return None };
        Some((&mut *connection.stream, std::mem::take(&mut connection.input)))
    }

    /// An upstream that is still taking the request's body is not silent.
    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        let deadline = self.upload.last_move().map_or(since, |moved| since.max(moved)) + self.read_timeout;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        loop {
            ready!(timer.as_mut().poll(cx));
            if timer.deadline() >= deadline {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
    }
}

impl Body for ResponseBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        let Poll::Ready(next) = self.link.poll_frame(cx, room) else {
            ready!(self.poll_timeout(cx));
            return Poll::Ready(Some(Err(Failure::UpstreamTimeout)));
        };
        self.silent_since = None;
        let blame = |_| self.upload.failure().unwrap_or(Failure::UpstreamBroke);
        Poll::Ready(next.map(|frame| frame.map_err(blame)))
    }

    fn remaining(&self) -> Option<u64> {
        self.link.remaining()
    }

    fn is_end_stream(&self) -> bool {
        self.link.is_end_stream()
    }

    fn held(&self) -> usize {
        self.link.held()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.link.recycle();
    }
}
