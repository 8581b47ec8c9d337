//! A client and a server joined in memory.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_long, c_void};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::rc::Rc;
use std::task::{RawWakerVTable, Waker};

use foreign_types::ForeignTypeRef;
use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use openssl::ssl::{
    ErrorCode, Ssl, SslContext, SslContextBuilder, SslMethod, SslStream, SslVerifyMode, SslVersion,
};
use openssl::x509::{X509, X509NameBuilder};
use qat_crypto::provider::{self, Jobs};

const SSL_MODE_ASYNC: c_long = 0x100;
const SSL_CTRL_CLEAR_MODE: c_int = 78;

unsafe extern "C" {
    fn SSL_get_all_async_fds(ssl: *mut openssl_sys::SSL, fds: *mut c_int, count: *mut usize) -> c_int;
    fn EVP_PKEY_dup(key: *mut openssl_sys::EVP_PKEY) -> *mut openssl_sys::EVP_PKEY;
    fn ASYNC_get_current_job() -> *mut c_void;
    fn ASYNC_get_wait_ctx(job: *mut c_void) -> *mut c_void;
    fn ASYNC_WAIT_CTX_set_wait_fd(
        context: *mut c_void,
        key: *const c_void,
        fd: c_int,
        data: *mut c_void,
        cleanup: Option<extern "C" fn()>,
    ) -> c_int;
}

/// A key and its self-signed certificate.
pub(crate) struct Identity {
    pub(crate) key: PKey<Private>,
    pub(crate) certificate: X509,
}

impl Identity {
    pub(crate) fn rsa(bits: u32) -> Self {
        provider::install().unwrap();
        Self::new(PKey::from_rsa(Rsa::generate(bits).unwrap()).unwrap())
    }

    pub(crate) fn ec(curve: Nid) -> Self {
        provider::install().unwrap();
        Self::new(
            PKey::from_ec_key(EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap()).unwrap(),
        )
    }

    pub(crate) fn new(key: PKey<Private>) -> Self {
        let mut name = X509NameBuilder::new().unwrap();
        name.append_entry_by_text("CN", "localhost").unwrap();
        let name = name.build();
        let mut builder = X509::builder().unwrap();
        builder.set_subject_name(&name).unwrap();
        builder.set_issuer_name(&name).unwrap();
        builder.set_not_before(&Asn1Time::days_from_now(0).unwrap()).unwrap();
        builder.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        builder.set_pubkey(&key).unwrap();
        let hash = if key.id() == Id::ED25519 { MessageDigest::null() } else { MessageDigest::sha256() };
        builder.sign(&key, hash).unwrap();
        Self { key, certificate: builder.build() }
    }

    pub(crate) fn server(&self) -> SslContextBuilder {
        let mut server = provider::context_builder().unwrap();
        server.set_certificate(&self.certificate).unwrap();
        server.set_private_key(&provider::wrap_key(&self.key).unwrap()).unwrap();
        server.check_private_key().unwrap();
        server
    }

    /// A client that speaks one version and trusts only this identity.
    pub(crate) fn client(&self, version: SslVersion) -> SslContextBuilder {
        let mut client = SslContext::builder(SslMethod::tls_client()).unwrap();
        client.set_min_proto_version(Some(version)).unwrap();
        client.set_max_proto_version(Some(version)).unwrap();
        client.cert_store_mut().add_cert(self.certificate.clone()).unwrap();
        client.set_verify(SslVerifyMode::PEER);
        client
    }
}

/// What one server call came to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Done,
    WantsInput,
    Paused,
    NoJob,
    Failed(String),
}

pub(crate) struct Pair {
    pub(crate) client: SslStream<End>,
    pub(crate) server: SslStream<End>,
}

impl Pair {
    pub(crate) fn new(client: &SslContext, server: &SslContext) -> Self {
        let (up, down) = (Queue::default(), Queue::default());
        let end = |context, incoming: &Queue, outgoing: &Queue| {
            let end = End { incoming: incoming.clone(), outgoing: outgoing.clone() };
            SslStream::new(Ssl::new(context).unwrap(), end).unwrap()
        };
        let mut pair = Self { client: end(client, &down, &up), server: end(server, &up, &down) };
        pair.set_async(true);
        pair
    }

    pub(crate) fn set_async(&mut self, on: bool) {
        let command = if on { openssl_sys::SSL_CTRL_MODE } else { SSL_CTRL_CLEAR_MODE };
        // SAFETY: the SSL is live, and neither command uses the pointer.
        unsafe {
            openssl_sys::SSL_ctrl(self.server.ssl().as_ptr(), command, SSL_MODE_ASYNC, ptr::null_mut())
        };
    }

    /// Runs the handshake until it ends or the server has to wait for something other than the client.
    pub(crate) fn run(&mut self, jobs: &Jobs, waker: &Waker) -> Step {
        for _flight in 0..5 {
            let client = self.client.connect();
            match jobs.enter(waker, || self.accept()) {
                Step::Done if client.is_ok() => return Step::Done,
                Step::Done | Step::WantsInput => {
                    assert!(
                        client.as_ref().err().is_none_or(|e| e.code() == ErrorCode::WANT_READ),
                        "{client:?}"
                    );
                }
                step => return step,
            }
        }
        panic!("the handshake makes no progress");
    }

    pub(crate) fn accept(&mut self) -> Step {
        let Err(error) = self.server.accept() else { return Step::Done };
        match error.code().as_raw() {
            openssl_sys::SSL_ERROR_WANT_READ => Step::WantsInput,
            9 => Step::Paused,
            10 => Step::NoJob,
            _ => Step::Failed(error.to_string()),
        }
    }

    pub(crate) fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        let mut fds = self.wait_fds();
        assert!(fds.len() <= 1);
        fds.pop()
    }

    pub(crate) fn wait_fds(&self) -> Vec<BorrowedFd<'_>> {
        let (ssl, mut count) = (self.server.ssl().as_ptr(), 0);
        // SAFETY: the list is fetched only once it is known to fit. The descriptors are open until the next call.
        unsafe {
            SSL_get_all_async_fds(ssl, ptr::null_mut(), &mut count);
            let mut fds = vec![-1; count];
            SSL_get_all_async_fds(ssl, fds.as_mut_ptr(), &mut count);
            fds.into_iter().map(|fd| BorrowedFd::borrow_raw(fd)).collect()
        }
    }

    /// Both sides agree on the keys.
    pub(crate) fn assert_talks(&mut self) {
        let mut heard = [0; 4];
        self.server.write_all(b"ping").unwrap();
        self.client.read_exact(&mut heard).unwrap();
        self.client.write_all(&heard).unwrap();
        self.server.read_exact(&mut heard).unwrap();
        assert_eq!(&heard, b"ping");
    }
}

pub(crate) fn duplicate(key: PKey<Private>) -> PKey<Private> {
    // SAFETY: the key is live, and its copy is checked and then given to one owner.
    unsafe {
        let copy = EVP_PKEY_dup(ForeignTypeRef::as_ptr(&*key));
        assert!(!copy.is_null());
        foreign_types::ForeignType::from_ptr(copy)
    }
}

/// Lists `fd` in each job of this server, and leaves it there, as another provider does after its own operation.
pub(crate) fn leave_wait_fd(server: &mut SslContextBuilder, fd: OwnedFd) {
    server.set_servername_callback(move |_, _| {
        // SAFETY: the callback runs in a job, and the context that owns the descriptor outlives its connections.
        unsafe {
            let context = ASYNC_get_wait_ctx(ASYNC_get_current_job());
            ASYNC_WAIT_CTX_set_wait_fd(context, ptr::null(), fd.as_raw_fd(), ptr::null_mut(), None);
        }
        Ok(())
    });
}

/// A waker that panics in the provider, which clones it.
pub(crate) fn panicking_waker() -> Waker {
    static TABLE: RawWakerVTable =
        RawWakerVTable::new(|_| panic!("a panic on the job's stack"), drop, drop, drop);
    // SAFETY: none of the functions uses the pointer.
    unsafe { Waker::new(ptr::null(), &TABLE) }
}

pub(crate) type Queue = Rc<RefCell<VecDeque<u8>>>;

pub(crate) struct End {
    pub(crate) incoming: Queue,
    outgoing: Queue,
}

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut queue = self.incoming.borrow_mut();
        if queue.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { queue.read(buffer) }
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
