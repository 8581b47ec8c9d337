//! HTTP/1 header lines, to and from a map. The map's types hold no line break, so nothing needs escaping.

use std::io;

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::verbatim::Spelling;

/// The most that an upstream may send as headers, or as trailers.
pub(crate) const MAX_RESPONSE_BYTES: usize = 64 * 1024;

pub(crate) fn malformed(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its response is malformed: {cause}"))
}

/// Up to the end of the first empty line.
pub(crate) fn head_length(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', text).find_map(|end| match text[end + 1..] {
        [b'\n', ..] => Some(end + 2),
        [b'\r', b'\n', ..] => Some(end + 3),
        _ => None,
    })
}

/// `fields` were parsed from `text`, and their values share one copy of it.
pub(crate) fn read(text: &[u8], fields: &[httparse::Header<'_>], out: &mut HeaderMap) -> io::Result<()> {
    let copy = Bytes::copy_from_slice(text);
    out.reserve(fields.len());
    for field in fields {
        let start = field.value.first().and_then(|first| text.element_offset(first)).unwrap_or_default();
        let value = HeaderValue::from_maybe_shared(copy.slice(start..start + field.value.len()));
        out.append(
            HeaderName::from_bytes(field.name.as_bytes()).map_err(malformed)?,
            value.map_err(malformed)?,
        );
    }
    Ok(())
}

/// Puts `?` for the control characters that a header's value cannot hold here, but that other proxies pass, in the
/// head that `input` starts with. A space could give meaning to a framing header that others ignore. True if there
/// were any.
pub(crate) fn mask_controls(input: &mut [u8]) -> bool {
    let is_control = |byte: u8| byte.is_ascii_control() && !matches!(byte, 0 | b'\t' | b'\r' | b'\n');
    // Without an early exit, so that it is compiled to vector instructions.
    if !input.iter().fold(false, |found, byte| found | is_control(*byte)) {
        return false;
    }
    let lines =
        input.split_mut(|byte| *byte == b'\n').skip(1).take_while(|line| !matches!(line, [] | [b'\r']));
    let mut has_masked = false;
    for byte in lines.flatten().filter(|byte| is_control(**byte)) {
        (*byte, has_masked) = (b'?', true);
    }
    has_masked
}

/// All but `Content-Length`, which whoever frames the body writes. True if that was among them.
pub(crate) fn write(fields: &HeaderMap, spelling: Option<&Spelling>, out: &mut BytesMut) -> bool {
    let mut has_length = false;
    let (mut previous, mut spelt) = (None, None);
    for (name, value) in fields {
        if name == CONTENT_LENGTH {
            has_length = true;
            continue;
        }
        // A name's values come together, in their order.
        if let Some(Spelling(names)) = spelling.filter(|_| previous.replace(name) != Some(name)) {
            spelt = Some(names.get_all(name).into_iter());
        }
        match spelt.as_mut().and_then(Iterator::next) {
            Some(spelt) => out.extend_from_slice(spelt),
            None => write_name(name, spelling, out),
        }
        end_line(value.as_bytes(), out);
    }
    has_length
}

/// A header that we make as we write.
pub(crate) fn write_one(name: &HeaderName, value: &str, spelling: Option<&Spelling>, out: &mut BytesMut) {
    write_name(name, spelling, out);
    end_line(value.as_bytes(), out);
}

fn write_name(name: &HeaderName, spelling: Option<&Spelling>, out: &mut BytesMut) {
    let start = out.len();
    let spelt = spelling.and_then(|Spelling(names)| names.get(name));
    out.extend_from_slice(spelt.map_or(name.as_ref(), Bytes::as_ref));
    if spelling.is_some() && spelt.is_none() {
        let words = out[start..].split_mut(|byte| *byte == b'-');
        words.filter_map(<[u8]>::first_mut).for_each(u8::make_ascii_uppercase);
    }
}

fn end_line(value: &[u8], out: &mut BytesMut) {
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
