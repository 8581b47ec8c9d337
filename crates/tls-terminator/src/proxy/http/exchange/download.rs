//! A response's body on its way to the client. The request is over when this is dropped.

use std::task::{Context, Poll, ready};

use bytes::BytesMut;

use super::account::Account;
use crate::proxy::duplex::Duplex;
use crate::proxy::http::filters::Payload;
use crate::proxy::http::message::{Body, Failure, NextFrame};

pub(crate) struct Download {
    /// Dropped before the account, which holds the upload.
    payload: Payload,
    account: Account,
}

impl Download {
    pub(super) fn new(payload: Payload, account: Account) -> Self {
        let mut download = Self { payload, account };
        if download.is_end_stream() {
            download.note_end();
        }
        download
    }

    /// Whether the client broke off its own request, which is then answered only in form.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.account.failure == Some(Failure::BadBody)
    }

    /// After a 101: the upstream's connection, and what came on it behind the head.
    pub(crate) fn upgraded(&mut self) -> Option<(&mut dyn Duplex, BytesMut)> {
        let Payload::Upstream(body) = &mut self.payload else { return None };
        self.account.failure = Some(Failure::ClientLeft);
        body.upgraded()
    }

    /// What passed on that connection, and how it ended.
    pub(crate) fn end_tunnel(mut self, received: u64, sent: u64, failure: Option<Failure>) {
        (self.account.received, self.account.sent, self.account.failure) = (received, sent, failure);
    }

    fn note_end(&mut self) {
        self.account.failure.take_if(|failure| *failure == Failure::ClientLeft);
    }
}

impl Body for Download {
    fn poll_frame(&mut self, cx: &mut Context<'_>, room: usize) -> NextFrame {
        let next = ready!(self.payload.get_mut().poll_frame(cx, room));
        match &next {
            Some(Ok(frame)) => {
                self.account.sent += frame.data_ref().map_or(0, |data| data.len() as u64);
                if frame.is_trailers() || self.remaining() == Some(0) || self.is_end_stream() {
                    self.note_end();
                }
            }
            Some(Err(failure)) => self.account.failure = Some(*failure),
            None => self.note_end(),
        }
        Poll::Ready(next)
    }

    fn remaining(&self) -> Option<u64> {
        self.payload.get().remaining()
    }

    fn is_end_stream(&self) -> bool {
        self.payload.get().is_end_stream()
    }

    fn held(&self) -> usize {
        self.payload.get().held()
    }
}
