//! Finds a request's head in the input, and sets aside what hyper would refuse or forget. It judges nothing.

use std::fmt::Write;

use bytes::{Bytes, BytesMut};

use crate::proxy::http::message::{Spelling, fields};
use crate::socket::consume;

/// Other proxies pass these in a target, and `Uri` does not take them.
fn is_odd(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`')
}

pub(super) struct Finder {
    max_bytes: usize,
    keeps_spelling: bool,
    /// How much of the input is known not to end the head.
    searched: usize,
    /// The length of the empty lines before the head.
    skipped: usize,
}

pub(super) struct Found {
    /// So much of the input is for hyper to parse.
    pub(super) length: usize,
    pub(super) aside: Option<Box<Aside>>,
}

pub(super) struct Aside {
    /// As it came, if it has been escaped.
    pub(super) target: Option<Bytes>,
    pub(super) spelling: Option<Spelling>,
}

impl Finder {
    pub(super) fn new(max_bytes: usize, keeps_spelling: bool) -> Self {
        Self { max_bytes, keeps_spelling, searched: 0, skipped: 0 }
    }

    pub(super) fn is_past_limit(&self) -> bool {
        self.skipped + self.searched >= self.max_bytes
    }

    pub(super) fn find(&mut self, input: &mut BytesMut) -> Option<Found> {
        let blank = input.iter().take_while(|byte| b"\r\n".contains(byte)).count();
        consume(input, blank);
        self.skipped += blank;
        let start = self.searched.saturating_sub(2);
        let is_first_look = std::mem::replace(&mut self.searched, input.len()) == 0;
        let Some(length) = fields::head_length(&input[start..]).map(|length| start + length) else {
            // What is not HTTP at all is refused without waiting for its end.
            return (is_first_look && has_bad_start(input))
                .then_some(Found { length: input.len(), aside: None });
        };
        fields::mask_controls(&mut input[..length]);
        lower_version(input);
        let spelling = self.keeps_spelling.then(|| Spelling::of(&input[..length]));
        let before = input.len();
        let target = escape_target(input);
        let aside = (target.is_some() || spelling.is_some()).then(|| Box::new(Aside { target, spelling }));
        Some(Found { length: length + input.len() - before, aside })
    }
}

fn has_bad_start(input: &[u8]) -> bool {
    let first_line = input.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let mut parser = httparse::ParserConfig::default();
    parser.allow_multiple_spaces_in_request_line_delimiters(true);
    parser.parse_request(&mut httparse::Request::new(&mut []), first_line).is_err()
}

/// A later HTTP/1 is to be taken for 1.1 (RFC 9110, section 2.5).
fn lower_version(input: &mut [u8]) {
    let end = memchr::memchr2(b'\r', b'\n', input).unwrap_or_default();
    if let [.., b' ', b'H', b'T', b'T', b'P', b'/', b'1', b'.', minor @ b'2'..=b'9'] = &mut input[..end] {
        *minor = b'1';
    }
}

/// Returns the target as it was, if it needed that.
fn escape_target(input: &mut BytesMut) -> Option<Bytes> {
    let line = &input[..memchr::memchr(b'\n', input)?];
    // Without an early exit, so that it is compiled to vector instructions.
    line.iter().fold(false, |found, byte| found | is_odd(*byte)).then_some(())?;
    let target = line.split(|byte| *byte == b' ').filter(|word| !word.is_empty()).nth(1)?;
    let (before, rest) = input.split_at(line.element_offset(&target[0])?);
    let mut escaped = BytesMut::from(before);
    for byte in target {
        if is_odd(*byte) {
            let _ = write!(escaped, "%{byte:02X}");
        } else {
            escaped.extend_from_slice(&[*byte]);
        }
    }
    escaped.extend_from_slice(&rest[target.len()..]);
    let target = Bytes::copy_from_slice(target);
    *input = escaped;
    Some(target)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_head_ends_where_httparse_ends_it_and_what_follows_is_untouched(
            head in "(\r?\n){0,2}GET /[a\"<>`?%]{0,6} HTTP/1\\.1\r?\n([aB]: [ a<\x01]{0,3}\r?\n){0,3}\r?\n",
            rest in "[ a<\x01\r\n]{0,12}",
            read_size in 1..60_usize,
        ) {
            let wire = format!("{head}{rest}");
            let (mut finder, mut input, mut reads) = (Finder::new(1024, true), BytesMut::new(), wire.as_bytes().chunks(read_size));
            let found = reads.find_map(|read| {
                input.extend_from_slice(read);
                finder.find(&mut input)
            });
            let Found { length, aside } = found.unwrap();
            input.extend(reads.flatten());
            prop_assert_eq!(&input[length..], rest.as_bytes());
            let mut fields = [httparse::EMPTY_HEADER; 3];
            let mut request = httparse::Request::new(&mut fields);
            prop_assert_eq!(request.parse(&input), Ok(httparse::Status::Complete(length)));
            let target = request.path.unwrap();
            prop_assert!(target.parse::<http::Uri>().is_ok());
            let as_sent = aside.unwrap().target.unwrap_or_else(|| target.to_owned().into());
            prop_assert_eq!(as_sent, head.split(' ').nth(1).unwrap());
        }
    }
}
