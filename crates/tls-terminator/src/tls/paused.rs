//! A paused job's wait fds, and the end of a job that outlives its client.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::future::poll_fn;
use std::os::fd::RawFd;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, mem, ptr};

use foreign_types::ForeignTypeRef;
use openssl::ssl::{self, Ssl, SslRef, SslStream};
use openssl_sys as sys;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use super::ffi::clear_errors;
use super::job_count::Counted;
use super::libssl::Wire;

pub(super) const WANT_ASYNC: c_int = 9;
/// How often an orphan without a wait fd is tried.
const RETRY: Duration = Duration::from_millis(100);
/// Far longer than any device takes.
const OVERDUE: Duration = Duration::from_secs(30);

unsafe extern "C" {
    fn SSL_waiting_for_async(ssl: *mut sys::SSL) -> c_int;
    fn SSL_get_all_async_fds(ssl: *mut sys::SSL, fds: *mut RawFd, count: *mut usize) -> c_int;
}

pub(super) fn is_paused(ssl: &SslRef) -> bool {
    // SAFETY: the SSL object is live.
    unsafe { SSL_waiting_for_async(ssl.as_ptr()) == 1 }
}

/// The one call that drives a handshake, with what a paused job needs kept between calls.
#[derive(Default)]
pub(super) struct Call {
    /// Where early data goes. A paused job keeps this pointer.
    pub(super) early_data: Option<Vec<u8>>,
    wait_fds: Vec<AsyncFd<RawFd>>,
    counted: Option<Counted>,
}

impl Call {
    /// Any SSL call resumes a paused job, so no other may be made meanwhile.
    pub(super) fn make(&mut self, ssl: &mut SslStream<Wire>) -> Result<usize, ssl::Error> {
        // A resumed job may close or recycle its descriptors.
        self.wait_fds.clear();
        self.counted = None;
        clear_errors();
        match &mut self.early_data {
            Some(buffer) => ssl.read_early_data(buffer),
            None => ssl.do_handshake().map(|()| 0),
        }
    }

    /// Registers the wait fds of the job that has just paused. Drop `self` before `ssl`.
    pub(super) fn watch(&mut self, ssl: &SslRef) -> io::Result<()> {
        self.counted.get_or_insert_with(Counted::new);
        let mut count = 0;
        // SAFETY: the first call only counts, and the second writes that many descriptors. The paused job
        // keeps them open, and `make` lets go of them before it resumes.
        unsafe {
            SSL_get_all_async_fds(ssl.as_ptr(), ptr::null_mut(), &mut count);
            let mut fds = vec![-1; count];
            SSL_get_all_async_fds(ssl.as_ptr(), fds.as_mut_ptr(), &mut count);
            for fd in fds {
                self.wait_fds.push(AsyncFd::register_with_interest(fd, Interest::READABLE)?);
            }
        }
        Ok(())
    }

    pub(super) fn has_wait_fds(&self) -> bool {
        !self.wait_fds.is_empty()
    }

    /// Ready once a wait fd is readable. A provider that is resumed sooner may block the thread on it.
    pub(super) fn poll_wait_fds(&self, cx: &mut Context<'_>) -> Poll<()> {
        let is_ready = self.wait_fds.iter().any(|fd| fd.poll_read_ready(cx).is_ready());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// A handshake without a client, whose job cannot be cancelled. Its provider may still write to the job's
/// stack, so it is kept until the job ends. Each holds a job, so the worker's pool bounds their number.
pub(super) struct Orphan {
    call: Call,
    /// `None` only in `drop`.
    ssl: Option<SslStream<Wire>>,
}

impl Orphan {
    /// Moves the paused SSL object to a task of its own, and leaves a blank one.
    pub(super) fn adopt(ssl: &mut SslStream<Wire>, call: Call) {
        let blank =
            Ssl::new(ssl.ssl().ssl_context()).and_then(|blank| SslStream::new(blank, Wire::default()));
        // Only for lack of memory.
        let Ok(blank) = blank else { return };
        // With nothing more to read, the job ends at the end of this flight.
        ssl.get_mut().received.clear();
        let mut orphan = Self { call, ssl: Some(mem::replace(ssl, blank)) };
        tokio::task::spawn_local(async move {
            if timeout(OVERDUE, orphan.finish()).await.is_err() {
                tracing::warn!(
                    "a provider has not finished the handshake of a client that left {OVERDUE:?} ago"
                );
                orphan.finish().await;
            }
        });
    }

    async fn finish(&mut self) {
        while let Some(ssl) = self.ssl.as_mut().filter(|ssl| is_paused(ssl.ssl())) {
            if self.call.has_wait_fds() || (self.call.watch(ssl.ssl()).is_ok() && self.call.has_wait_fds()) {
                poll_fn(|cx| self.call.poll_wait_fds(cx)).await;
            } else {
                sleep(RETRY).await;
            }
            // After a fatal error libssl no longer resumes the job, whose wait fd then stays readable.
            if !self.call.make(ssl).is_err_and(|error| error.code().as_raw() == WANT_ASYNC)
                && is_paused(ssl.ssl())
            {
                sleep(RETRY).await;
            }
        }
    }
}

impl Drop for Orphan {
    /// It is still paused only when the process is about to exit.
    fn drop(&mut self) {
        mem::forget(self.ssl.take_if(|ssl| is_paused(ssl.ssl())));
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::c_void;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::pin::pin;

    use openssl::ssl::{SslContext, SslMethod, SslMode};
    use rustix::event::{EventfdFlags, eventfd};
    use tokio::runtime::{Builder, LocalOptions};

    use super::*;

    unsafe extern "C" {
        safe fn ASYNC_get_current_job() -> *mut c_void;
        fn ASYNC_get_wait_ctx(job: *mut c_void) -> *mut c_void;
        fn ASYNC_WAIT_CTX_set_wait_fd(
            context: *mut c_void,
            key: *const c_void,
            fd: RawFd,
            data: *mut c_void,
            cleanup: Option<extern "C" fn()>,
        ) -> c_int;
        fn ASYNC_pause_job() -> c_int;
    }

    /// A server that is paused in mid-handshake, as by a provider with this wait fd.
    fn paused_on(signal: &OwnedFd) -> SslStream<Wire> {
        let stream = |context: SslContext, wire| SslStream::new(Ssl::new(&context).unwrap(), wire).unwrap();
        qat_crypto::provider::install().unwrap();
        let mut client =
            stream(SslContext::builder(SslMethod::tls_client()).unwrap().build(), Wire::default());
        client.connect().expect_err("nobody answers");
        let (mut server, fd) = (SslContext::builder(SslMethod::tls_server()).unwrap(), signal.as_raw_fd());
        server.set_mode(SslMode::from_bits_retain(0x100));
        server.set_servername_callback(move |_, _| {
            // SAFETY: the callback runs in a job, and the descriptor outlives it.
            unsafe {
                let context = ASYNC_get_wait_ctx(ASYNC_get_current_job());
                ASYNC_WAIT_CTX_set_wait_fd(context, ptr::null(), fd, ptr::null_mut(), None);
                ASYNC_pause_job();
            }
            Ok(())
        });
        let mut server =
            stream(server.build(), Wire { received: client.get_ref().unsent.clone(), ..Wire::default() });
        assert_eq!(server.accept().unwrap_err().code().as_raw(), WANT_ASYNC);
        server
    }

    #[test]
    fn an_orphan_that_libssl_will_not_resume_does_not_spin() {
        let readable = eventfd(1, EventfdFlags::CLOEXEC).unwrap();
        // libssl refuses to read early data in mid-handshake, and does so before it would resume the job.
        let call = Call { early_data: Some(vec![0; 16]), ..Call::default() };
        let mut orphan = Orphan { call, ssl: Some(paused_on(&readable)) };
        let runtime =
            Builder::new_current_thread().enable_all().build_local(LocalOptions::default()).unwrap();
        runtime.block_on(async move {
            let mut polls = 0;
            {
                let mut finish = pin!(orphan.finish());
                let counted = poll_fn(|cx| {
                    polls += 1;
                    finish.as_mut().poll(cx)
                });
                timeout(3 * RETRY, counted).await.expect_err("the job cannot end");
            }
            assert!(polls < 20, "{polls} polls");

            orphan.call.early_data = None;
            orphan.finish().await;
            assert!(!is_paused(orphan.ssl.as_ref().unwrap().ssl()));
        });
    }
}
