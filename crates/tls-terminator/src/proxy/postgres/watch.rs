//! Learns a session's cancel key from the first messages of its server, and changes none of them.

use std::io;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use zeroize::Zeroizing;

use super::cancels::{Cancels, Entry};
use super::opening::KEY_LENGTHS;
use crate::address::Address;
use crate::proxy::duplex::Duplex;
use crate::proxy::link::{Destination, Link};

/// A message's type and length.
const HEAD: usize = 5;
const BACKEND_KEY_DATA: u8 = b'K';
const READY_FOR_QUERY: u8 = b'Z';

pub(crate) struct Watched {
    link: Box<dyn Duplex>,
    search: Option<(Scanner, Arc<Cancels>, (Destination, Address))>,
    _entry: Option<Entry>,
}

#[derive(Default)]
pub(super) struct Scanner {
    /// The head of the present message, and its body too if that is the key.
    message: Zeroizing<Vec<u8>>,
    to_skip: usize,
}

impl Watched {
    pub(in crate::proxy) fn link(link: Link, cancels: Arc<Cancels>, server: (Destination, Address)) -> Link {
        let link = match link {
            Link::Plain(socket) => Box::new(socket),
            Link::Other(link) => link,
        };
        Link::Other(Box::new(Self {
            link,
            search: Some((Scanner::default(), cancels, server)),
            _entry: None,
        }))
    }
}

impl Scanner {
    /// Ends with the key, or once none can come.
    pub(super) fn feed(&mut self, mut bytes: &[u8]) -> ControlFlow<Option<Zeroizing<Vec<u8>>>> {
        loop {
            let skipped = self.to_skip.min(bytes.len());
            (self.to_skip, bytes) = (self.to_skip - skipped, &bytes[skipped..]);
            let Some(byte) = bytes.split_off_first() else { return ControlFlow::Continue(()) };
            self.message.push(*byte);
            let Some((&[kind, a, b, c, d], body)) = self.message.split_first_chunk::<HEAD>() else {
                continue;
            };
            match (kind, (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4)) {
                (BACKEND_KEY_DATA, Some(length)) if KEY_LENGTHS.contains(&length) => {
                    if body.len() == length {
                        return ControlFlow::Break(Some(body.to_vec().into()));
                    }
                }
                (BACKEND_KEY_DATA | READY_FOR_QUERY, _) | (_, None) => return ControlFlow::Break(None),
                (_, Some(length)) => {
                    self.to_skip = length;
                    self.message.clear();
                }
            }
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        ready!(Pin::new(&mut self.link).poll_read(cx, out))?;
        if let Some((scanner, ..)) = &mut self.search
            && let ControlFlow::Break(key) = scanner.feed(&out.filled()[before..])
        {
            let found = self.search.take().zip(key);
            self._entry = found.map(|((_, cancels, server), key)| cancels.enter(&key, server));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.link).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.link).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.link).poll_shutdown(cx)
    }
}

impl Duplex for Watched {
    fn has_unsent(&self) -> bool {
        self.link.has_unsent()
    }

    fn reset_on_close(&self) {
        self.link.reset_on_close();
    }
}
