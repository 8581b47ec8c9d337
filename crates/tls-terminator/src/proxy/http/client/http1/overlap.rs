//! A connection whose response began before the end of its request.
//!
//! A task sends the rest, since nobody polls the response while the client is not reading it, and some
//! clients read nothing until they have sent everything.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::Frame;
use tokio::task::{JoinHandle, spawn_local};

use super::connection::Http1;

/// Dropping it closes the connection.
pub(crate) struct Overlap {
    shared: Rc<RefCell<Shared>>,
    sender: JoinHandle<()>,
}

struct Shared {
    connection: Box<Http1>,
    send_error: Option<io::Error>,
    reader: Option<Waker>,
}

impl Overlap {
    pub(crate) fn new(connection: Box<Http1>) -> Self {
        let shared = Rc::new(RefCell::new(Shared { connection, send_error: None, reader: None }));
        let state = Rc::clone(&shared);
        let sender = spawn_local(poll_fn(move |cx| {
            let state = &mut *state.borrow_mut();
            state.send_error = state.connection.send(cx).err();
            if state.send_error.is_none() && state.connection.is_sending() {
                return Poll::Pending;
            }
            state.reader.take().into_iter().for_each(Waker::wake);
            Poll::Ready(())
        }));
        Self { shared, sender }
    }

    pub(crate) fn remaining(&self) -> Option<u64> {
        self.shared.borrow().connection.remaining()
    }

    pub(crate) fn poll_frame(
        &self,
        cx: &mut Context<'_>,
        room: usize,
    ) -> Poll<io::Result<Option<Frame<Bytes>>>> {
        let state = &mut *self.shared.borrow_mut();
        state.reader = Some(cx.waker().clone());
        state
            .send_error
            .take()
            .map_or_else(|| state.connection.poll_frame(cx, room), |error| Poll::Ready(Err(error)))
    }
}

impl Drop for Overlap {
    fn drop(&mut self) {
        self.sender.abort();
    }
}
