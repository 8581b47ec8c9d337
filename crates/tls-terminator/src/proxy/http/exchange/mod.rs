//! A request is checked and routed by `admit`, passes its route's filters, and is sent on by `proxy`. The
//! response passes the filters too, and its body is a `download`. However it ends, its `account` is settled.

mod account;
mod admit;
mod affinity;
mod challenge;
mod deadline;
mod download;
mod hop;
mod nginx_headers;
mod proxy;
mod target;

use std::pin::pin;
use std::rc::Rc;

use http::{Method, request, response};
use tokio::time::timeout_at;

use self::account::Account;
use self::admit::Admitted;
pub(super) use self::download::Download;
use self::hop::Hop;
use super::context::{Context, Notes, Session};
use super::filters::{self, Payload, Response, Stop};
use super::message::{Body, Failure, Interim};
use crate::route::Action;

/// The request is over when the download is dropped. Dropping the future counts as the client's leaving.
pub(super) async fn answer(
    session: &Rc<Session>,
    mut head: request::Parts,
    body: Option<Box<dyn Body>>,
    interim: Interim<'_>,
) -> (response::Parts, Download) {
    let mut account = Account::begin(session);
    let is_head = head.method == Method::HEAD;
    let challenge = match challenge::Question::of(session, &head) {
        Some(question) => Err(Box::pin(question.answer()).await),
        None => Ok(()),
    };
    let mut response =
        match challenge.and_then(|()| admit::admit(session, &mut head, body.is_some(), &mut account)) {
            Ok(Admitted { route, origin, hop, verdict }) => {
                let mut cx =
                    Context { session, route: &route, head, body, interim, origin, notes: Notes::default() };
                filters::identify(&cx);
                account.note(&cx.notes);
                let deadline = route.route.request_timeout.map(|timeout| account.started + timeout);
                let mut response = {
                    let acting = pin!(act(&mut cx, verdict, hop, &mut account));
                    let acted = match deadline {
                        None => Ok(acting.await),
                        Some(deadline) => Box::pin(timeout_at(deadline, acting)).await,
                    };
                    acted.unwrap_or(Err(Failure::RequestTimeout.into())).unwrap_or_else(Response::from)
                };
                filters::on_response(&mut cx, &mut response).await;
                if let Some(deadline) = deadline {
                    deadline::apply(deadline, &mut response);
                }
                account.note(&cx.notes);
                account.places = cx.notes.places;
                response
            }
            Err(stop) => stop.into(),
        };
    if matches!((response.head.status.as_u16(), is_head), (204 | 304, _) | (200.., true)) {
        response.body = Payload::default();
    }
    account.answered(response.head.status, response.failure);
    (response.head, Download::new(response.body, account))
}

async fn act(
    cx: &mut Context<'_>,
    verdict: Result<(), Stop>,
    hop: Hop,
    account: &mut Account,
) -> Result<Response, Stop> {
    verdict?;
    filters::on_request(cx).await?;
    match &cx.route.route.action {
        Action::Respond(status) => Ok(Response::page(*status)),
        Action::Answer(status, page) => {
            cx.notes.status = Some(*status);
            Ok(filters::answer(*status, page, cx))
        }
        Action::Proxy(_) => Ok(proxy::send(cx, hop, account).await?),
    }
}
