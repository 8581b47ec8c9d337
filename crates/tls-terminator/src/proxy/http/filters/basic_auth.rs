//! Checks a name and password. The hashing is done off the workers, a few at a time, and fairly among clients.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::HeaderMap;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use tokio::sync::{Mutex, Semaphore};
use zeroize::Zeroizing;

use super::limit::subscriber;
use super::response::{Response, Stop};
use crate::proxy::http::context::{Context, Key};
use crate::proxy::http::message::Failure;
use crate::route::{BasicAuth, Login, Users};

/// Of the header. Some hashes take time in the square of a password's length.
const MAX_CREDENTIALS: usize = 1024;
/// In each line. It is room for a page's requests, all of which the first one's hash then lets in.
const MAX_WAITING: usize = 256;
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Guessing can take a quarter of the CPUs at most.
static HASHERS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(4))
});
/// For costly files, which would otherwise keep every other login waiting.
static SLOW_HASHER: Semaphore = Semaphore::const_new(1);
/// A client's address picks its line, and only the first in each waits for a hasher. So one who floods us with guesses
/// delays another by one hash.
static LINES: [Line; 256] =
    [const { Line { places: Semaphore::const_new(MAX_WAITING), front: Mutex::const_new(()) } }; 256];

struct Line {
    places: Semaphore,
    front: Mutex<()>,
}

pub(super) async fn check(rule: &BasicAuth, cx: &mut Context<'_>) -> Result<(), Stop> {
    if let Some(given) = credentials(&cx.head.headers, cx.origin.address.map(subscriber)) {
        let name = given.name.clone();
        let is_right = rule.users.has_passed(&given) || {
            let line = Key::of(given.client).among(&LINES);
            tokio::time::timeout(MAX_WAIT, hash(&rule.users, given, line))
                .await
                .ok()
                .flatten()
                .ok_or(Failure::AuthBusy)?
        };
        if is_right {
            cx.notes.user = Some(name.into());
            return Ok(());
        }
    }
    let mut response = Response::from(Stop::from(Failure::NeedsLogin));
    response.head.headers.extend(rule.challenge.parse().ok().map(|challenge| (WWW_AUTHENTICATE, challenge)));
    Err(Stop::Respond(response.into()))
}

/// `None` if the line is full.
async fn hash(users: &Arc<Users>, given: Login, line: &'static Line) -> Option<bool> {
    let _place = line.places.try_acquire().ok()?;
    let front = line.front.lock().await;
    if users.has_passed(&given) {
        return Some(true);
    }
    let hashers = if users.is_costly { &SLOW_HASHER } else { &*HASHERS };
    let (hasher, users) = (hashers.acquire().await.ok()?, Arc::clone(users));
    let work = move || {
        // Held here, since the hash goes on even if the client leaves.
        let _turn = (front, hasher);
        users.check(&given)
    };
    tokio::task::spawn_blocking(work).await.ok()
}

fn credentials(headers: &HeaderMap, client: Option<u128>) -> Option<Login> {
    let mut lines = headers.get_all(AUTHORIZATION).into_iter();
    let line = lines.next().filter(|line| line.len() <= MAX_CREDENTIALS && lines.next().is_none())?;
    let (_, encoded) =
        line.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    // A NUL would end the password for some hashes.
    let pair = Zeroizing::new(STANDARD_PAD_INDIFFERENT.decode(encoded.trim()).ok()?);
    let colon = pair.iter().position(|byte| *byte == b':').filter(|_| !pair.contains(&0))?;
    Some(Login { client, name: pair[..colon].to_vec(), password: pair[colon + 1..].to_vec().into() })
}
