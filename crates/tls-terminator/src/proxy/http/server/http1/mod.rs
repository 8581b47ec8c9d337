//! A client that speaks HTTP/1. hyper parses and frames each request and its response.
//!
//! It gets one request at a time, and is made anew for the next. So an idle connection holds none of its buffers, and
//! we see each `head` first, to set aside what hyper would refuse or forget.

mod gate;
mod head;
mod service;
mod tunnel;

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use self::gate::{Gate, Shared};
use self::head::{Finder, Found};
use self::service::Turn;
use super::activity::Expiry;
use super::connection::{Connection, Ending};
use super::wire::Wire;
use crate::proxy::http::exchange::Download;
use crate::proxy::http::message::budget::{self, PIECE};
use crate::route::Limits;

/// hyper's own limit. Setting one, even this one, makes it fill two arrays for each request.
const HYPER_HEADER_COUNT: u32 = 100;

enum Outcome {
    Ended(Ending),
    /// A 101 has been written.
    Switched(Box<Download>),
}

pub(super) async fn serve(
    connection: &Connection,
    wire: &mut Wire<'_>,
    keeps_spelling: bool,
) -> Result<Ending, Expiry> {
    let outcome = connection.supervise(pin!(answer_all(connection, wire, keeps_spelling))).await;
    match outcome {
        Ok(Outcome::Ended(ending)) => Ok(ending),
        Ok(Outcome::Switched(download)) => {
            let idle_timeout = connection.session.listener.load().timeouts.idle;
            let is_clean = Box::pin(tunnel::run(download, wire, idle_timeout)).await;
            Ok(if is_clean { Ending::Close } else { Ending::Abort })
        }
        Err(Expiry::Head) if !wire.input.is_empty() => Ok(refuse(wire, "408 Request Timeout")),
        Err(expiry) => Err(expiry),
    }
}

async fn answer_all(connection: &Connection, wire: &mut Wire<'_>, keeps_spelling: bool) -> Outcome {
    let activity = &connection.activity;
    loop {
        let mut finder = Finder::new(activity.limits.header_bytes as usize, keeps_spelling);
        let found = match poll_fn(|cx| poll_head(connection, wire, &mut finder, cx)).await {
            Ok(found) => found,
            Err(ending) => return Outcome::Ended(ending),
        };
        activity.end_head();
        activity.begin_request();
        let outcome = answer(connection, wire, found, keeps_spelling).await;
        activity.end_request();
        if let Some(outcome) = outcome {
            return outcome;
        }
    }
}

fn poll_head(
    connection: &Connection,
    wire: &mut Wire<'_>,
    finder: &mut Finder,
    cx: &mut Context<'_>,
) -> Poll<Result<Found, Ending>> {
    // A client that sends requests and reads no response is not heard.
    if wire.backlog() >= PIECE / 2 && ready!(wire.poll_send(cx)).is_err() {
        return Poll::Ready(Err(Ending::Abort));
    }
    loop {
        if let Some(found) = finder.find(&mut wire.input) {
            return Poll::Ready(Ok(found));
        } else if finder.is_past_limit() {
            return Poll::Ready(Err(refuse(wire, "431 Request Header Fields Too Large")));
        }
        match wire.poll_fill(cx) {
            Poll::Ready(Ok(0)) => return Poll::Ready(Err(Ending::Close)),
            Poll::Ready(Ok(_)) => {}
            Poll::Ready(Err(_)) => return Poll::Ready(Err(Ending::Abort)),
            Poll::Pending => break,
        }
    }
    if !wire.input.is_empty() {
        connection.activity.begin_head();
    }
    // A request that is on its way is let in, and its response says `Connection: close`.
    if connection.is_closing() && !connection.activity.is_in_head() {
        return Poll::Ready(Err(Ending::Close));
    }
    wire.poll_broken(cx).map(|()| Err(Ending::Abort))
}

/// For a head that never ended.
fn refuse(wire: &mut Wire<'_>, status: &str) -> Ending {
    let reply = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    wire.gathered.extend_from_slice(reply.as_bytes());
    Ending::Linger
}

/// `None` if the connection can take another request.
async fn answer(
    connection: &Connection,
    wire: &mut Wire<'_>,
    found: Found,
    keeps_spelling: bool,
) -> Option<Outcome> {
    let turn = Rc::new(Turn::new(found.aside, budget::room().saturating_sub(wire.backlog())));
    let gate = RefCell::new(Gate::new(wire, &turn, found.length));
    let interim = |head| gate.borrow_mut().write_interim(&head);
    let service = service_fn(|request| service::answer(connection, &turn, request, &interim));
    let mut hyper = builder(&connection.activity.limits, keeps_spelling)
        .serve_connection(TokioIo::new(Shared(&gate)), service);
    let ending = poll_fn(|cx| {
        loop {
            let polled = Pin::new(&mut hyper).poll(cx);
            let gate = &mut *gate.borrow_mut();
            return Poll::Ready(match polled {
                Poll::Ready(Ok(())) if turn.may_be_sending.get() || gate.has_input() => Some(Ending::Linger),
                Poll::Ready(Ok(())) => Some(Ending::Close),
                // hyper has answered 400 or 431.
                Poll::Ready(Err(error)) if error.is_parse() => Some(Ending::Linger),
                Poll::Ready(Err(_)) => Some(Ending::Abort),
                Poll::Pending if gate.is_asked_for_next_request() => None,
                Poll::Pending => match ready!(gate.poll_end_turn(cx)) {
                    Ok(()) => continue,
                    Err(_) => Some(Ending::Abort),
                },
            });
        }
    })
    .await;
    // The gate stops at the request's end. If hyper has more, the two disagree on where that is.
    let is_in_step = hyper.into_parts().read_buf.is_empty();
    match (ending, turn.tunnel.take()) {
        (Some(Ending::Close | Ending::Linger), Some(download)) => Some(Outcome::Switched(download)),
        (None, _) if !is_in_step => Some(Outcome::Ended(Ending::Linger)),
        _ => ending.map(Outcome::Ended),
    }
}

fn builder(limits: &Limits, keeps_spelling: bool) -> Builder {
    let mut builder = Builder::new();
    if limits.header_count != HYPER_HEADER_COUNT {
        builder.max_headers(limits.header_count as usize);
    }
    builder
        .header_read_timeout(None)
        // The gate watches for the client's leaving.
        .half_close(true)
        .allow_multiple_spaces_in_request_line_delimiters(true)
        .title_case_headers(keeps_spelling)
        .max_header_size(limits.header_bytes as usize)
        .max_buf_size((limits.header_bytes as usize).max(PIECE));
    builder
}
