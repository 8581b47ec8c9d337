//! A client that speaks HTTP/2, on h2. Each `stream` has a task, and the connection's own task moves their frames.

mod date;
mod frames;
mod gate;
mod piece;
mod stream;
mod upload;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use self::frames::PREFACE;
use self::gate::{Gate, Shared};
use self::piece::{Piece, UnderWay};
use super::activity::Expiry;
use super::connection::{Connection, Ending};
use super::wire::Wire;

/// What a client may upload ahead of the upstream: 10 MB/s for each stream at 50 ms.
const STREAM_WINDOW: u32 = 512 * 1024;
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// HTTP/2 counts 32 bytes more for each field, and browsers send each cookie as one. This is room for 2,000.
const FIELD_ALLOWANCE: u32 = 64 * 1024;

/// Whether a client without TLS begins with the HTTP/2 preface.
pub(super) fn poll_preface(wire: &mut Wire<'_>, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
    while wire.input.len() < PREFACE.len()
        && PREFACE.starts_with(&wire.input)
        && ready!(wire.poll_fill(cx))? > 0
    {}
    Poll::Ready(Ok(wire.input.starts_with(PREFACE)))
}

pub(super) async fn serve(connection: &Rc<Connection>, wire: &mut Wire<'_>) -> Result<Ending, Expiry> {
    let gate = RefCell::new(Gate::new(wire));
    connection.supervise(pin!(answer_all(connection, &gate))).await
}

async fn answer_all(connection: &Rc<Connection>, gate: &RefCell<Gate<'_, '_>>) -> Ending {
    let (activity, limits) = (&connection.activity, &connection.activity.limits);
    let mut handshake = Box::pin(
        h2::server::Builder::new()
            .max_concurrent_streams(limits.concurrent_streams)
            .max_header_list_size(limits.header_bytes + FIELD_ALLOWANCE)
            .max_pending_accept_reset_streams(limits.stream_resets as usize)
            .max_local_error_reset_streams(Some(limits.stream_resets as usize))
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake::<_, Piece>(Shared(gate)),
    );
    let greeted = poll_fn(move |cx| match Pin::as_mut(&mut handshake).poll(cx) {
        Poll::Ready(server) => Poll::Ready(server.ok()),
        Poll::Pending => gate.borrow_mut().poll_end_turn(cx).map(|()| None),
    });
    let Some(mut server) = greeted.await else { return Ending::Linger };
    let uploads = Rc::clone(&gate.borrow().uploads);
    let task = Rc::new(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    let mut is_told = false;
    poll_fn(|cx| {
        let is_abusive = activity.has_too_many_resets();
        if !is_told && (is_abusive || connection.is_closing()) {
            is_told = true;
            server.graceful_shutdown();
        }
        // HTTP/2 marks the end of each response, so closing never makes a cut one look whole.
        while let Poll::Ready(accepted) = server.poll_accept(cx) {
            let Some(Ok((request, reply))) = accepted else { return Poll::Ready(Ending::Linger) };
            if !is_abusive {
                stream::spawn(UnderWay::begin(connection, &task), request, reply, &uploads);
            }
        }
        if is_abusive {
            return Poll::Ready(Ending::Linger);
        }
        gate.borrow_mut().poll_end_turn(cx).map(|()| Ending::Abort)
    })
    .await
}
