//! The record layer over a socket.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use qat_crypto::Dispatcher;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::inbound::{Event, Inbound};
use super::outbound::Outbound;
use super::reader::Reader;
use super::writer::Writer;
use super::{CLOSE_NOTIFY, FATAL, Fault, Keys, NO_RENEGOTIATION, WARNING};

/// A connection as libssl leaves it.
pub(in crate::tls) struct Session {
    pub(in crate::tls) client: Keys,
    pub(in crate::tls) server: Keys,
    /// The most plaintext in one record, in either direction.
    pub(in crate::tls) fragment: usize,
    /// Bytes from the socket that libssl has not seen.
    pub(in crate::tls) received: BytesMut,
    /// Records that libssl sealed and the socket has yet to take, such as a session ticket.
    pub(in crate::tls) unsent: Vec<u8>,
}

/// An established TLS connection. It holds no buffer while idle.
///
/// Writes are gathered until a batch is full, so follow the last with a flush. Both directions must
/// be polled by one task, since a read may have to send an alert.
pub(crate) struct RecordStream<S> {
    socket: S,
    dispatcher: Dispatcher,
    reader: Reader,
    writer: Writer,
    receiving: Receiving,
    /// An alert that a read gave rise to has yet to be sent.
    owes_alert: bool,
    sent_close_notify: bool,
    /// Once set, nothing more is opened or sealed.
    fault: Option<Fault>,
    /// A record was lost on its way out, so no later one may be sent.
    send_error: Option<io::ErrorKind>,
}

/// An end is acted on only after the records that came before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiving {
    Open,
    CloseNotify,
    EndOfStream,
    Failed(io::ErrorKind),
}

impl<S: AsyncRead + AsyncWrite + Unpin> RecordStream<S> {
    /// At most `in_flight` records each way are at a device at once.
    pub(in crate::tls) fn new(socket: S, session: Session, dispatcher: Dispatcher, in_flight: usize) -> Self {
        let Session { client, server, fragment, received, unsent } = session;
        Self {
            socket,
            dispatcher,
            reader: Reader::new(Inbound::new(client, fragment), received, in_flight),
            writer: Writer::new(Outbound::new(server, fragment), unsent, in_flight),
            receiving: Receiving::Open,
            owes_alert: false,
            sent_close_notify: false,
            fault: None,
            send_error: None,
        }
    }

    pub(in crate::tls) fn socket(&self) -> &S {
        &self.socket
    }

    /// Fills `out` from the records that have been received. Ready when it is full or they are used up.
    fn poll_open(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<Result<(), Fault>> {
        loop {
            self.reader.deliver(out);
            if out.remaining() == 0 || self.receiving == Receiving::CloseNotify {
                return Poll::Ready(Ok(()));
            }
            match ready!(self.reader.poll_open(cx, &self.dispatcher))? {
                None => return Poll::Ready(Ok(())),
                Some(Event::Closed) => self.receiving = Receiving::CloseNotify,
                Some(Event::KeysUpdated { update_ours: true }) => self.writer.request_update(),
                Some(Event::Renegotiation) => self.alert(WARNING, NO_RENEGOTIATION)?,
                Some(Event::Data(_) | Event::KeysUpdated { .. } | Event::Nothing) => {}
            }
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match ready!(self.reader.poll_receive(cx, &mut self.socket, &self.dispatcher)) {
            Ok(0) => self.receiving = Receiving::EndOfStream,
            Ok(_) => {}
            Err(error) => self.receiving = Receiving::Failed(error.kind()),
        }
        Poll::Ready(())
    }

    fn alert(&mut self, level: u8, description: u8) -> Result<(), Fault> {
        if !self.sent_close_notify {
            self.writer.alert(level, description)?;
            self.owes_alert = true;
        }
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(kind) = self.send_error {
            return Poll::Ready(Err(kind.into()));
        }
        let sent = ready!(self.writer.poll_send(cx, &mut self.socket));
        self.send_error = sent.as_ref().err().map(io::Error::kind);
        self.owes_alert = false;
        Poll::Ready(sent)
    }

    fn check(&self) -> Result<(), Fault> {
        self.fault.map_or(Ok(()), Err)
    }

    fn or_fail<T>(&mut self, sealed: Result<T, Fault>) -> Result<T, Fault> {
        sealed.inspect_err(|&fault| {
            self.fault = Some(fault);
            self.send_error = Some(io::ErrorKind::InvalidData);
        })
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for RecordStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.check()?;
        let room = out.remaining();
        loop {
            let opened = this.poll_open(cx, out);
            if let Poll::Ready(Err(fault)) = opened {
                this.fault = Some(fault);
                match fault.description() {
                    Some(description) => drop(this.alert(FATAL, description)),
                    // Nothing may follow the client's own alert, not even what is sealed already.
                    None => this.send_error = Some(io::ErrorKind::InvalidData),
                }
            }
            if this.owes_alert {
                // A failure here is the next write's to report.
                let _ = this.poll_send(cx);
            }
            // The data before a bad record is good.
            if out.remaining() < room || room == 0 {
                return Poll::Ready(Ok(()));
            }
            this.check()?;
            match this.receiving {
                Receiving::Open if opened.is_ready() || this.reader.could_open_more() => {
                    ready!(this.poll_receive(cx))
                }
                _ if opened.is_pending() => return Poll::Pending,
                Receiving::EndOfStream | Receiving::Failed(_) if !this.reader.is_between_records() => {
                    return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                }
                Receiving::Failed(kind) => return Poll::Ready(Err(kind.into())),
                _ => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for RecordStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, text: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(text)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.check()?;
        if this.sent_close_notify {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if (!this.writer.has_room() || this.send_error.is_some())
            && this.poll_send(cx)?.is_pending()
            && !this.writer.has_room()
        {
            return Poll::Pending;
        }
        let taken = this.writer.write(slices, &this.dispatcher);
        let taken = this.or_fail(taken)?;
        this.reader.note_data_sent(taken);
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.socket).poll_flush(cx)
    }

    /// Sends close_notify and ends our half of the socket. The client's half stays open.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.check()?;
        if !std::mem::replace(&mut this.sent_close_notify, true) {
            let sealed = this.writer.alert(WARNING, CLOSE_NOTIFY);
            this.or_fail(sealed)?;
        }
        ready!(this.poll_send(cx))?;
        Pin::new(&mut this.socket).poll_shutdown(cx)
    }
}
