//! The handle that operations are started on.

mod exchange;
pub(crate) mod task;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;

use crate::pending::{Pending, State};
use crate::scheduler::{Job, Policy, Reply, Room, Route};
use crate::software::{self, curves};
use crate::stats::Counters;
use crate::work::{Message, Work};
use crate::{
    Aead, AeadKey, Backend, CbcHmacKey, EcKey, Ephemeral, Error, Fallback, Group, Hash, Operation, RsaKey,
    RsaPadding, Secret,
};

/// Starts operations, and sends each to the backend that suits it. Clones share one queue.
///
/// An operation starts when its method is called, not when its future is first polled. Work that stays in
/// scalar code is done before the method returns.
#[derive(Clone)]
pub struct Dispatcher {
    shared: Arc<Shared>,
    may_defer: bool,
}

struct Shared {
    policy: Policy,
    queue: mpsc::Sender<Job>,
    /// Taken by the first operation that is deferred.
    room: OnceLock<Arc<Room>>,
    /// The one thread on which deferred work ends, if there is such a thread.
    home: Option<ThreadId>,
    counters: Arc<Counters>,
}

impl Dispatcher {
    /// A dispatcher that does everything inline. It needs no engine and no runtime.
    pub fn software() -> Self {
        Self::new(Policy::default(), mpsc::channel(1).0, None, Arc::default())
    }

    pub(crate) fn new(
        policy: Policy,
        queue: mpsc::Sender<Job>,
        home: Option<ThreadId>,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            shared: Arc::new(Shared { policy, queue, room: OnceLock::new(), home, counters }),
            may_defer: true,
        }
    }

    /// A view for a caller that cannot pause: what would have been deferred is done at once, and counted.
    pub(crate) fn inline(&self) -> Self {
        Self { shared: self.shared.clone(), may_defer: false }
    }

    /// Whether an operation of this kind may be deferred at all.
    pub fn offloads(&self, operation: Operation) -> bool {
        self.may_defer && self.shared.policy.defers(operation)
    }

    /// Whether an operation on this curve would be deferred if it were started now. On a quiet worker it is not,
    /// since it would find no others to share a batch with.
    pub fn defers_now(&self, operation: Operation, group: Group) -> bool {
        self.may_defer && self.shared.policy.defers_now(operation, group)
    }

    /// Whether a payload of this length may be deferred. If not, the key's in-place methods are cheaper.
    pub fn offloads_bulk(&self, operation: Operation, length: usize) -> bool {
        self.may_defer && self.shared.policy.offloads(operation, Some(length))
    }

    /// Whether deferred work is certain to be finished by the calling thread's own runtime, which polls
    /// the device too. False when the dispatcher was made on another thread or on a multi-threaded runtime.
    pub(crate) fn completes_on_this_thread(&self) -> bool {
        // Asking for the current thread each time would clone a handle.
        thread_local!(static THIS: ThreadId = thread::current().id());
        self.shared.home == Some(THIS.with(|this| *this))
    }

    /// Signs a digest made with `hash`.
    pub fn rsa_sign(&self, key: &RsaKey, padding: RsaPadding, hash: Hash, digest: &[u8]) -> Pending<Vec<u8>> {
        let block = software::rsa::encode(key, padding, hash, digest);
        self.start(
            block.map(|block| Work::Rsa { operation: Operation::RsaSign, key: key.clone(), block }),
            public,
        )
    }

    /// The raw private operation on a big-endian number that is as long as the modulus and below it.
    /// The result is as long as the modulus; the caller removes the padding, in constant time.
    pub fn rsa_decrypt_raw(&self, key: &RsaKey, block: &[u8]) -> Pending<Secret> {
        let work = if block.len() == key.size() && *block < *key.0.modulus {
            Ok(Work::Rsa { operation: Operation::RsaDecrypt, key: key.clone(), block: secret(block) })
        } else {
            Err(Error::InvalidInput("the block must be as long as the modulus and below it"))
        };
        self.start(work, Secret::from)
    }

    /// Signs a digest of any length. The signature is in DER.
    pub fn ecdsa_sign(&self, key: &EcKey, digest: &[u8]) -> Pending<Vec<u8>> {
        let digest = software::ecdsa::fit_digest(key.group(), digest);
        self.start(Ok(Work::Ecdsa { key: key.clone(), digest }), public)
    }

    /// Makes a key pair for [`agree`](Self::agree).
    pub fn generate_ephemeral(&self, group: Group) -> Pending<Ephemeral> {
        self.start(
            curves::random_scalar(group).map(|scalar| Work::Keygen { group, scalar }),
            Ephemeral::maker(group),
        )
    }

    /// Derives the shared secret. A peer's key that is compressed, off the curve or of small order gives
    /// [`Error::InvalidPeerKey`].
    pub fn agree(&self, ours: &Ephemeral, peer_public_key: &[u8]) -> Pending<Secret> {
        let work = (peer_public_key.len() == ours.group().public_key_len())
            .then(|| Work::Derive { ours: ours.clone(), peer: peer_public_key.to_vec() });
        self.start(work.ok_or(Error::InvalidPeerKey), Secret::from)
    }

    /// Encrypts `text` and returns the same buffer with the tag appended, for which it should have room.
    /// A nonce must never be used for two texts.
    pub fn seal(
        &self,
        key: &AeadKey,
        nonce: [u8; Aead::NONCE_LEN],
        aad: &[u8],
        text: Vec<u8>,
    ) -> Pending<Vec<u8>> {
        self.start(Ok(Work::Seal(Message { key: key.clone(), nonce, aad: aad.to_vec(), data: text })), public)
    }

    /// Decrypts ciphertext followed by its tag, and returns the same buffer cut to the plaintext, or
    /// [`Error::BadTag`].
    pub fn open(
        &self,
        key: &AeadKey,
        nonce: [u8; Aead::NONCE_LEN],
        aad: &[u8],
        sealed: Vec<u8>,
    ) -> Pending<Vec<u8>> {
        self.start(
            Ok(Work::Open(Message { key: key.clone(), nonce, aad: aad.to_vec(), data: sealed })),
            public,
        )
    }

    /// Protects a TLS 1.2 block-cipher record (RFC 5246, 6.2.3.2): appends the HMAC of `header` and `text`,
    /// pads, and encrypts. The result holds neither the header nor the IV.
    pub fn cbc_hmac_seal(
        &self,
        key: &CbcHmacKey,
        iv: [u8; 16],
        header: &[u8],
        text: Vec<u8>,
    ) -> Pending<Vec<u8>> {
        self.start(Ok(Work::CbcHmac { key: key.clone(), iv, header: header.to_vec(), text }), public)
    }

    /// `length` bytes of the TLS 1.2 PRF (RFC 5246, section 5), with SHA-256 or a longer hash.
    pub fn tls12_prf(
        &self,
        hash: Hash,
        key: &[u8],
        label: &[u8],
        seed: &[u8],
        length: usize,
    ) -> Pending<Secret> {
        let (label, seed) = (label.to_vec(), seed.to_vec());
        self.start(Ok(Work::Prf { hash, secret: secret(key), label, seed, length }), Secret::from)
    }

    /// HKDF-Extract (RFC 5869).
    pub fn hkdf_extract(&self, hash: Hash, salt: &[u8], key: &[u8]) -> Pending<Secret> {
        self.start(Ok(Work::HkdfExtract { hash, salt: secret(salt), key: secret(key) }), Secret::from)
    }

    /// `length` bytes of HKDF-Expand (RFC 5869).
    pub fn hkdf_expand(&self, hash: Hash, key: &[u8], info: &[u8], length: usize) -> Pending<Secret> {
        self.start(Ok(Work::HkdfExpand { hash, key: secret(key), info: info.to_vec(), length }), Secret::from)
    }

    /// Compresses a chunk on its own into raw deflate blocks that end on a byte boundary.
    ///
    /// The results for consecutive chunks, joined in order, are one deflate stream, provided that only the final
    /// chunk (which may be empty) is marked `last`. The caller adds the gzip or zlib framing and checksum.
    /// Chunks longer than 64 KiB stay on the CPU.
    pub fn deflate(&self, chunk: Vec<u8>, last: bool) -> Pending<Vec<u8>> {
        self.start(Ok(Work::Deflate { chunk, last }), public)
    }

    pub(crate) fn start<T>(&self, work: Result<Work, Error>, convert: fn(Secret) -> T) -> Pending<T> {
        let state = match work {
            Ok(work) => self.route(work),
            Err(error) => State::Done(Some(Err(error))),
        };
        Pending::new(state, convert)
    }

    fn route(&self, work: Work) -> State {
        let route = self.shared.policy.route(&work);
        if route == Route::Inline {
            return self.run_inline(work, None);
        }
        if !self.may_defer {
            // A handshake takes no job for a curve's lanes unless they promise to pay.
            let was_meant_to = route != Route::Batch || matches!(work, Work::Rsa { .. });
            return self.run_inline(work, was_meant_to.then_some(Fallback::NoJob));
        }
        let Some(place) = self.shared.room.get_or_init(Room::new).admit(&work) else {
            return self.run_inline(work, Some(Fallback::QueueFull));
        };
        let (reply, receiver) = Reply::new(&work, place);
        match self.shared.queue.try_send(Job { work, route, reply }) {
            Ok(()) => State::Deferred(receiver),
            Err(TrySendError::Full(job)) => self.run_inline(job.work, Some(Fallback::QueueFull)),
            // The scheduler's runtime has ended.
            Err(TrySendError::Closed(job)) => self.run_inline(job.work, None),
        }
    }

    fn run_inline(&self, work: Work, fallback: Option<Fallback>) -> State {
        let tally = work.tally();
        let outcome = software::run(work);
        if outcome.is_ok() {
            self.shared.counters.operations(Backend::Software, tally);
            fallback.into_iter().for_each(|reason| self.shared.counters.fallback(reason));
        }
        State::Done(Some(outcome))
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").finish_non_exhaustive()
    }
}

fn secret(bytes: &[u8]) -> Secret {
    bytes.to_vec().into()
}

/// Hands over a result that needs no wiping.
fn public(mut bytes: Secret) -> Vec<u8> {
    std::mem::take(&mut bytes)
}
