//! Takes an established connection from libssl, as kernel TLS does, for pipelined records.
//!
//! libssl has no call that gives its traffic secrets or sequence numbers. So the secrets are caught on their way
//! to the key log, and the records under them are counted as they pass. libssl never reads ahead, so the bytes
//! that follow the handshake are still in our own buffer.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex, MutexGuard};

use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef, SslStream, SslVersion};
use openssl_sys as sys;
use qat_crypto::{Aead, Dispatcher, Secret};
use zeroize::Zeroizing;

use super::Stream;
use super::libssl::{LibsslStream, Wire};
use super::record::{Keys, MAX_FRAGMENT, RecordStream, Session, Suite};
use super::tail::Tail;

/// What the message callback calls a record's header.
const RECORD_HEADER: c_int = 0x100;
const CHANGE_CIPHER_SPEC: u8 = 20;

type MessageCallback =
    unsafe extern "C" fn(c_int, c_int, c_int, *const u8, usize, *mut sys::SSL, *mut c_void);

unsafe extern "C" {
    fn SSL_set_msg_callback(ssl: *mut sys::SSL, callback: Option<MessageCallback>);
    fn SSL_has_pending(ssl: *const sys::SSL) -> c_int;
    fn SSL_SESSION_get_max_fragment_length(session: *const sys::SSL_SESSION) -> u8;
}

/// `None` once the handshake is over.
type Slot = Mutex<Option<Watch>>;

static SLOT: LazyLock<Result<Index<Ssl, Slot>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

struct Watch {
    dispatcher: Dispatcher,
    in_flight: usize,
    client: Direction,
    server: Direction,
}

#[derive(Default)]
struct Direction {
    /// TLS 1.3 only.
    traffic_secret: Option<Secret>,
    /// Since the keys last changed.
    records: u64,
}

/// Readies a context whose connections may be given to [`watch`].
pub(super) fn prepare(builder: &mut SslContextBuilder) {
    // The `openssl` crate's way to set this takes a lock of the whole process for each line.
    // SAFETY: the context is live and not shared yet, and the callback has the signature that libssl expects.
    unsafe { sys::SSL_CTX_set_keylog_callback(builder.as_ptr(), Some(log_key)) };
}

/// Marks a connection, before its handshake, as one to take over.
pub(super) fn watch(ssl: &mut SslRef, dispatcher: Dispatcher, in_flight: usize) -> Result<(), ErrorStack> {
    let watch = Watch { dispatcher, in_flight, client: Direction::default(), server: Direction::default() };
    ssl.set_ex_data(SLOT.clone()?, Mutex::new(Some(watch)));
    // SAFETY: the SSL object is live, and the callback has the signature that libssl expects.
    unsafe { SSL_set_msg_callback(ssl.as_ptr(), Some(count_record)) };
    Ok(())
}

/// The stream for a connection whose handshake has just ended. The SSL object is freed if it is taken over.
pub(super) fn establish(mut stream: LibsslStream) -> Stream {
    match take_over(&mut stream.ssl) {
        Some((session, dispatcher, in_flight)) => {
            tracing::debug!("records are pipelined");
            Stream::Pipelined(Box::new(RecordStream::new(stream.socket, session, dispatcher, in_flight)))
        }
        None => Stream::Libssl(stream),
    }
}

/// After `Some`, libssl must not seal another record. After `None` it carries on as if never watched.
pub(super) fn take_over(stream: &mut SslStream<Wire>) -> Option<(Session, Dispatcher, usize)> {
    let ssl = stream.ssl();
    let Watch { dispatcher, in_flight, client, server } = slot(ssl)?.take()?;
    // SAFETY: the SSL object is live, and so is the session that it lends.
    let (holds_input, fragment_code) = unsafe {
        SSL_set_msg_callback(ssl.as_ptr(), None);
        (SSL_has_pending(ssl.as_ptr()) == 1, SSL_SESSION_get_max_fragment_length(ssl.session()?.as_ptr()))
    };
    // Only a client that put something after Finished, in the same record, leaves input behind.
    if holds_input || !ssl.is_init_finished() {
        return None;
    }
    let [client, server] = keys(ssl, client, server, &stream.get_ref().tail)?;
    // RFC 6066, section 4.
    let fragment = if (1..=4).contains(&fragment_code) { 256 << fragment_code } else { MAX_FRAGMENT };
    let Wire { received, unsent, .. } = std::mem::take(stream.get_mut());
    Some((Session { client, server, fragment, received, unsent: unsent.into() }, dispatcher, in_flight))
}

fn keys(ssl: &SslRef, client: Direction, server: Direction, tail: &Tail) -> Option<[Keys; 2]> {
    let suite = Suite(match ssl.current_cipher()?.cipher_nid()? {
        Nid::AES_128_GCM => Aead::Aes128Gcm,
        Nid::AES_256_GCM => Aead::Aes256Gcm,
        Nid::CHACHA20_POLY1305 => Aead::ChaCha20Poly1305,
        _ => return None,
    });
    match ssl.version2()? {
        SslVersion::TLS1_3 => {
            let keys = |side: Direction| Keys::tls13(suite, side.traffic_secret?, side.records);
            Some([keys(client)?, keys(server)?])
        }
        // Finished is the one record that libssl has sealed, and so the last thing that it wrote.
        SslVersion::TLS1_2 if server.records == 1 => {
            let (mut master, mut randoms) = (Zeroizing::new([0; 48]), [[0; 32]; 2]);
            let length = ssl.session()?.master_key(&mut *master);
            ssl.client_random(&mut randoms[0]);
            ssl.server_random(&mut randoms[1]);
            let [client, mut server] = Keys::tls12(suite, &master[..length], randoms, [client.records, 1])?;
            server.continue_after(tail.explicit_nonce()?);
            Some([client, server])
        }
        _ => None,
    }
}

fn slot(ssl: &SslRef) -> Option<MutexGuard<'_, Option<Watch>>> {
    ssl.ex_data(*SLOT.as_ref().ok()?)?.lock().ok()
}

/// # Safety
/// `ssl` is live, and `line` is a C string.
unsafe extern "C" fn log_key(ssl: *const sys::SSL, line: *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { catch_secret(SslRef::from_ptr(ssl.cast_mut()), CStr::from_ptr(line).to_bytes()) }
}

/// A line is a label, the client's random and a secret, the last two in hexadecimal. It comes as libssl starts to
/// use the secret.
fn catch_secret(ssl: &SslRef, line: &[u8]) {
    let Some(mut slot) = slot(ssl) else { return };
    let (Some(watch), Some((label, rest))) = (slot.as_mut(), line.split_first_chunk()) else { return };
    let side = match label {
        b"CLIENT_TRAFFIC_SECRET_0 " => &mut watch.client,
        b"SERVER_TRAFFIC_SECRET_0 " => &mut watch.server,
        _ => return,
    };
    // Arithmetic alone, so that no digit of the secret steers a branch.
    let value = |digit: u8| (digit & 0xf).wrapping_add((digit >> 6).wrapping_mul(9));
    let secret = rest.get(2 * 32 + 1..).map(|digits| {
        Secret::new(digits.chunks_exact(2).map(|pair| value(pair[0]) << 4 | value(pair[1])).collect())
    });
    *side = Direction { traffic_secret: secret, records: 0 };
}

/// # Safety
/// `ssl` is live, and `message` holds `length` bytes.
unsafe extern "C" fn count_record(
    is_ours: c_int,
    _version: c_int,
    kind: c_int,
    message: *const u8,
    length: usize,
    ssl: *mut sys::SSL,
    _: *mut c_void,
) {
    if kind != RECORD_HEADER || length == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    let (content_type, ssl) = unsafe { (*message, SslRef::from_ptr(ssl)) };
    if let Some(Some(watch)) = slot(ssl).as_deref_mut() {
        let side = if is_ours == 1 { &mut watch.server } else { &mut watch.client };
        // In TLS 1.3 this record changes nothing, but it can only come before the secret that starts the count.
        side.records = if content_type == CHANGE_CIPHER_SPEC { 0 } else { side.records.wrapping_add(1) };
    }
}
