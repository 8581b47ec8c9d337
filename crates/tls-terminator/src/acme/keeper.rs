//! Keeps one name's certificate fresh.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Request;
use instant_acme::{BodyWrapper, Error, RenewalInfo};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use super::authority::{self, Authority, failed, is_refusal, without_query};
use super::order::{self, Attempt};
use super::records::Attempts;
use super::schedule::{Kind, LONGEST_WAIT, Schedule, Setback, renewal_time};
use super::settings::Wish;
use super::storage::{Folder, LOCK_POLL, Locked};
use crate::tls::{Identity, date, unix_now};

/// Between looks at the storage and the clock, either of which may change under us.
const LOOK: i64 = 60;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(600);
/// Whoever holds the root's lock writes two bytes.
const FORMAT_TIMEOUT: Duration = Duration::from_secs(30);
/// Of what an authority says in an error.
const MAX_ERROR: usize = 1024;

/// Names that speak to authorities at once. More would meet their limits on requests.
static TURNS: Semaphore = Semaphore::const_new(4);

pub(super) struct Keeper {
    wish: Wish,
    /// Or why none can be made.
    authority: Result<Authority, String>,
    /// Told of each new certificate.
    supplied: Arc<Notify>,
    announced: Option<Arc<Identity>>,
    advice: Option<Advice>,
    /// What could not be stored. It holds us back all the same.
    unsaved: Option<Attempts>,
    locked_out_since: Option<Instant>,
}

/// The authority's word on when to renew.
struct Advice {
    of: Arc<Identity>,
    window: Option<Range<i64>>,
    until: i64,
}

impl Keeper {
    pub(super) fn new(wish: Wish, authority: Result<Authority, String>, supplied: Arc<Notify>) -> Self {
        let announced = wish.certificate.identity();
        Self { wish, authority, supplied, announced, advice: None, unsaved: None, locked_out_since: None }
    }

    /// `nudge` makes it look at once.
    pub(super) async fn run(mut self, nudge: Arc<Notify>) {
        loop {
            let pause = self.step().await;
            let _ = timeout(pause, nudge.notified()).await;
        }
    }

    /// Returns how long to wait for the next.
    async fn step(&mut self) -> Duration {
        let stored = self.take_up();
        let due = match &stored {
            Some(identity) => self.renewal_time(identity).await,
            None => 0,
        };
        let (attempts, now) = (self.attempts(), unix_now());
        let next = due.max(attempts.not_before);
        self.show(Some(&attempts).filter(|_| due <= now), next.max(now));
        if now < next {
            self.locked_out_since = self.locked_out_since.filter(|_| due <= now && self.unsaved.is_some());
            let advice_ends =
                self.advice.as_ref().filter(|_| stored.is_some()).map_or(i64::MAX, |it| it.until);
            return Duration::from_secs((next.min(advice_ends) - now).clamp(1, LOOK) as u64);
        }
        let _turn = TURNS.acquire().await;
        let locked = match self.lock().await {
            Ok(Some(locked)) => locked,
            Ok(None) => return LOCK_POLL,
            Err(error) => {
                self.unsaved = Some(self.note_failure(&attempts, &failed(error), None, None));
                return Duration::ZERO;
            }
        };
        // Another replica may have had its turn since we looked.
        if is_same(&self.take_up(), &stored) && self.attempts() == attempts {
            let attempts = self.order(&locked, stored.as_deref(), &attempts).await;
            self.unsaved = locked.save(&attempts).is_err().then_some(attempts);
        }
        Duration::ZERO
    }

    /// `None` while another replica is at work. One that takes longer than any attempt may has hung.
    async fn lock(&mut self) -> io::Result<Option<Locked>> {
        let hung =
            || io::Error::other("another process has held a lock in the storage directory for too long");
        let root = Folder::root(&self.wish.settings.storage);
        timeout(FORMAT_TIMEOUT, root.settle_format()).await.map_err(|_| hung())??;
        // A certificate that cannot be read now may be a good one, and is not ordered again.
        let locked = match self.wish.certificate.take_up() {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
            _ => self.wish.certificate.folder.try_lock()?,
        };
        self.locked_out_since = locked.is_none().then(|| self.locked_out_since.unwrap_or_else(Instant::now));
        match self.locked_out_since {
            Some(since) if since.elapsed() > 2 * ATTEMPT_TIMEOUT => Err(hung()),
            _ => Ok(locked),
        }
    }

    async fn order(&mut self, locked: &Locked, replaced: Option<&Identity>, before: &Attempts) -> Attempts {
        let authority = match &self.authority {
            Ok(authority) => authority.afresh(),
            Err(error) => return self.note_failure(before, &failed(error), None, None),
        };
        let (wish, managed) = (&self.wish, Arc::clone(&self.wish.certificate));
        tracing::info!(
            name = managed.name,
            directory = without_query(&managed.directory),
            "ordering a certificate"
        );
        let attempt = Attempt {
            wish,
            authority: &authority,
            locked,
            replaced,
            refusals: before.refusals,
            setback: None.into(),
        };
        let outcome = timeout(ATTEMPT_TIMEOUT, Box::pin(attempt.run())).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(failed("the order took too long"))) {
            return self.note_failure(before, &error, attempt.setback.get(), authority.asked_to_wait_for());
        }
        managed.progress().issued += 1;
        let expires = self.take_up().map(|identity| date(identity.not_after).to_string());
        tracing::info!(name = managed.name, expires, "certificate issued");
        self.schedule().after_success(before, unix_now())
    }

    fn note_failure(
        &self,
        before: &Attempts,
        error: &Error,
        kind: Option<Kind>,
        retry_after: Option<i64>,
    ) -> Attempts {
        let text = error.to_string();
        let text = text.trim_start_matches("API error: ");
        let text = text[..text.floor_char_boundary(MAX_ERROR)].replace(char::is_control, " ");
        let kind = kind.unwrap_or(if is_refusal(error) { Kind::Refusal } else { Kind::Outage });
        let setback = Setback { error: text, kind, retry_after };
        let attempts = self.schedule().after_failure(before, setback, unix_now(), fastrand::f64());
        let managed = &self.wish.certificate;
        managed.progress().failed += 1;
        tracing::error!(
            name = managed.name,
            error = attempts.error,
            failures = attempts.failures,
            next_attempt = %date(attempts.not_before),
            serving_until = managed.identity().map(|identity| date(identity.not_after).to_string()),
            "cannot get a certificate"
        );
        attempts
    }

    fn take_up(&mut self) -> Option<Arc<Identity>> {
        let stored = self.wish.certificate.take_up().ok().flatten();
        if stored.is_some() && !is_same(&stored, &self.announced) {
            self.announced.clone_from(&stored);
            self.supplied.notify_one();
        }
        stored
    }

    fn attempts(&self) -> Attempts {
        let stored = self.wish.certificate.folder.load::<Attempts>();
        // The clock has been set back since, or the file is damaged.
        let stored =
            stored.filter(|stored| stored.not_before <= unix_now() + LONGEST_WAIT).unwrap_or_default();
        self.unsaved.clone().filter(|unsaved| unsaved.not_before > stored.not_before).unwrap_or(stored)
    }

    fn show(&self, attempts: Option<&Attempts>, next_order: i64) {
        let mut progress = self.wish.certificate.progress();
        progress.failures = attempts.map_or(0, |attempts| attempts.failures);
        progress.error = attempts.and_then(|attempts| attempts.error.clone());
        progress.next_order = Some(next_order);
    }

    fn schedule(&self) -> Schedule {
        let lifetime =
            self.wish.certificate.identity().map(|identity| identity.not_after - identity.not_before);
        Schedule { retry: self.wish.settings.retry, lifetime }
    }

    async fn renewal_time(&mut self, identity: &Arc<Identity>) -> i64 {
        let last = self.advice.take().filter(|advice| Arc::ptr_eq(&advice.of, identity));
        let advice = match last {
            Some(advice) if unix_now() < advice.until => advice,
            last => {
                let (window, lasts) = self.ask_for_advice(identity).await.unwrap_or_else(|error| {
                    let (name, error) = (&self.wish.certificate.name, error.to_string());
                    tracing::info!(name, error, "no word from the authority on when to renew");
                    let asked = self.authority.as_ref().ok().and_then(Authority::asked_to_wait_for);
                    (
                        last.and_then(|last| last.window),
                        Some(asked.map_or(0, |time| time - unix_now()).max(600)),
                    )
                });
                Advice {
                    of: Arc::clone(identity),
                    window,
                    until: unix_now() + self.schedule().advice_lasts(lasts),
                }
            }
        };
        let signature = openssl::sha::sha256(identity.leaf().signature().as_slice());
        let lot = u16::from_be_bytes([signature[0], signature[1]]);
        renewal_time(
            &(identity.not_before..identity.not_after),
            self.advice.insert(advice).window.as_ref(),
            lot,
        )
    }

    /// Returns the window if the authority gives any, and the seconds until it should be asked again.
    async fn ask_for_advice(&self, identity: &Identity) -> Result<(Option<Range<i64>>, Option<i64>), Error> {
        // RFC 9773 forbids asking about one that has expired.
        if identity.not_after <= unix_now() {
            return Ok((None, None));
        }
        let (authority, _turn) = (self.authority.as_ref().map_err(failed)?, TURNS.acquire().await);
        let base = authority.directory(&self.wish.settings.directory).await?.renewal_info;
        let Some((base, id)) = base.zip(order::identifier(identity.leaf())) else { return Ok((None, None)) };
        let url = format!("{}/{id}", base.trim_end_matches('/'));
        let answer = authority.call(Request::get(url).body(BodyWrapper::default())?).await?;
        let window = serde_json::from_slice::<RenewalInfo>(answer.body())?.suggested_window;
        let window = window.start.unix_timestamp()..window.end.unix_timestamp();
        Ok((Some(window), authority::retry_after(answer.headers())))
    }
}

fn is_same(a: &Option<Arc<Identity>>, b: &Option<Arc<Identity>>) -> bool {
    a.as_ref().map(Arc::as_ptr) == b.as_ref().map(Arc::as_ptr)
}
