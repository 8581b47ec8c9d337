//! One client connection: which protocol it speaks, and how it ends.

mod activity;
mod connection;
mod http1;
mod http2;
mod wire;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::timeout;

use self::activity::{Expiry, LINGER};
use self::connection::{Connection, Ending};
use self::wire::Wire;
use super::context::{Session, Worker};
use crate::proxy::{Client, Downstream};
use crate::snapshot::{LiveListener, Service};

/// Returns when the connection is over, upgraded or not: until then it counts as open.
pub(crate) async fn serve(
    downstream: Downstream,
    client: Client,
    listener: LiveListener,
    worker: Rc<Worker>,
) {
    let (limits, keeps_spelling) = match &listener.load().service {
        Service::Http(router) => (router.settings.limits, router.settings.preserve_header_case),
        Service::Tcp(_) => return,
    };
    let agreed_on_http2 = client.tls.as_ref().map(|tls| tls.alpn.as_deref() == Some(b"h2"));
    let connection = Connection::new(Session::new(client, listener, worker, limits));
    let mut wire = Wire::new(downstream, &connection.activity);
    let is_http2 = match agreed_on_http2 {
        Some(agreed) => agreed,
        None => {
            let sniff = pin!(poll_fn(|cx| http2::poll_preface(&mut wire, cx)));
            let Ok(Ok(found)) = Box::pin(connection.supervise(sniff)).await else { return };
            found
        }
    };
    // Boxed, so that a connection holds the memory of only the stage that it is in.
    let ending = if is_http2 {
        Box::pin(http2::serve(&connection, &mut wire)).await
    } else {
        Box::pin(http1::serve(&connection, &mut wire, keeps_spelling)).await
    };
    let ending = ending.unwrap_or_else(|expiry| match expiry {
        Expiry::Stalled => Ending::Abort,
        Expiry::OverBudget => Ending::Reset,
        Expiry::Head | Expiry::KeepAlive | Expiry::Closing => Ending::Close,
    });
    Box::pin(end(&mut wire, ending, limits.body_timeout)).await;
}

async fn end(wire: &mut Wire<'_>, ending: Ending, patience: Duration) {
    match ending {
        Ending::Reset => return,
        Ending::Abort => drop(timeout(LINGER, poll_fn(|cx| wire.poll_send(cx))).await),
        Ending::Close | Ending::Linger => {
            if let Ok(closed) = timeout(patience, poll_fn(|cx| wire.poll_close(cx))).await {
                if closed.is_ok() && (ending == Ending::Linger || wire.downstream.may_be_reading()) {
                    wire.downstream.linger(LINGER, patience).await;
                }
                return;
            }
        }
    }
    wire.downstream.abort().await;
}
