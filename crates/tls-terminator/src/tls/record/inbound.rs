//! What the client's records mean (RFC 8446, 5 and 6; RFC 5246, 6.2 and 7.2).

use qat_crypto::Aead;

use super::{
    CLIENT_HELLO, CLOSE_NOTIFY, Fault, HEADER, KEY_UPDATE, Keys, MAX_EARNED_UPDATES, RECORD_VERSION,
    USER_CANCELED, WARNING, content,
};

/// Records in a row that may bring no data while we send none either. Without a bound, a client could keep
/// a worker busy while its connection counted as idle.
const MAX_WITHOUT_DATA: u8 = 32;

/// How much longer than the fragment length a record's body may say it is.
const TLS13_EXPANSION: usize = 256;
const TLS12_EXPANSION: usize = 2048;

/// A handshake message's type and length.
const MESSAGE_HEADER: usize = 4;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Event {
    /// This many bytes at the front of the plaintext are the application's.
    Data(usize),
    Nothing,
    /// The keys have changed for every later record.
    KeysUpdated {
        update_ours: bool,
    },
    /// The client asked to renegotiate, and is owed a refusal.
    Renegotiation,
    /// The client will send no more.
    Closed,
}

pub(super) struct Inbound {
    keys: Keys,
    fragment: usize,
    without_data: u8,
    /// KeyUpdates that do not count towards that.
    earned_updates: usize,
    /// The start of a handshake message, which may be spread over records. A whole KeyUpdate fits.
    message: [u8; MESSAGE_HEADER + 1],
    /// How much of that message has come.
    message_seen: usize,
    refused_renegotiation: bool,
}

impl Inbound {
    pub(super) fn new(keys: Keys, fragment: usize) -> Self {
        Self {
            keys,
            fragment,
            without_data: 0,
            earned_updates: 0,
            message: [0; _],
            message_seen: 0,
            refused_renegotiation: false,
        }
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.keys
    }

    /// A client that only receives may still update its keys for as long as it does.
    pub(super) fn note_data_sent(&mut self, length: usize) {
        self.without_data = 0;
        self.earned_updates = MAX_EARNED_UPDATES.min(self.earned_updates + length.div_ceil(self.fragment));
    }

    pub(super) fn rest(&mut self) {
        self.keys.rest();
    }

    /// The record at the front of `bytes`, once all of it is there. A bad header is refused without waiting.
    pub(super) fn first_record<'a>(&self, bytes: &'a [u8]) -> Result<Option<&'a [u8]>, Fault> {
        let Some(&[kind, major, minor, high, low]) = bytes.first_chunk() else { return Ok(None) };
        let length = HEADER + usize::from(u16::from_be_bytes([high, low]));
        let tls13 = self.keys.is_tls13();
        if kind != content::DATA && (tls13 || !matches!(kind, content::ALERT | content::HANDSHAKE)) {
            Err(Fault::Unexpected("type of record"))
        } else if !tls13 && [major, minor] != RECORD_VERSION {
            Err(Fault::Version)
        } else if length > HEADER + self.fragment + if tls13 { TLS13_EXPANSION } else { TLS12_EXPANSION } {
            Err(Fault::Overflow)
        } else if length < self.keys.prefix_len() + Aead::TAG_LEN {
            Err(Fault::BadRecordMac)
        } else {
            Ok(bytes.get(..length))
        }
    }

    /// Takes the next record, whose tag has been verified, by the type in its header and its plaintext.
    pub(super) fn accept(&mut self, outer_kind: u8, plaintext: &[u8]) -> Result<Event, Fault> {
        self.keys.advance()?;
        let (kind, body) = if self.keys.is_tls13() {
            let end = plaintext.iter().rposition(|&byte| byte != 0);
            let end = end.ok_or(Fault::Unexpected("record of padding alone"))?;
            (plaintext[end], &plaintext[..end])
        } else {
            (outer_kind, plaintext)
        };
        // RFC 8446, 5.4 counts the padding too. Mbed TLS and older JDKs do not, and libssl lets them.
        if body.len() > self.fragment {
            return Err(Fault::Overflow);
        }
        if self.keys.is_tls13() && self.message_seen > 0 && kind != content::HANDSHAKE {
            return Err(Fault::Unexpected("record inside a handshake message"));
        }
        let event = match (kind, body) {
            (content::DATA, []) => Event::Nothing,
            (content::DATA, _) => {
                self.without_data = 0;
                return Ok(Event::Data(body.len()));
            }
            (_, []) => return Err(Fault::Unexpected("empty record")),
            (content::ALERT, &[_, CLOSE_NOTIFY]) => return Ok(Event::Closed),
            (content::ALERT, &[level, description]) => self.alert(level, description)?,
            (content::ALERT, _) => return Err(Fault::Decode("an alert")),
            (content::HANDSHAKE, _) => self.handshake(body)?,
            _ => return Err(Fault::Unexpected("type of record")),
        };
        if matches!(event, Event::KeysUpdated { .. }) && self.earned_updates > 0 {
            self.earned_updates -= 1;
            return Ok(event);
        }
        if self.without_data == MAX_WITHOUT_DATA {
            return Err(Fault::Unexpected("run of records without data"));
        }
        self.without_data += 1;
        Ok(event)
    }

    fn alert(&self, level: u8, description: u8) -> Result<Event, Fault> {
        // TLS 1.3 goes by the description alone.
        let harmless = if self.keys.is_tls13() { description == USER_CANCELED } else { level == WARNING };
        if harmless { Ok(Event::Nothing) } else { Err(Fault::Alert(description)) }
    }

    /// A server expects one message after the handshake: KeyUpdate in TLS 1.3, ClientHello in TLS 1.2.
    fn handshake(&mut self, body: &[u8]) -> Result<Event, Fault> {
        self.message.iter_mut().skip(self.message_seen).zip(body).for_each(|(kept, byte)| *kept = *byte);
        self.message_seen += body.len();
        let (tls13, [kind, high, middle, low, request]) = (self.keys.is_tls13(), self.message);
        if kind != if tls13 { KEY_UPDATE } else { CLIENT_HELLO } {
            return Err(Fault::Unexpected("handshake message"));
        }
        if self.message_seen < MESSAGE_HEADER {
            return Ok(Event::Nothing);
        }
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if tls13 && length != 1 {
            return Err(Fault::Decode("a KeyUpdate"));
        }
        if self.message_seen < MESSAGE_HEADER + length {
            return Ok(Event::Nothing);
        }
        // Whatever follows a KeyUpdate belongs under the new keys, and a client that says hello must wait.
        if std::mem::take(&mut self.message_seen) > MESSAGE_HEADER + length {
            return Err(Fault::Unexpected("data after a handshake message"));
        }
        if tls13 { self.key_update(request) } else { self.client_hello() }
    }

    fn key_update(&mut self, request: u8) -> Result<Event, Fault> {
        if request > 1 {
            return Err(Fault::IllegalParameter);
        }
        self.keys.update()?;
        Ok(Event::KeysUpdated { update_ours: request == 1 })
    }

    /// Only one refusal is sent, so that a client that never reads cannot make them pile up.
    fn client_hello(&mut self) -> Result<Event, Fault> {
        if std::mem::replace(&mut self.refused_renegotiation, true) {
            return Err(Fault::Unexpected("second attempt to renegotiate"));
        }
        Ok(Event::Renegotiation)
    }
}
