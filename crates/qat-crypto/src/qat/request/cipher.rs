//! Authenticated ciphers, and AES-CBC chained with HMAC.
//!
//! Each request has a cipher context of its own, set up in its block. That costs less than copying a record, and
//! means that an idle connection pins no memory, that its key leaves pinned memory with the request, and that a
//! reset invalidates nothing.

use qat_sys as sys;

use super::{Draft, Request, Sent, hash_algorithm, verdict};
use crate::qat::access::query;
use crate::qat::callback::on_cipher;
use crate::qat::dma::{Block, Span};
use crate::work::{CBC_BLOCK, Message, cbc_padding};
use crate::{Aead, CbcHmacKey, Fallback};

/// A context (about 2.3 KiB), additional data, the IV, a buffer list and the C structures.
const OVERHEAD: usize = 5 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Seal,
    Open,
}

pub(super) fn aead(draft: &Draft<'_>, message: &Message, direction: Direction) -> Sent {
    let is_sealing = direction == Direction::Seal;
    let text_len = message.data.len() - if is_sealing { 0 } else { Aead::TAG_LEN };
    let mut block = draft.pool.take(text_len + OVERHEAD)?;
    let data = block
        .fill(text_len + Aead::TAG_LEN, |data| data[..message.data.len()].copy_from_slice(&message.data))?;

    let (cipher, hash) = match message.key.algorithm() {
        Aead::ChaCha20Poly1305 => (sys::CPA_CY_SYM_CIPHER_CHACHA, sys::CPA_CY_SYM_HASH_POLY),
        _ => (sys::CPA_CY_SYM_CIPHER_AES_GCM, sys::CPA_CY_SYM_HASH_AES_GCM),
    };
    let mut setup = chain(cipher, block.copy(message.key.bytes())?, hash, Aead::TAG_LEN);
    setup.hashSetupData.authModeSetupData.aadLenInBytes = message.aad.len() as u32;
    if is_sealing {
        setup.algChainOrder = sys::CPA_CY_SYM_ALG_CHAIN_ORDER_CIPHER_THEN_HASH;
    } else {
        setup.cipherSetupData.cipherDirection = sys::CPA_CY_SYM_CIPHER_DIRECTION_DECRYPT;
        setup.verifyDigest = sys::CPA_TRUE;
    }
    let operation = sys::CpaCySymOpData {
        pIv: block.copy(&message.nonce)?.pointer(),
        ivLenInBytes: Aead::NONCE_LEN as u32,
        messageLenToCipherInBytes: text_len as u32,
        messageLenToHashInBytes: text_len as u32,
        pDigestResult: data.pointer().wrapping_add(text_len),
        pAdditionalAuthData: block.copy(&message.aad)?.pointer(),
        ..Default::default()
    };
    perform(draft, block, &setup, operation, data)
}

/// The buffer is the header, the text, a gap that the device fills with the MAC, and the padding.
pub(super) fn cbc_hmac(
    draft: &Draft<'_>,
    key: &CbcHmacKey,
    iv: &[u8; CBC_BLOCK],
    header: &[u8],
    text: &[u8],
) -> Sent {
    let (key, authenticated) = (&*key.0, header.len() + text.len());
    let mac_len = key.hash.output_len();
    let padding = cbc_padding(text.len() + mac_len);
    let encrypted = text.len() + mac_len + padding.len();
    let mut block = draft.pool.take(encrypted + OVERHEAD)?;
    let data = block.fill(header.len() + encrypted, |data| {
        data[..header.len()].copy_from_slice(header);
        data[header.len()..authenticated].copy_from_slice(text);
        data[authenticated + mac_len..].iter_mut().zip(padding).for_each(|(byte, pad)| *byte = pad);
    })?;

    let mut setup = chain(
        sys::CPA_CY_SYM_CIPHER_AES_CBC,
        block.copy(&key.cipher_key)?,
        hash_algorithm(key.hash),
        mac_len,
    );
    setup.hashSetupData.authModeSetupData.authKey = block.copy(&key.mac_key)?.pointer();
    setup.hashSetupData.authModeSetupData.authKeyLenInBytes = mac_len as u32;
    setup.digestIsAppended = sys::CPA_TRUE;
    let operation = sys::CpaCySymOpData {
        pIv: block.copy(iv)?.pointer(),
        ivLenInBytes: CBC_BLOCK as u32,
        cryptoStartSrcOffsetInBytes: header.len() as u32,
        messageLenToCipherInBytes: encrypted as u32,
        messageLenToHashInBytes: authenticated as u32,
        ..Default::default()
    };
    perform(draft, block, &setup, operation, data)
}

/// A context that authenticates and then encrypts whole messages.
fn chain(
    cipher: sys::CpaCySymCipherAlgorithm,
    key: Span,
    hash: sys::CpaCySymHashAlgorithm,
    digest_len: usize,
) -> sys::CpaCySymSessionSetupData {
    sys::CpaCySymSessionSetupData {
        sessionPriority: sys::CPA_CY_PRIORITY_NORMAL,
        symOperation: sys::CPA_CY_SYM_OP_ALGORITHM_CHAINING,
        cipherSetupData: sys::CpaCySymCipherSetupData {
            cipherAlgorithm: cipher,
            cipherKeyLenInBytes: key.flat().dataLenInBytes,
            pCipherKey: key.pointer(),
            cipherDirection: sys::CPA_CY_SYM_CIPHER_DIRECTION_ENCRYPT,
        },
        hashSetupData: sys::CpaCySymHashSetupData {
            hashAlgorithm: hash,
            hashMode: sys::CPA_CY_SYM_HASH_MODE_AUTH,
            digestResultLenInBytes: digest_len as u32,
            ..Default::default()
        },
        algChainOrder: sys::CPA_CY_SYM_ALG_CHAIN_ORDER_HASH_THEN_CIPHER,
        partialsNotRequired: sys::CPA_TRUE,
        ..Default::default()
    }
}

/// Sets up the context and transforms `data` in place.
fn perform(
    draft: &Draft<'_>,
    mut block: Block,
    setup: &sys::CpaCySymSessionSetupData,
    operation: sys::CpaCySymOpData,
    data: Span,
) -> Sent {
    let (qat, handle) = (&draft.access.library.qat, draft.access.handle);
    // SAFETY: the handle is valid, and the size is written to a local.
    let Some(size) = query(|size| unsafe { qat.cpaCySymSessionCtxGetSize(handle.0, setup, size) }) else {
        return Some(Err(Fallback::Unsupported));
    };
    let context = block.zeros(size as usize)?;
    let session = context.pointer().cast();
    let operation = block.place(sys::CpaCySymOpData {
        sessionCtx: session,
        packetType: sys::CPA_CY_SYM_PACKET_TYPE_FULL,
        ..operation
    })?;
    let (list, passed) = (draft.buffer_list(&mut block, data)?, block.place(sys::CPA_FALSE)?);

    // SAFETY: the context has the size that qatlib asked for, and the keys are in the block.
    let status = unsafe { qat.cpaCySymInitSession(handle.0, Some(on_cipher), setup, session) };
    if let Err(reason) = verdict(status) {
        return Some(Err(reason));
    }
    let request = Request { context: Some(context), ..Request::new(block, data) };
    // SAFETY: every pointer is into the request's block. A context that was not used is removed while it is live.
    draft.submit(request, |qat, handle| unsafe {
        let status = qat.cpaCySymPerformOp(handle, draft.tag, operation, list, list, passed);
        if status != sys::CPA_STATUS_SUCCESS {
            qat.cpaCySymRemoveSession(handle, session);
        }
        status
    })
}
