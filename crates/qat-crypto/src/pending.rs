//! The future that every operation returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_channel::oneshot;

use crate::{Error, Secret};

/// Every backend gives its result as bytes, wiped if nobody is left to take them.
pub(crate) type Outcome = Result<Secret, Error>;

/// The result of an operation that has already been started. Dropping it cancels the operation.
///
/// When the work was done inline, the first poll is ready.
#[must_use = "dropping the future cancels the operation"]
pub struct Pending<T> {
    state: State,
    convert: fn(Secret) -> T,
}

pub(crate) enum State {
    Done(Option<Outcome>),
    Deferred(oneshot::Receiver<Outcome>),
}

impl<T> Pending<T> {
    pub(crate) fn new(state: State, convert: fn(Secret) -> T) -> Self {
        Self { state, convert }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut self.state {
            State::Done(outcome) => {
                outcome.take().unwrap_or(Err(Error::InvalidInput("the result was already taken")))
            }
            State::Deferred(receiver) => {
                let outcome = ready!(Pin::new(receiver).poll(context)).unwrap_or(Err(Error::Stopped));
                self.state = State::Done(None);
                outcome
            }
        };
        Poll::Ready(outcome.map(self.convert))
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("deferred", &matches!(self.state, State::Deferred(_))).finish()
    }
}
