//! What a connection has in either protocol, and how long it lives.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep_until};

use super::activity::{Activity, BUDGET_PATIENCE, Expiry};
use crate::log::Throttle;
use crate::proxy::http::context::Session;
use crate::proxy::http::message::budget;

pub(super) struct Connection {
    pub(super) session: Rc<Session>,
    pub(super) activity: Activity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Close,
    /// Close, and hear the client out.
    Linger,
    /// The client must see a failure, after what has been sent so far.
    Abort,
    /// The same, at once.
    Reset,
}

impl Connection {
    pub(super) fn new(session: Session) -> Rc<Self> {
        Rc::new(Self { activity: Activity::new(session.limits), session: session.into() })
    }

    /// Whether it takes no further request.
    pub(super) fn is_closing(&self) -> bool {
        if self.session.must_close.get() || self.session.worker.drain.has_started() {
            self.activity.close();
        }
        self.activity.is_closing()
    }

    /// Runs `work` until one of the connection's deadlines. It is polled again when it ought to close.
    pub(super) async fn supervise<T>(
        &self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, Expiry> {
        let activity = &self.activity;
        let look_again = || Instant::now() + activity.limits.body_timeout;
        let mut timer = pin!(sleep_until(look_again()));
        let mut drain = pin!(self.session.worker.drain.started());
        // The task's waker never changes, so the timer and the drain need it only once. Each takes a lock for it.
        let (mut is_drain_armed, mut is_timer_armed) = (false, false);
        let mut reviewed = Instant::now();
        poll_fn(|cx| {
            if !std::mem::replace(&mut is_drain_armed, true) {
                let _ = drain.as_mut().poll(cx);
            }
            loop {
                if let Poll::Ready(output) = work.as_mut().poll(cx) {
                    return Poll::Ready(Ok(output));
                }
                let review = activity
                    .unread_since()
                    .map(|since| (since.max(reviewed) + BUDGET_PATIENCE, Expiry::OverBudget));
                let deadline = activity.deadline().into_iter().chain(review).min();
                if let Some((earlier, _)) = deadline.filter(|(at, _)| *at < timer.deadline()) {
                    timer.as_mut().reset(earlier);
                    is_timer_armed = false;
                }
                if is_timer_armed && !timer.is_elapsed()
                    || pin!(unconstrained(timer.as_mut())).poll(cx).is_pending()
                {
                    is_timer_armed = true;
                    return Poll::Pending;
                }
                match deadline.filter(|(at, _)| *at <= Instant::now()) {
                    Some((_, Expiry::KeepAlive)) => activity.close(),
                    Some((_, Expiry::OverBudget)) if !self.is_over_budget() => reviewed = Instant::now(),
                    Some((_, expiry)) => return Poll::Ready(Err(expiry)),
                    None => {}
                }
                timer.as_mut().reset(look_again());
                is_timer_armed = false;
            }
        })
        .await
    }

    fn is_over_budget(&self) -> bool {
        static THROTTLE: Throttle = Throttle::new(1);
        let is_spent = budget::is_spent();
        if let Some(suppressed) = is_spent.then(|| THROTTLE.admit()).flatten() {
            let peer = self.session.client.peer();
            tracing::warn!(peer, suppressed, "max_buffered is spent: dropped a client that reads nothing");
        }
        is_spent
    }
}
