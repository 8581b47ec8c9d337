//! Keeps the client's records in order between the socket and the application.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use qat_crypto::{Aead, Dispatcher, Operation, Pending};
use tokio::io::{AsyncRead, ReadBuf};

use super::inbound::{Event, Inbound};
use super::{Fault, MAX_FRAGMENT};
use crate::socket;

/// Room for a full record, unless it has much padding.
const RECORD: usize = MAX_FRAGMENT + 64;
/// How many records one system call may fetch for the CPU.
const BATCH: usize = 4;

pub(super) struct Reader {
    inbound: Inbound,
    /// Ciphertext. A record stays here while a copy is at the device, in case it has to be opened again.
    received: BytesMut,
    /// The records at the front of `received`, each with its length.
    opening: VecDeque<(usize, Pending<Vec<u8>>)>,
    in_flight: usize,
    /// Verified, and not yet taken by the application.
    plaintext: Bytes,
}

impl Reader {
    pub(super) fn new(inbound: Inbound, received: BytesMut, in_flight: usize) -> Self {
        let received = if received.is_empty() { BytesMut::new() } else { received };
        Self { inbound, received, opening: VecDeque::new(), in_flight, plaintext: Bytes::new() }
    }

    pub(super) fn deliver(&mut self, out: &mut ReadBuf<'_>) {
        let count = self.plaintext.len().min(out.remaining());
        out.put_slice(&self.plaintext[..count]);
        self.plaintext.advance(count);
        if self.plaintext.is_empty() {
            self.plaintext = Bytes::new();
        }
    }

    pub(super) fn note_data_sent(&mut self, length: usize) {
        self.inbound.note_data_sent(length);
    }

    pub(super) fn is_between_records(&self) -> bool {
        self.received.is_empty()
    }

    /// Whether records are at the device, with room for more beside them.
    pub(super) fn could_open_more(&self) -> bool {
        (1..self.in_flight).contains(&self.opening.len()) && self.received.len() < self.in_flight * RECORD
    }

    /// Reads from the socket. Call it only when a record is incomplete, or [`Self::could_open_more`].
    pub(super) fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin),
        dispatcher: &Dispatcher,
    ) -> Poll<io::Result<usize>> {
        let records = if dispatcher.offloads(Operation::AeadOpen) { self.in_flight.max(2) } else { BATCH };
        let room = (records * RECORD).saturating_sub(self.received.len());
        let received = socket::poll_append(socket, cx, &mut self.received, room.max(1));
        if self.received.is_empty() {
            self.inbound.rest();
        }
        received
    }

    /// Opens the next record, or gives `None` if it has not all come. Call it once all data has been delivered.
    pub(super) fn poll_open(
        &mut self,
        cx: &mut Context<'_>,
        dispatcher: &Dispatcher,
    ) -> Poll<Result<Option<Event>, Fault>> {
        self.submit(dispatcher)?;
        let Some(record) = self.inbound.first_record(&self.received)? else { return Poll::Ready(Ok(None)) };
        let (kind, length) = (record[0], record.len());
        let mut plaintext = if let Some((_, opening)) = self.opening.front_mut() {
            let plaintext = ready!(Pin::new(opening).poll(cx))?;
            self.opening.pop_front();
            self.received.advance(length);
            Bytes::from(plaintext)
        } else {
            let keys = self.inbound.keys();
            let envelope = keys.envelope_to_open(record, 0);
            let mut text = self.received.split_to(length);
            text.advance(keys.prefix_len());
            keys.cipher()?.open_in_place(envelope.nonce, &envelope.aad, &mut text)?;
            text.truncate(text.len() - Aead::TAG_LEN);
            text.freeze()
        };
        if self.received.is_empty() {
            (self.received, self.opening) = Default::default();
        }
        let event = self.inbound.accept(kind, &plaintext)?;
        match event {
            Event::Data(length) => {
                plaintext.truncate(length);
                self.plaintext = plaintext;
            }
            // Any later records were sent to the device with the old keys.
            Event::KeysUpdated { .. } => self.opening.clear(),
            _ => {}
        }
        Poll::Ready(Ok(Some(event)))
    }

    /// Starts the records that are worth offloading, up to the first that is not. A bad header stops it too, and
    /// is reported in its turn.
    fn submit(&mut self, dispatcher: &Dispatcher) -> Result<(), Fault> {
        let keys = self.inbound.keys();
        let mut rest = &self.received[self.opening.iter().map(|(length, _)| length).sum()..];
        while self.opening.len() < self.in_flight
            && let Ok(Some(record)) = self.inbound.first_record(rest)
            && dispatcher.offloads_bulk(Operation::AeadOpen, record.len() - keys.prefix_len() - Aead::TAG_LEN)
        {
            let envelope = keys.envelope_to_open(record, self.opening.len());
            let sealed = record[keys.prefix_len()..].to_vec();
            self.opening.push_back((
                record.len(),
                dispatcher.open(keys.cipher()?, envelope.nonce, &envelope.aad, sealed),
            ));
            rest = &rest[record.len()..];
        }
        Ok(())
    }
}
