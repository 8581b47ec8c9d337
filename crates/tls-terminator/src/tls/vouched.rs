//! What a ticket says of a client that has shown a certificate: who it is, and until when that holds.
//!
//! libssl would keep the certificate itself in the ticket, and parse it again each time it seals or opens one, at
//! more than the cost of a whole resumed handshake. So the certificate is taken out, and its fields ride beside it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::{ptr, slice};

use foreign_types::ForeignTypeRef;
use openssl::ssl::SslSessionRef;
use openssl_sys as sys;
use zeroize::Zeroizing;

use super::client_identity::ClientIdentity;
use super::files::without_element;

/// The tag of the peer's certificate in OpenSSL's encoding of a session.
const PEER: u8 = 0xa3;
/// A larger certificate stays where libssl put it, since a ticket has no room for its fields too.
const MAX_MOVED: usize = 8192;

unsafe extern "C" {
    fn SSL_SESSION_get0_peer(session: *mut sys::SSL_SESSION) -> *mut sys::X509;
    fn SSL_SESSION_set1_ticket_appdata(
        session: *mut sys::SSL_SESSION,
        data: *const u8,
        length: usize,
    ) -> c_int;
    fn SSL_SESSION_get0_ticket_appdata(
        session: *mut sys::SSL_SESSION,
        data: *mut *const u8,
        length: *mut usize,
    ) -> c_int;
}

/// For the session of a full handshake, before its first ticket. Renewed tickets inherit this.
pub(super) fn record(session: &mut SslSessionRef, client: &ClientIdentity, until: i64) -> Option<()> {
    let mut data = until.to_be_bytes().to_vec();
    if client.der.len() <= MAX_MOVED {
        encode(client, &mut data)?;
        let der = without_element(&Zeroizing::new(session.to_der().ok()?), PEER)?;
        // SAFETY: the session is exclusively ours, and given one, this call fills it again in place.
        let refilled =
            unsafe { sys::d2i_SSL_SESSION(&mut session.as_ptr(), &mut der.as_ptr(), der.len() as c_long) };
        (!refilled.is_null()).then_some(())?;
    }
    // SAFETY: the session is exclusively ours, and the data is copied.
    (unsafe { SSL_SESSION_set1_ticket_appdata(session.as_ptr(), data.as_ptr(), data.len()) } == 1)
        .then_some(())
}

/// Seconds since 1970.
pub(super) fn until(session: &SslSessionRef) -> i64 {
    match data(session) {
        [] if !has_certificate(session) => i64::MAX,
        data => data.first_chunk().map_or(0, |until| i64::from_be_bytes(*until)),
    }
}

/// `Ok(None)` if the session has no client, or has its certificate in libssl's keeping.
pub(super) fn client(session: &SslSessionRef) -> Result<Option<ClientIdentity>, Unreadable> {
    match data(session).get(size_of::<i64>()..) {
        None | Some([]) => Ok(None),
        Some(fields) => decode(fields).map(Some).ok_or(Unreadable),
    }
}

#[derive(Debug)]
pub(super) struct Unreadable;

fn has_certificate(session: &SslSessionRef) -> bool {
    // SAFETY: the session is live.
    !unsafe { SSL_SESSION_get0_peer(session.as_ptr()) }.is_null()
}

fn data(session: &SslSessionRef) -> &[u8] {
    let (mut data, mut length) = (ptr::null(), 0);
    // SAFETY: the session is live, and owns the `length` bytes at `data` for as long as it is borrowed.
    unsafe {
        SSL_SESSION_get0_ticket_appdata(session.as_ptr(), &mut data, &mut length);
        if length == 0 { &[] } else { slice::from_raw_parts(data, length) }
    }
}

/// Each field is a letter, a length in two bytes, and its content.
fn encode(client: &ClientIdentity, out: &mut Vec<u8>) -> Option<()> {
    let texts = [(b's', &client.subject), (b'i', &client.issuer)].into_iter();
    let texts = texts
        .chain(client.common_name.iter().map(|name| (b'c', name)))
        .chain(client.dns_names.iter().map(|name| (b'd', name)))
        .chain(client.uris.iter().map(|uri| (b'u', uri)));
    for (letter, content) in
        texts.map(|(letter, text)| (letter, text.as_bytes())).chain([(b'x', &*client.der)])
    {
        out.push(letter);
        out.extend(u16::try_from(content.len()).ok()?.to_be_bytes());
        out.extend(content);
    }
    Some(())
}

fn decode(mut fields: &[u8]) -> Option<ClientIdentity> {
    let mut client = ClientIdentity::default();
    while let Some((&[letter, high, low], rest)) = fields.split_first_chunk() {
        let content;
        (content, fields) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
        let text = || str::from_utf8(content).ok().map(str::to_owned);
        match letter {
            b's' => client.subject = text()?,
            b'i' => client.issuer = text()?,
            b'c' => client.common_name = Some(text()?),
            b'd' => client.dns_names.push(text()?),
            b'u' => client.uris.push(text()?),
            b'x' => client.der = content.to_vec(),
            _ => return None,
        }
    }
    (fields.is_empty() && !client.der.is_empty()).then_some(client)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]
        #[test]
        fn any_identity_comes_back_whole_and_no_part_of_one_does(
            der in vec(any::<u8>(), 1..600),
            (subject, issuer, common_name) in (".*", ".*", proptest::option::of(".*")),
            (dns_names, uris) in (vec(".*", 0..4), vec(".*", 0..4)),
            cut: prop::sample::Index,
        ) {
            let client = ClientIdentity { der, subject, issuer, common_name, dns_names, uris, intermediates: Vec::new() };
            let mut fields = Vec::new();
            encode(&client, &mut fields).unwrap();
            prop_assert!(decode(&fields[..cut.index(fields.len())]).is_none());
            prop_assert_eq!(decode(&fields), Some(client));
        }
    }
}
