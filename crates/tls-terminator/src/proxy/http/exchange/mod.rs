//! A request is checked and routed by `admit`, passes its route's filters, and is sent on by `proxy`. The
//! response passes the filters too, and its body is a `download`. However it ends, its `account` is settled.

mod account;
mod admit;
mod download;
mod hop;
mod proxy;
mod target;

use std::rc::Rc;

use http::{Method, request, response};

use self::account::Account;
use self::admit::Admitted;
pub(super) use self::download::Download;
use self::hop::Hop;
use super::context::{Context, Notes, Session};
use super::filters::{self, Payload, Response, Stop};
use super::message::{Body, Interim};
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
    let mut response = match admit::admit(session, &mut head, body.is_some(), &mut account) {
        Ok(Admitted { route, origin, hop, verdict }) => {
            let mut cx =
                Context { session, route: &route, head, body, interim, origin, notes: Notes::default() };
            let mut response = match verdict {
                Ok(()) => act(&mut cx, hop, &mut account).await.unwrap_or_else(Response::from),
                Err(stop) => stop.into(),
            };
            filters::on_response(&mut cx, &mut response).await;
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

async fn act(cx: &mut Context<'_>, hop: Hop, account: &mut Account) -> Result<Response, Stop> {
    filters::on_request(cx).await?;
    match cx.route.route.action {
        Action::Respond(status) => Ok(Response::page(status)),
        Action::Proxy(_) => Ok(proxy::send(cx, hop, account).await?),
    }
}
