//! Stateless deflate.

use qat_sys as sys;

use super::{Draft, Request, Sent};
use crate::Fallback;
use crate::qat::access::query;
use crate::qat::callback::on_deflate;

/// Two buffer lists and the C structures.
const OVERHEAD: usize = 2048;

pub(super) fn compress(draft: &Draft<'_>, chunk: &[u8], last: bool) -> Sent {
    let (qat, handle) = (&draft.access.library.qat, draft.access.handle.0);
    let huffman = sys::CPA_DC_HT_FULL_DYNAMIC;
    // SAFETY: the handle is valid, and the size is written to a local.
    let bound =
        query(|size| unsafe { qat.cpaDcDeflateCompressBound(handle, huffman, chunk.len() as u32, size) });
    let Some(bound) = bound else { return Some(Err(Fallback::Unsupported)) };

    let mut block = draft.pool.take(chunk.len() + bound as usize + OVERHEAD)?;
    let setup = block.place(sys::CpaDcNsSetupData {
        compLevel: sys::CPA_DC_L1,
        compType: sys::CPA_DC_DEFLATE,
        huffType: huffman,
        // Lets the device store a block that would not shrink.
        autoSelectBestHuffmanTree: sys::CPA_DC_ASB_ENABLED,
        sessDirection: sys::CPA_DC_DIR_COMPRESS,
        sessState: sys::CPA_DC_STATELESS,
        windowSize: sys::CPA_DC_WINSIZE_32K,
        checksum: sys::CPA_DC_CRC32,
        ..Default::default()
    })?;
    let operation = block.place(sys::CpaDcOpData {
        flushFlag: if last { sys::CPA_DC_FLUSH_FINAL } else { sys::CPA_DC_FLUSH_FULL },
        compressAndVerify: sys::CPA_TRUE,
        ..Default::default()
    })?;
    let (input, output) = (block.copy(chunk)?, block.zeros(bound as usize)?);
    let (source, destination) =
        (draft.buffer_list(&mut block, input)?, draft.buffer_list(&mut block, output)?);
    let report = block.zeros(size_of::<sys::CpaDcRqResults>())?;
    // SAFETY: every pointer is into the request's block, and the report's span is aligned and large enough.
    draft.submit(Request::with_two_outputs(block, [output, report]), |qat, handle| unsafe {
        let report = report.pointer().cast();
        qat.cpaDcNsCompressData(
            handle,
            setup,
            source,
            destination,
            operation,
            report,
            Some(on_deflate),
            draft.tag,
        )
    })
}

/// The length of the output, if it holds the whole chunk.
///
/// An overflow can come back as a success with part of the input consumed. The output had room for the worst
/// case that qatlib states, so asking again would not help: the chunk is left to the CPU.
pub(super) fn produced(chunk_len: usize, room: usize, report: &[u8]) -> Option<usize> {
    let report = report.get(..size_of::<sys::CpaDcRqResults>())?;
    // SAFETY: there are enough bytes, and the structure is made of integers only.
    let report = unsafe { report.as_ptr().cast::<sys::CpaDcRqResults>().read_unaligned() };
    let produced = report.produced as usize;
    (report.status == sys::CPA_DC_OK
        && report.consumed as usize == chunk_len
        && (1..=room).contains(&produced))
    .then_some(produced)
}
