//! Drives a handshake in async mode: it waits on the socket, and on crypto while its job is paused.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::future::poll_fn;
use std::ptr;
use std::task::{Context, Poll, ready};

use foreign_types::ForeignTypeRef;
use openssl::ssl::ErrorCode;
use openssl_sys as sys;
use qat_crypto::provider::{ExchangeAhead, Jobs};

use super::client_auth::claimed_subject;
use super::error::{Failure, Reason};
use super::libssl::LibsslStream;
use super::paused::{Call, Orphan, WANT_ASYNC, is_paused};
use crate::turn;

const MODE_ASYNC: c_long = 0x100;
const CTRL_CLEAR_MODE: c_int = 78;
const WANT_ASYNC_JOB: c_int = 10;
/// Enough for a client's second flight, and its first request.
const READ_SIZE: usize = 4096;
/// How much a peer may send ahead while we are paused and only watching for it to leave.
const MAX_READ_AHEAD: usize = 4 * READ_SIZE;

/// A paused job must resume on its own thread; the reference to `Jobs` makes this `!Send`.
pub(super) struct Handshake<'a> {
    stream: &'a mut LibsslStream,
    /// Whose dispatcher does and counts the crypto. Connections to upstreams have none.
    jobs: Option<&'a Jobs>,
    ahead: Option<&'a ExchangeAhead<'a>>,
    call: Call,
    wants_input: bool,
    /// Set between a call to libssl and one to the kernel.
    turn_due: bool,
}

impl<'a> Handshake<'a> {
    pub(super) fn new(stream: &'a mut LibsslStream, jobs: Option<&'a Jobs>) -> Self {
        Self { stream, jobs, ahead: None, call: Call::default(), wants_input: false, turn_due: true }
    }

    /// Without this, it runs in no job and its crypto is done on the spot.
    pub(super) fn pausing(mut self, may_pause: bool) -> Self {
        self.set_async(may_pause);
        self
    }

    pub(super) fn with(mut self, ahead: Option<&'a ExchangeAhead<'a>>) -> Self {
        self.ahead = ahead;
        self
    }

    /// Runs the handshake until the first early data, and returns that; empty if none is accepted.
    pub(super) async fn until_early_data(mut self) -> Result<Vec<u8>, Failure> {
        self.call.early_data = Some(vec![0; READ_SIZE]);
        let count = poll_fn(|cx| self.poll(cx)).await?;
        let mut data = self.call.early_data.take().unwrap_or_default();
        data.truncate(count);
        Ok(data)
    }

    /// Runs it to its end. Our last flight may still wait in the stream's buffer.
    pub(super) async fn finish(mut self) -> Result<(), Failure> {
        poll_fn(|cx| self.poll(cx)).await.map(drop)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize, Failure>> {
        loop {
            ready!(turn::poll_next(&mut self.turn_due, cx));
            if self.call.has_wait_fds() && self.call.poll_wait_fds(cx).is_pending() {
                return self.poll_departure(cx).map(Err);
            }
            if self.wants_input {
                ready!(self.stream.poll_send(cx))?;
                if ready!(self.stream.poll_receive(cx, READ_SIZE))? == 0 {
                    return Poll::Ready(Err(Failure::closed()));
                }
                (self.wants_input, self.turn_due) = (false, true);
                continue;
            }
            let outcome = match self.jobs {
                Some(jobs) => {
                    jobs.enter_with(self.ahead, cx.waker(), || self.call.make(&mut self.stream.ssl))
                }
                None => self.call.make(&mut self.stream.ssl),
            };
            let error = match outcome {
                Ok(count) => return Poll::Ready(Ok(count)),
                Err(error) => error,
            };
            self.wants_input = error.code() == ErrorCode::WANT_READ;
            match error.code().as_raw() {
                _ if self.wants_input => {
                    self.turn_due = true;
                    // libssl would report a pause after EndOfEarlyData as success. The costly part is over.
                    if self.call.early_data.is_some() {
                        self.set_async(false);
                    }
                }
                WANT_ASYNC => {
                    let watched = self.call.watch(self.stream.ssl.ssl());
                    watched.map_err(|error| Failure::new(Reason::Internal, error.to_string()))?;
                    // A job without wait fds wakes the task itself.
                    if !self.call.has_wait_fds() {
                        return self.poll_departure(cx).map(Err);
                    }
                }
                // The pool is empty: the rest of this handshake is done without pausing.
                WANT_ASYNC_JOB => self.set_async(false),
                _ => {
                    let _alert = self.stream.poll_send(cx);
                    return Poll::Ready(Err(Failure {
                        subject: claimed_subject(self.stream.ssl.ssl()),
                        ..Failure::from_libssl(&error, self.stream.ssl.ssl().verify_result())
                    }));
                }
            }
        }
    }

    /// Watches the socket while the job is paused. Ready if the client has left.
    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        while self.stream.ssl.get_ref().received.len() < MAX_READ_AHEAD {
            match ready!(self.stream.poll_receive(cx, READ_SIZE)) {
                Err(error) => return Poll::Ready(error.into()),
                Ok(0) if self.stream.ssl.get_ref().received.is_empty() => {
                    return Poll::Ready(Failure::closed());
                }
                // A client that sent all it had to say, and then closed, is still served.
                Ok(0) => break,
                Ok(_) => {}
            }
        }
        Poll::Pending
    }

    /// Never while paused: libssl would run the handshake a second time beside the job.
    fn set_async(&mut self, on: bool) {
        let control = if on { sys::SSL_CTRL_MODE } else { CTRL_CLEAR_MODE };
        // SAFETY: the SSL object is live, and this control ignores its pointer.
        unsafe { sys::SSL_ctrl(self.raw(), control, MODE_ASYNC, ptr::null_mut()) };
    }

    fn raw(&self) -> *mut sys::SSL {
        self.stream.ssl.ssl().as_ptr()
    }
}

impl Drop for Handshake<'_> {
    /// `SSL_free` would leak a paused job and its place in the pool. Our own job is made to fail first, and
    /// another provider's is left to finish.
    fn drop(&mut self) {
        let ssl = &mut self.stream.ssl;
        let may_be_anothers = !cfg!(feature = "vendored") && self.call.has_wait_fds();
        if let Some(jobs) = self.jobs.filter(|_| is_paused(ssl.ssl()) && !may_be_anothers) {
            let _failed = jobs.cancel(|| self.call.make(ssl));
        }
        if is_paused(ssl.ssl()) {
            Orphan::adopt(ssl, std::mem::take(&mut self.call));
        }
        self.set_async(false);
    }
}
