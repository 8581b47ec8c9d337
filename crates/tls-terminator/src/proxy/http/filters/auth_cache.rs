//! Remembers an auth service's answers, for the routes that ask for that.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use http::header::{AUTHORIZATION, CACHE_CONTROL, EXPIRES, HOST, SET_COOKIE, VARY, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, response};
use openssl::sha::Sha256;

use crate::cache::{Cache, Id};
use crate::proxy::http::context::Context;
use crate::proxy::http::message::headers;
use crate::route::{AuthCache, Variable};

/// For the whole process: about 30,000 answers that set a header or two.
const MAX_BYTES: usize = 16 << 20;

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
    /// As the service gets them.
    headers: HeaderMap,
    asked: Instant,
}

impl<'a> Question<'a> {
    /// `None` if the key's variables are all empty: it would not tell one client from the next.
    pub(super) fn new(rule: &'a AuthCache, headers: &HeaderMap, cx: &Context<'_>) -> Option<Self> {
        let key = rule.key.key(|variable| match variable {
            // nginx takes it from this header, unchecked.
            Variable::RemoteUser => cx.value(&Variable::Header(AUTHORIZATION)),
            _ => cx.value(variable),
        })?;
        let id = digest([&rule.serial.to_le_bytes()[..], &cx.value(&Variable::Header(HOST)), &key]);
        Some(Self { rule, id, headers: headers.clone(), asked: Instant::now() })
    }

    pub(super) fn recall(&self) -> Option<(StatusCode, HeaderMap)> {
        let kept = ANSWERS.get(&self.id)?;
        let holds = kept.asked.elapsed() < kept.lifetime && kept.variant == self.variant(&kept.varies_by);
        holds.then(|| (kept.status, kept.headers.iter().cloned().collect()))
    }

    pub(super) fn remember(&self, answer: &response::Parts, copied: &[HeaderName]) -> Option<()> {
        let lifetime = self.rule.lifetime(answer.status)?.min(allowed_lifetime(&answer.headers)?);
        let named = |name| HeaderName::from_bytes(name).ok().filter(|name| name != "*");
        let varies_by: Vec<_> = headers::list(&answer.headers, &VARY).map(named).collect::<Option<_>>()?;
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
        let (status, variant) = (answer.status, self.variant(&varies_by));
        let kept = Kept { status, headers, varies_by, variant, asked: self.asked, lifetime };
        ANSWERS.insert(self.id, kept.into(), held);
        Some(())
    }

    fn variant(&self, names: &[HeaderName]) -> Id {
        let lines = |name| self.headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
        // No value is a line break, so it parts the names.
        digest(names.iter().flat_map(|name| lines(name).chain([&b"\n"[..]])))
    }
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
        match directive.split_once('=').unwrap_or((&directive, "")) {
            ("no-cache" | "no-store" | "private", _) => return None,
            ("max-age" | "s-maxage", age) => least = least.min(seconds(age)?),
            _ => {}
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
