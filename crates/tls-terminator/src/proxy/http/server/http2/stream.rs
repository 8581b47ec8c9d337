//! One HTTP/2 request, from its headers to the last of its response.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, EXPECT};
use http::{Request, Response, StatusCode, request};
use tokio::sync::oneshot;

use super::date;
use super::piece::{Piece, UnderWay};
use super::upload::Uploads;
use crate::proxy::http::exchange::{self, Download};
use crate::proxy::http::message::budget::{self, LEAST_PIECE, PIECE, SMALL_PIECE};
use crate::proxy::http::message::{Body, headers};
use crate::turn;

pub(super) fn spawn(
    mut request: UnderWay,
    received: Request<RecvStream>,
    mut reply: SendResponse<Piece>,
    uploads: &Rc<Uploads>,
) {
    let (mut head, stream) = received.into_parts();
    headers::join_cookies(&mut head.headers);
    let (mut body, mut invited) = (None, None);
    if !stream.is_end_stream() {
        let (invite, wanted) =
            headers::lists(&head.headers, &EXPECT, "100-continue").then(oneshot::channel).unzip();
        (body, invited) = (Some(uploads.begin(stream, &head.headers, invite)), wanted);
    }
    if length_in_http1(&head) > request.connection.activity.limits.header_bytes as usize {
        request.is_answered = true;
        return drop(reply.send_response(bare(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE), true));
    }
    tokio::task::spawn_local(answer(request, head, body, invited, reply));
}

/// The limit on a head means the same in either protocol.
fn length_in_http1(head: &request::Parts) -> usize {
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let host = head.uri.authority().map_or(0, |host| host.as_str().len());
    let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    head.method.as_str().len() + target + host + fields.sum::<usize>()
}

fn bare(status: StatusCode) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = status;
    response
}

/// `None` if the stream was reset.
async fn answer(
    mut request: UnderWay,
    head: request::Parts,
    body: Option<Box<dyn Body>>,
    mut invited: Option<oneshot::Receiver<()>>,
    reply: SendResponse<Piece>,
) -> Option<()> {
    let reply = RefCell::new(reply);
    let interim = |head| drop(reply.borrow_mut().send_informational(Response::from_parts(head, ())));
    let (mut head, download) = {
        let mut exchange = pin!(exchange::answer(&request.connection.session, head, body, &interim));
        poll_fn(|cx| {
            if let Poll::Ready(answer) = exchange.as_mut().poll(cx) {
                return Poll::Ready(Some(answer));
            }
            if let Some(Poll::Ready(is_wanted)) = invited.as_mut().map(|invited| Pin::new(invited).poll(cx)) {
                invited = None;
                is_wanted.into_iter().for_each(|()| interim(bare(StatusCode::CONTINUE).into_parts().0));
            }
            reply.borrow_mut().poll_reset(cx).map(|_| None)
        })
        .await?
    };
    request.is_answered = !download.is_abandoned();
    if request.is_answered {
        request.connection.activity.note_answer();
    }
    date::add_if_missing(&mut head.headers);
    let is_empty = download.is_end_stream();
    if let Some(length) = download.remaining().filter(|_| !is_empty) {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    let stream = reply.into_inner().send_response(Response::from_parts(head, ()), is_empty).ok();
    send_body(request, download, stream.filter(|_| !is_empty)?).await
}

async fn send_body(request: UnderWay, mut download: Download, mut stream: SendStream<Piece>) -> Option<()> {
    // Handed to h2 since all was last known to be written.
    let mut queued = 0;
    let is_short = download.remaining().is_some_and(|length| length <= SMALL_PIECE as u64);
    let mut open = if is_short { SMALL_PIECE } else { open_window(&mut stream) };
    loop {
        // Streams that share a full socket would each hold a large piece for nothing.
        let most = if request.connection.activity.offers() > 1 { SMALL_PIECE } else { usize::MAX };
        let room = budget::room().min(most).min(open);
        let next = poll_fn(|cx| match download.poll_frame(cx, room.saturating_sub(queued).max(room / 4)) {
            Poll::Ready(next) => Poll::Ready(Some(next)),
            Poll::Pending => stream.poll_reset(cx).map(|_| None),
        });
        let (data, is_last) = match next.await? {
            None => (Bytes::new(), true),
            Some(Ok(frame)) => match frame.into_data() {
                Ok(data) => (data, download.is_end_stream()),
                Err(frame) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            },
            Some(Err(_)) => {
                // A reset discards what h2 has not written, so the connection has a turn first.
                drop(download);
                turn::next().await;
                stream.send_reset(Reason::INTERNAL_ERROR);
                return None;
            }
        };
        let mut piece = Piece::new(data);
        if is_last {
            return stream.send_data(piece.last_of(request), true).ok();
        }
        queued += piece.cost();
        let taken = (queued >= room).then(|| piece.await_taking(&request, download.held()));
        stream.send_data(piece, false).ok()?;
        if let Some(taken) = taken {
            // A reset drops the piece too.
            let _ = taken.await;
            (queued, open) = (0, open_window(&mut stream));
        }
    }
}

/// How much the client would take now, or a little if that is less. The claim is given up at once, since other streams
/// share the connection's window.
fn open_window(stream: &mut SendStream<Piece>) -> usize {
    stream.reserve_capacity(PIECE);
    let open = stream.capacity();
    stream.reserve_capacity(0);
    open.max(LEAST_PIECE)
}
