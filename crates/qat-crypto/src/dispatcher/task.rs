//! The tokio task behind a dispatcher: it hands jobs to a scheduler, and gives that its turns.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::task::yield_now;

use crate::scheduler::{Job, Scheduler};

/// The most operations that wait in the channel, and again in the scheduler. Half a second of RSA-2048 on the
/// CPU: beyond it callers do their own work, which slows them down.
pub(crate) const QUEUE_LIMIT: usize = 1024;

/// Runs until every dispatcher handle is gone and every operation has been answered.
pub(crate) async fn drive(mut scheduler: Scheduler, mut inbox: mpsc::Receiver<Job>) {
    while wait_for_work(&mut scheduler, &mut inbox).await {
        loop {
            while scheduler.waiting() < QUEUE_LIMIT
                && let Ok(job) = inbox.try_recv()
            {
                scheduler.push(job);
            }
            scheduler.take_turn(&Instant::now);
            if scheduler.waiting() == 0 {
                break;
            }
            // The tasks that can run right now may add to a batch.
            yield_now().await;
        }
    }
}

async fn wait_for_work(scheduler: &mut Scheduler, inbox: &mut mpsc::Receiver<Job>) -> bool {
    poll_fn(|context| match inbox.poll_recv(context) {
        Poll::Ready(Some(job)) => {
            scheduler.push(job);
            Poll::Ready(true)
        }
        Poll::Ready(None) if scheduler.in_flight() == 0 => Poll::Ready(false),
        _ => scheduler.poll_device(context).map(|()| true),
    })
    .await
}
