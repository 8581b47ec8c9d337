//! Follows an HTTP/2 client's frames, only to time its header blocks, which h2 does not.

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const FRAME_HEADER: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub(super) struct Frames {
    header: [u8; FRAME_HEADER],
    header_filled: usize,
    payload_left: usize,
    in_head: bool,
    head_ends_with_payload: bool,
}

impl Frames {
    /// The preface counts as a head.
    pub(super) fn new() -> Self {
        Self {
            header: [0; FRAME_HEADER],
            header_filled: 0,
            payload_left: PREFACE.len(),
            in_head: true,
            head_ends_with_payload: true,
        }
    }

    pub(super) fn is_in_head(&self) -> bool {
        self.in_head
    }

    /// Whether a head ended within `bytes`.
    pub(super) fn advance(&mut self, mut bytes: &[u8]) -> bool {
        let mut ended = false;
        loop {
            let skipped = self.payload_left.min(bytes.len());
            self.payload_left -= skipped;
            bytes = &bytes[skipped..];
            if self.payload_left == 0 && std::mem::take(&mut self.head_ends_with_payload) {
                (self.in_head, ended) = (false, true);
            }
            if bytes.is_empty() {
                return ended;
            }
            let (part, rest) = bytes.split_at(bytes.len().min(FRAME_HEADER - self.header_filled));
            self.header[self.header_filled..][..part.len()].copy_from_slice(part);
            self.header_filled = (self.header_filled + part.len()) % FRAME_HEADER;
            bytes = rest;
            if self.header_filled == 0 {
                self.begin_frame();
            }
        }
    }

    fn begin_frame(&mut self) {
        let [high, middle, low, kind, flags, ..] = self.header;
        self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
        if matches!(kind, HEADERS | CONTINUATION) {
            self.in_head = true;
            self.head_ends_with_payload = flags & END_HEADERS != 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_lasts_to_the_end_of_its_last_frame_however_it_is_split() {
        let frame = |kind, flags, length: u8| {
            [&[0, 0, length, kind, flags, 0, 0, 0, 1][..], &vec![HEADERS; length.into()]].concat()
        };
        let before = [PREFACE, &frame(0, END_HEADERS, 20)].concat();
        let head = [frame(HEADERS, 0, 3), frame(CONTINUATION, END_HEADERS, 2)].concat();
        let stream = [&before[..], &head, &frame(4, 0, 0)].concat();
        for size in 1..=stream.len() {
            let (mut frames, mut read) = (Frames::new(), 0);
            for piece in stream.chunks(size) {
                frames.advance(piece);
                read += piece.len();
                let in_block = (before.len() + FRAME_HEADER..before.len() + head.len()).contains(&read);
                assert_eq!(frames.is_in_head(), read < PREFACE.len() || in_block, "{size} {read}");
            }
        }
    }
}
