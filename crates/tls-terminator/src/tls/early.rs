//! A stream that is in use before its handshake has ended: TLS 1.3 early data, and replies to it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::BytesMut;
use openssl::ssl::{ErrorCode, SslStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::ffi::clear_errors;
use super::libssl::LibsslStream;
use crate::socket::{Socket, deliver};

/// One record's worth. libssl refuses more, which bounds what we buffer.
pub(super) const MAX_EARLY_DATA: u32 = 16 * 1024;
const READ_SIZE: usize = 4096;

/// Whether the client has proved, by finishing the handshake, that its early data was no replay.
#[derive(Clone, Debug)]
pub(crate) struct Confirmation(watch::Receiver<bool>);

impl Confirmation {
    pub(crate) fn is_confirmed(&self) -> bool {
        *self.0.borrow()
    }

    /// False if the handshake failed instead.
    pub(crate) async fn wait(mut self) -> bool {
        self.0.wait_for(|confirmed| *confirmed).await.is_ok()
    }
}

/// A task of its own ends the handshake, so a request can wait for that while nobody reads. It then becomes an `S`.
pub(crate) struct EarlyStream<S> {
    shared: Rc<RefCell<Shared<S>>>,
    finisher: JoinHandle<()>,
}

struct Shared<S> {
    phase: Phase<S>,
    early_data: BytesMut,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

enum Phase<S> {
    Handshake {
        stream: LibsslStream,
        in_early_data: bool,
    },
    Confirmed(S),
    /// The stream's owner decides how the socket is closed. `None` only between two phases.
    Failed(Option<Socket>),
}

impl<S: 'static> EarlyStream<S> {
    pub(super) fn start(
        stream: LibsslStream,
        first: &[u8],
        timeout: Duration,
        establish: fn(LibsslStream) -> S,
    ) -> (Self, Confirmation) {
        let phase = Phase::Handshake { stream, in_early_data: true };
        let shared =
            Rc::new(RefCell::new(Shared { phase, early_data: first.into(), reader: None, writer: None }));
        let (confirm, confirmation) = watch::channel(false);
        let state = Rc::clone(&shared);
        let finisher = tokio::task::spawn_local(async move {
            let finished =
                tokio::time::timeout(timeout, poll_fn(|cx| state.borrow_mut().poll_finish(cx))).await;
            let confirmed = matches!(finished, Ok(Ok(())));
            confirm.send_replace(confirmed);
            let mut state = state.borrow_mut();
            if let Phase::Handshake { stream, .. } = std::mem::replace(&mut state.phase, Phase::Failed(None))
            {
                state.phase = match confirmed {
                    true => Phase::Confirmed(establish(stream)),
                    false => Phase::Failed(Some(stream.socket)),
                };
            }
            state.wake();
        });
        (Self { shared, finisher }, Confirmation(confirmation))
    }

    pub(super) fn with_socket<T: Default>(
        &self,
        call: fn(&Socket) -> T,
        once_confirmed: impl FnOnce(&S, fn(&Socket) -> T) -> T,
    ) -> T {
        match &self.shared.borrow().phase {
            Phase::Handshake { stream, .. } => call(&stream.socket),
            Phase::Confirmed(stream) => once_confirmed(stream, call),
            Phase::Failed(socket) => socket.as_ref().map(call).unwrap_or_default(),
        }
    }
}

impl<S> Shared<S> {
    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Phase::Handshake { stream, in_early_data } = &mut self.phase {
            clear_errors();
            let mut buffer = [0; READ_SIZE];
            let outcome = match in_early_data {
                true => stream.ssl.read_early_data(&mut buffer).map(Some),
                false => stream.ssl.do_handshake().map(|()| None),
            };
            match outcome {
                Ok(None) => break,
                Ok(Some(0)) => *in_early_data = false,
                Ok(Some(count)) => {
                    self.early_data.extend_from_slice(&buffer[..count]);
                    self.wake();
                }
                Err(error) if error.code() == ErrorCode::WANT_READ => {
                    if ready!(stream.poll_receive(cx, READ_SIZE))? == 0 {
                        return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                    }
                }
                Err(error) => {
                    let _alert = stream.poll_send(cx);
                    return Poll::Ready(Err(io::Error::other(error)));
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn wake(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

impl<S: Unpin> Phase<S> {
    /// Ready once the handshake is over; until then `waiter` is woken as it moves on.
    fn poll_confirmed(
        &mut self,
        waiter: &mut Option<Waker>,
        cx: &Context<'_>,
    ) -> Poll<io::Result<Pin<&mut S>>> {
        match self {
            Self::Confirmed(stream) => Poll::Ready(Ok(Pin::new(stream))),
            Self::Failed(_) => Poll::Ready(Err(io::Error::other("the handshake failed after early data"))),
            Self::Handshake { .. } => {
                *waiter = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for EarlyStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.shared.borrow_mut();
        if !shared.early_data.is_empty() {
            deliver(&mut shared.early_data, out);
            return Poll::Ready(Ok(()));
        }
        ready!(shared.phase.poll_confirmed(&mut shared.reader, cx))?.poll_read(cx, out)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for EarlyStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, plaintext: &[u8]) -> Poll<io::Result<usize>> {
        let shared = &mut *self.shared.borrow_mut();
        if let Phase::Handshake { stream, in_early_data: true } = &mut shared.phase {
            // The socket may never wake a writer whose handshake fails.
            shared.writer = Some(cx.waker().clone());
            return stream.poll_seal(cx, plaintext, SslStream::write_early_data);
        }
        ready!(shared.phase.poll_confirmed(&mut shared.writer, cx))?.poll_write(cx, plaintext)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.shared.borrow_mut();
        if let Phase::Handshake { stream, .. } = &mut shared.phase {
            shared.writer = Some(cx.waker().clone());
            return stream.poll_send(cx);
        }
        ready!(shared.phase.poll_confirmed(&mut shared.writer, cx))?.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.shared.borrow_mut();
        if let Phase::Handshake { stream, .. } = &mut shared.phase {
            shared.writer = Some(cx.waker().clone());
            ready!(stream.poll_send(cx))?;
        }
        ready!(shared.phase.poll_confirmed(&mut shared.writer, cx))?.poll_shutdown(cx)
    }
}

impl<S> Drop for EarlyStream<S> {
    fn drop(&mut self) {
        self.finisher.abort();
    }
}
