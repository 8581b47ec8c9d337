//! A client that sends what the fuzzer says, and knows how much of it may and must get through.

use qat_crypto::Aead;

use super::peer::Protection;
use crate::fuzz_input::Input;
use crate::tls::record::content::{ALERT, DATA, HANDSHAKE};

/// More than the longest run of records without data that is allowed.
const MAX_RECORDS: usize = 48;
const MAX_WIRE: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Sent {
    pub(super) wire: Vec<u8>,
    /// All that may be released: the data before any forgery, breach of the rules or closure.
    pub(super) data: Vec<u8>,
    /// How much of it came before the first record that a server is free to refuse, if there is one.
    pub(super) due: Option<usize>,
    pub(super) asked_for_update: bool,
    /// Whether it holds a record that one server may refuse and another take.
    pub(super) is_debatable: bool,
    is_over: bool,
    handshake: Vec<u8>,
    without_data: usize,
    earned_updates: usize,
}

pub(super) fn send(mut script: Input<'_>, mut keys: Protection, fragment: usize) -> Sent {
    // The server's greeting earns one.
    let (mut sent, mut last) = (Sent { earned_updates: 1, ..Sent::default() }, Vec::new());
    for _ in 0..MAX_RECORDS {
        if script.0.is_empty() || sent.wire.len() > MAX_WIRE {
            break;
        }
        let (action, kind, mut plaintext) = (script.byte(), script.byte(), script.piece().to_vec());
        if action & 0x10 != 0 {
            plaintext.resize(fragment + 2 - usize::from(script.byte()), 1);
        }
        let raw = plaintext.clone();
        if keys.is_tls13() {
            plaintext.push(kind);
            plaintext.resize(plaintext.len() + if action & 0x20 != 0 { script.byte().into() } else { 0 }, 0);
        }
        let mut record = keys.seal(kind, &plaintext);
        match action % 16 {
            12 => {
                let place = script.number() % record.len();
                record[place] ^= script.byte().max(1);
            }
            13 => record = raw,
            14 => record.clone_from(&last),
            15 => record.clear(),
            _ => last.clone_from(&record),
        }
        sent.wire.extend(record);
        // The last sequence number is never used.
        if action % 16 >= 12
            || keys.sequence == 0
            || plaintext.len() > fragment + if keys.is_tls13() { 256 - Aead::TAG_LEN } else { 0 }
        {
            sent.end();
        } else if !sent.is_over {
            if plaintext.len() > fragment + usize::from(keys.is_tls13()) {
                sent.doubt();
            }
            sent.note(kind, &plaintext, &mut keys, fragment);
        }
    }
    sent
}

impl Sent {
    fn note(&mut self, kind: u8, mut content: &[u8], keys: &mut Protection, fragment: usize) {
        let tls13 = keys.is_tls13();
        let mut from_the_end = std::iter::from_fn(|| content.split_off_last().copied());
        let kind = if tls13 { from_the_end.find(|byte| *byte != 0).unwrap_or(0) } else { kind };
        self.without_data += 1;
        match (kind, content) {
            _ if content.len() > fragment => self.end(),
            (HANDSHAKE, [_, ..]) if tls13 => {
                self.handshake.extend(content);
                match self.handshake[..] {
                    [24] | [24, _] | [24, _, _] | [24, 0, 0, 1] => {}
                    [24, 0, 0, 1, request @ (0 | 1)] => {
                        self.asked_for_update |= request == 1;
                        self.handshake.clear();
                        keys.update();
                        self.without_data -= std::mem::take(&mut self.earned_updates);
                    }
                    _ => self.end(),
                }
            }
            _ if !self.handshake.is_empty() => self.end(),
            (DATA, []) => {}
            (DATA, _) => {
                self.data.extend(content);
                self.without_data = 0;
            }
            (HANDSHAKE, [_, ..]) => self.doubt(),
            (ALERT, [_, 90]) if tls13 => self.doubt(),
            (ALERT, [1, 1..=0xff]) if !tls13 => self.doubt(),
            // close_notify with a level other than a warning's.
            (ALERT, [0 | 2.., 0]) if !tls13 => {
                self.doubt();
                self.end();
            }
            _ => self.end(),
        }
        if self.without_data > 32 {
            self.end();
        }
    }

    fn doubt(&mut self) {
        self.due.get_or_insert(self.data.len());
        self.is_debatable = true;
    }

    fn end(&mut self) {
        self.due.get_or_insert(self.data.len());
        self.is_over = true;
    }
}
