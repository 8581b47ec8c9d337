//! The lines that wait for one output, and the thread that writes them.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::metrics::METRICS;

/// About a second of access lines at full load.
const MAX_BYTES: usize = 4 << 20;
/// What a line takes beyond its text: its place in the channel, and the rounding of its block.
const LINE_OVERHEAD: usize = 64;
/// A pipe's capacity.
const WRITE_SIZE: usize = 64 << 10;
/// At exit, how long a stalled reader of the log may hold us up.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Queue {
    lines: Sender<Vec<u8>>,
    unwritten: &'static Unwritten,
}

#[derive(Default)]
struct Unwritten {
    bytes: AtomicUsize,
    lines: AtomicU64,
}

impl Queue {
    pub(super) fn start(output: impl AsFd + Send + 'static) -> Self {
        let (lines, queued) = mpsc::channel();
        let unwritten = &*Box::leak(Box::default());
        // Without the thread the channel is closed, and lines are counted as dropped.
        let _ = std::thread::Builder::new()
            .name("log".into())
            .spawn(move || write_lines(&queued, unwritten, output.as_fd()));
        Self { lines, unwritten }
    }

    /// Returns how many lines are still unwritten.
    pub(super) fn flush_queued(&self) -> u64 {
        let deadline = Instant::now() + FLUSH_WAIT;
        loop {
            match self.unwritten.lines.load(Ordering::Acquire) {
                1.. if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
                left => return left,
            }
        }
    }
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let is_queued = self.unwritten.add(line.len()) <= MAX_BYTES && self.lines.send(line.to_vec()).is_ok();
        if !is_queued {
            self.unwritten.remove(line.len(), 1);
            METRICS.log_lines_dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Unwritten {
    /// Returns the bytes that were waiting before. So a line of any length gets through an empty queue.
    fn add(&self, length: usize) -> usize {
        self.lines.fetch_add(1, Ordering::Relaxed);
        self.bytes.fetch_add(length + LINE_OVERHEAD, Ordering::Relaxed)
    }

    fn remove(&self, length: usize, lines: usize) {
        self.bytes.fetch_sub(length + lines * LINE_OVERHEAD, Ordering::Relaxed);
        self.lines.fetch_sub(lines as u64, Ordering::Release);
    }
}

fn write_lines(queued: &Receiver<Vec<u8>>, unwritten: &Unwritten, output: BorrowedFd<'_>) {
    while let Ok(mut batch) = queued.recv() {
        let mut ends = vec![batch.len()];
        while batch.len() < WRITE_SIZE
            && let Ok(line) = queued.try_recv()
        {
            batch.extend(line);
            ends.push(batch.len());
        }
        let written = write(output, &batch);
        METRICS.log_lines_dropped.inc_by(ends.iter().filter(|end| **end > written).count() as u64);
        unwritten.remove(batch.len(), ends.len());
    }
}

/// Returns how much was written before an error, such as a full disk or a closed pipe.
fn write(output: BorrowedFd<'_>, bytes: &[u8]) -> usize {
    let mut written = 0;
    while written < bytes.len() {
        match rustix::io::write(output, &bytes[written..]) {
            Ok(count @ 1..) => written += count,
            Err(Errno::INTR) => {}
            // Whoever shares the descriptor has made it non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&output, PollFlags::OUT)], None)),
            Ok(0) | Err(_) => break,
        }
    }
    written
}
