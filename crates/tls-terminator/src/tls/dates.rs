//! When CA certificates and CRLs run out, for warnings and metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use openssl::error::ErrorStack;
use openssl::x509::X509;

use super::ffi::{unix_now, unix_time};
use super::names::distinguished_name;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const NOTICE: i64 = 14 * DAY;
/// A CRL is replaced often, and gets a sixth of its life as notice, but no less than this.
const LEAST_CRL_NOTICE: i64 = 2 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Authority,
    Crl,
    DeltaCrl,
}

#[derive(Clone)]
pub(crate) struct Dated {
    pub(crate) kind: Kind,
    /// The file or Secret that it came from.
    pub(crate) origin: String,
    /// The CA's.
    pub(crate) name: String,
    /// Seconds since 1970.
    pub(crate) valid: Range<i64>,
    last_warned: Arc<AtomicI64>,
}

impl Dated {
    pub(super) fn new(kind: Kind, origin: String, name: String, valid: Range<i64>) -> Self {
        Self { kind, origin, name, valid, last_warned: Arc::default() }
    }

    /// One for each name: where a CA was renewed and its old certificate left, the new one counts.
    pub(crate) fn authorities(origin: &str, authorities: &[X509]) -> Result<Vec<Self>, ErrorStack> {
        let mut by_name = BTreeMap::new();
        for authority in authorities {
            let (start, end) = (unix_time(authority.not_before())?, unix_time(authority.not_after())?);
            let valid = by_name.entry(distinguished_name(authority.subject_name())).or_insert(start..end);
            *valid = valid.start.min(start)..valid.end.max(end);
        }
        let dated = |(name, valid)| Self::new(Kind::Authority, origin.to_owned(), name, valid);
        Ok(by_name.into_iter().map(dated).collect())
    }

    /// Logs what is wrong with its dates, at most once a day.
    pub(crate) fn warn_about_dates(&self) {
        let (now, Range { start, end }) = (unix_now(), self.valid.clone());
        let notice = match self.kind {
            Kind::Authority => NOTICE,
            Kind::Crl | Kind::DeltaCrl => (end.saturating_sub(start) / 6).clamp(LEAST_CRL_NOTICE, NOTICE),
        };
        let problem = if end < now {
            format!("expired on {}: certificates from that CA are refused", date(end))
        } else if now < start {
            format!("is not valid before {}", date(start))
        } else if end - now < notice {
            format!("expires on {}", date(end))
        } else {
            return;
        };
        if now - self.last_warned.load(Ordering::Relaxed) >= DAY {
            self.last_warned.store(now, Ordering::Relaxed);
            tracing::warn!(file = self.origin, ca = self.name, "{} {problem}", self.kind);
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Authority => "a CA certificate",
            Self::Crl => "a CRL",
            Self::DeltaCrl => "a delta CRL",
        })
    }
}

/// In the form of RFC 3339.
pub(crate) fn date(time: i64) -> impl fmt::Display {
    const END_OF_9999: i64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.clamp(0, END_OF_9999) as u64))
}
