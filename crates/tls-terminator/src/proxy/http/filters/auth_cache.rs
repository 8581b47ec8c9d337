//! Remembers an auth service's answers, for the routes that ask for that.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use http::header::{AUTHORIZATION, CACHE_CONTROL, COOKIE, EXPIRES, HOST, SET_COOKIE, VARY, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, response};
use openssl::sha::Sha256;

use super::headers::is_spelling;
use crate::cache::{Cache, Id};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::headers;
use crate::route::{AuthCache, Variable};

/// For the whole process: about 30,000 answers that set a header or two.
const MAX_BYTES: usize = 16 << 20;
/// Each name in `Vary` costs a pass over every later request's headers.
const MAX_VARIED: usize = 16;

static ANSWERS: LazyLock<Cache<Arc<Kept>>> = LazyLock::new(|| Cache::new(MAX_BYTES));

struct Kept {
    status: StatusCode,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The request's headers that `Vary` names, and the digest of their values.
    varies_by: Vec<HeaderName>,
    variant: Id,
    asked: Instant,
    lifetime: Duration,
}

/// One request's place in the cache.
pub(super) struct Question<'a> {
    rule: &'a AuthCache,
    id: Id,
    asked: Instant,
}

impl<'a> Question<'a> {
    /// `None` if the key's variables are all empty: it would not tell one client from the next.
    pub(super) fn new(rule: &'a AuthCache, cx: &Context<'_>) -> Option<Self> {
        let key = rule.key.key(|variable| readings(variable, cx))?;
        let id = digest([&rule.serial.to_le_bytes()[..], &cx.value(&Variable::Header(HOST)), &key]);
        Some(Self { rule, id, asked: Instant::now() })
    }

    /// `sent` are the headers as the service gets them.
    pub(super) fn recall(&self, sent: &HeaderMap) -> Option<(StatusCode, HeaderMap)> {
        let kept = ANSWERS.get(&self.id)?;
        let holds = kept.asked.elapsed() < kept.lifetime && kept.variant == variant(sent, &kept.varies_by);
        holds.then(|| (kept.status, kept.headers.iter().cloned().collect()))
    }

    pub(super) fn remember(
        &self,
        sent: &HeaderMap,
        answer: &response::Parts,
        copied: &[HeaderName],
    ) -> Option<()> {
        let lifetime = self.rule.lifetime(answer.status)?.min(allowed_lifetime(&answer.headers)?);
        let named = |name| HeaderName::from_bytes(name).ok().filter(|name| name != "*");
        let varies_by: Option<Vec<_>> = headers::list(&answer.headers, &VARY).map(named).collect();
        let varies_by = varies_by.filter(|names| names.len() <= MAX_VARIED)?;
        let wanted =
            answer.headers.iter().filter(|(name, _)| copied.contains(name) || *name == WWW_AUTHENTICATE);
        // Copies, since a value holds on to the whole buffer that it was read into.
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let headers: Vec<_> = wanted.map(copy).collect::<Option<_>>()?;
        let names = varies_by.iter().chain(headers.iter().map(|(name, _)| name));
        let held = size_of::<Kept>()
            + names.map(|name| 4 * size_of::<HeaderValue>() + name.as_str().len()).sum::<usize>()
            + headers.iter().map(|(_, value)| value.len()).sum::<usize>();
        let (status, variant) = (answer.status, variant(sent, &varies_by));
        let kept = Kept { status, headers, varies_by, variant, asked: self.asked, lifetime };
        ANSWERS.insert(self.id, kept.into(), held);
        Some(())
    }
}

fn variant(sent: &HeaderMap, names: &[HeaderName]) -> Id {
    // No name or value is a line break, so it parts the names.
    digest(names.iter().flat_map(|name| lines(sent, name).flatten().chain([&b"\n"[..]])))
}

/// All that the service might take for the variable's value. If the key missed one, a client with no credentials could
/// get the answer for one that had them.
fn readings<'a>(variable: &Variable, cx: &'a Context<'_>) -> Cow<'a, [u8]> {
    let found = |fields: &'a HeaderMap, target: &'a Uri| -> Option<Vec<_>> {
        Some(match variable {
            // nginx takes it from this header, unchecked.
            Variable::RemoteUser => lines(fields, &AUTHORIZATION).collect(),
            Variable::Header(name) => lines(fields, name).collect(),
            Variable::Cookie(name) => {
                fields.get_all(COOKIE).iter().flat_map(|line| pairs(line.as_bytes(), b';', name)).collect()
            }
            Variable::Arg(name) => pairs(target.query().unwrap_or_default().as_bytes(), b'&', name).collect(),
            _ => return None,
        })
    };
    let (sent, edited) =
        (found(cx.headers_as_sent(), cx.target_as_sent()), found(&cx.head.headers, &cx.head.uri));
    let Some((sent, edited)) = sent.zip(edited) else { return cx.value(variable) };
    if sent.iter().chain(&edited).all(|[_, value]| value.is_empty()) {
        return Cow::default();
    }
    // Apart, or a client could send what an edit sets for another.
    [sent, edited].map(|found| digest(found.into_iter().flatten())).concat().into()
}

/// The name and the value of each line with any spelling of `name`.
fn lines<'a>(fields: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = [&'a [u8]; 2]> {
    let found = fields.iter().filter(|(theirs, _)| is_spelling(name, theirs.as_str()));
    found.map(|(theirs, value)| [theirs.as_ref(), value.as_bytes()])
}

/// Likewise for cookies or parameters. To some servers, a comma starts another cookie.
fn pairs<'a>(text: &'a [u8], separator: u8, name: &str) -> impl Iterator<Item = [&'a [u8]; 2]> {
    let letter = |byte: &u8| byte.is_ascii_alphanumeric().then(|| byte.to_ascii_lowercase());
    let split = |pair: &'a [u8]| memchr::memchr(b'=', pair).map(|at| [&pair[..at], &pair[at + 1..]]);
    let is_wanted = move |[theirs, _]: [&[u8]; 2]| {
        theirs.trim_ascii().iter().map(letter).eq(name.as_bytes().iter().map(letter))
    };
    let pairs = text.split(move |byte| *byte == separator);
    pairs
        .filter(move |pair| pair.split(|byte| *byte == b',').filter_map(split).any(is_wanted))
        .filter_map(split)
}

fn digest<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> Id {
    let mut hash = Sha256::new();
    fields.into_iter().for_each(|field| crate::tls::hash_field(&mut hash, field));
    hash.finish()
}

/// The least of what the service's headers allow. `None` if one forbids caching, or cannot be read.
fn allowed_lifetime(answer: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str| text.trim_matches('"').parse().ok().map(Duration::from_secs);
    let mut least = Some(Duration::MAX).filter(|_| !answer.contains_key(SET_COOKIE))?;
    for directive in headers::list(answer, &CACHE_CONTROL) {
        let directive = str::from_utf8(directive).ok()?.to_ascii_lowercase();
        if ["no-cache", "no-store", "private"].iter().any(|word| directive.contains(word)) {
            return None;
        }
        if let Some(("max-age" | "s-maxage", age)) = directive.split_once('=') {
            least = least.min(seconds(age)?);
        }
    }
    for age in answer.get_all("x-accel-expires") {
        least = least.min(seconds(age.to_str().ok()?)?);
    }
    for date in answer.get_all(EXPIRES) {
        let end = httpdate::parse_http_date(date.to_str().ok()?).ok()?;
        least = least.min(end.duration_since(SystemTime::now()).ok()?);
    }
    Some(least).filter(|least| !least.is_zero())
}
