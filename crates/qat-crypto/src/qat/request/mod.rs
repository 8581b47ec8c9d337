//! Turning work into qatlib requests, and their output into results.

#![allow(unsafe_code)]

mod cipher;
mod deflate;
mod derivation;
mod elliptic;
mod rsa;

use std::ffi::c_void;

use qat_sys as sys;
use qat_sys::CpaStatus;

use super::access::Access;
use super::callback::Tag;
use super::dma::{Block, Pool, Span};
use crate::work::Work;
use crate::{Fallback, Hash, Secret};

/// Room for a request that has no payload: a curve's parameters and operands, and the C structures.
const SMALL_REQUEST: usize = 2048;

/// Everything that qatlib or the device may touch until the callback. That includes a copy of the key, which costs
/// next to nothing, and leaves no key in pinned memory and nothing to outlive a session.
pub(super) struct Request {
    block: Block,
    /// Where the result will be. Only points, signatures and deflate use the second part.
    output: [Span; 2],
    context: Option<Span>,
}

/// A request under construction, and where it is going.
struct Draft<'a> {
    access: &'a Access,
    pool: &'a Pool,
    tag: *mut c_void,
}

/// Copies the work into pinned memory and submits it. After an error nothing is in flight.
///
/// # Safety
/// The request must not be dropped until it has been called back or the library has been stopped.
pub(super) unsafe fn send(access: &Access, pool: &Pool, work: &Work, tag: Tag) -> Result<Request, Fallback> {
    submit(Draft { access, pool, tag: tag.to_pointer() }, work).unwrap_or(Err(Fallback::NoMemory))
}

fn submit(draft: Draft<'_>, work: &Work) -> Sent {
    match work {
        Work::Rsa { key, block, .. } => rsa::private(&draft, key, block),
        Work::Ecdsa { key, digest } => elliptic::sign(&draft, key, digest),
        Work::Keygen { group, scalar } => elliptic::multiply(&draft, *group, scalar, None),
        Work::Derive { ours, peer } => elliptic::multiply(&draft, ours.group(), ours.scalar(), Some(peer)),
        Work::Exchange { .. } => Some(Err(Fallback::Unsupported)),
        Work::Seal(message) => cipher::aead(&draft, message, cipher::Direction::Seal),
        Work::Open(message) => cipher::aead(&draft, message, cipher::Direction::Open),
        Work::CbcHmac { key, iv, header, text } => cipher::cbc_hmac(&draft, key, iv, header, text),
        Work::Prf { hash, secret, label, seed, length } => {
            derivation::prf(&draft, *hash, secret, label, seed, *length)
        }
        Work::HkdfExtract { hash, salt, key } => {
            derivation::hkdf(&draft, *hash, key, derivation::Step::Extract(salt))
        }
        Work::HkdfExpand { hash, key, info, .. } => {
            derivation::hkdf(&draft, *hash, key, derivation::Step::Expand(info))
        }
        Work::Deflate { chunk, last } => deflate::compress(&draft, chunk, *last),
    }
}

/// The outcome of a submission; `None` if there was no pinned memory to build the request in.
type Sent = Option<Result<Request, Fallback>>;

impl Draft<'_> {
    /// Runs the call that submits `request`.
    fn submit(
        &self,
        request: Request,
        call: impl FnOnce(&sys::Qat, sys::CpaInstanceHandle) -> CpaStatus,
    ) -> Sent {
        let status = call(&self.access.library.qat, self.access.handle.0);
        Some(verdict(status).map(|()| request))
    }

    /// A list of the one buffer, in the form that ciphers and compression take.
    fn buffer_list(&self, block: &mut Block, buffer: Span) -> Option<*mut sys::CpaBufferList> {
        let list = sys::CpaBufferList {
            numBuffers: 1,
            pBuffers: block.place(buffer.flat())?,
            pPrivateMetaData: block.zeros(self.access.list_metadata)?.pointer().cast(),
            ..Default::default()
        };
        block.place(list)
    }
}

impl Request {
    fn new(block: Block, output: Span) -> Self {
        Self::with_two_outputs(block, [output; 2])
    }

    fn with_two_outputs(block: Block, output: [Span; 2]) -> Self {
        Self { block, output, context: None }
    }

    pub(super) fn has_context(&self) -> bool {
        self.context.is_some()
    }

    /// Frees what qatlib allocated for a cipher context.
    ///
    /// # Safety
    /// The request must have been called back, by this instance.
    pub(super) unsafe fn release_context(&self, access: &Access) {
        if let Some(context) = self.context {
            // SAFETY: as the caller promises; the context was initialised on this instance.
            unsafe { access.library.qat.cpaCySymRemoveSession(access.handle.0, context.pointer().cast()) };
        }
    }

    /// Checks the output and gives the result. Only on success is the work's own buffer taken to hold it.
    ///
    /// # Safety
    /// The request must have been called back.
    pub(super) unsafe fn result(&self, work: &mut Work) -> Result<Secret, Fallback> {
        // SAFETY: the spans are from this block, and the device is done with it.
        let [first, second] = self.output.map(|span| unsafe { self.block.read(span) });
        let into = |buffer: &mut Vec<u8>, bytes: &[u8]| {
            buffer.clear();
            buffer.reserve_exact(bytes.len());
            buffer.extend_from_slice(bytes);
            Secret::new(std::mem::take(buffer))
        };
        let result = match work {
            Work::Rsa { key, block, .. } => rsa::checked(key, block, first),
            Work::Ecdsa { .. } => crate::software::ecdsa::encode_signature(first, second).map(Secret::new),
            Work::Keygen { group, scalar } => {
                elliptic::product(*group, first, second).map(|public| [&scalar[..], &public].concat().into())
            }
            Work::Derive { ours, .. } => elliptic::shared_secret(ours.group(), first, second),
            Work::Exchange { .. } => None,
            Work::Seal(message) => Some(into(&mut message.data, first)),
            Work::Open(message) => {
                Some(into(&mut message.data, &first[..first.len() - crate::Aead::TAG_LEN]))
            }
            Work::CbcHmac { header, text, .. } => Some(into(text, &first[header.len()..])),
            Work::Prf { .. } | Work::HkdfExtract { .. } => Some(first.to_vec().into()),
            Work::HkdfExpand { length, .. } => Some(first[..*length].to_vec().into()),
            Work::Deflate { chunk, .. } => {
                let length =
                    deflate::produced(chunk.len(), first.len(), second).ok_or(Fallback::DeviceError)?;
                Some(into(chunk, &first[..length]))
            }
        };
        result.ok_or(Fallback::WrongResult)
    }
}

/// What a status from a submission or a callback means for the work.
pub(super) fn verdict(status: CpaStatus) -> Result<(), Fallback> {
    match status {
        sys::CPA_STATUS_SUCCESS => Ok(()),
        sys::CPA_STATUS_RETRY => Err(Fallback::RingFull),
        sys::CPA_STATUS_RESOURCE => Err(Fallback::NoMemory),
        sys::CPA_STATUS_UNSUPPORTED | sys::CPA_STATUS_INVALID_PARAM => Err(Fallback::Unsupported),
        sys::CPA_STATUS_RESTARTING => Err(Fallback::DeviceDown),
        _ => Err(Fallback::DeviceError),
    }
}

fn hash_algorithm(hash: Hash) -> sys::CpaCySymHashAlgorithm {
    match hash {
        Hash::Sha1 => sys::CPA_CY_SYM_HASH_SHA1,
        Hash::Sha224 => sys::CPA_CY_SYM_HASH_SHA224,
        Hash::Sha256 => sys::CPA_CY_SYM_HASH_SHA256,
        Hash::Sha384 => sys::CPA_CY_SYM_HASH_SHA384,
        Hash::Sha512 => sys::CPA_CY_SYM_HASH_SHA512,
    }
}
