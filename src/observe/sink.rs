//! A bounded queue of lines in front of a destination that may be slow or closed.

use std::io::Write;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;

use crate::sync::lock;

pub struct Sink(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    next_destination: Option<Box<dyn Write + Send>>,
    /// The writer has nothing in hand and waits to be woken.
    is_idle: bool,
    is_flushing: bool,
}

impl Sink {
    pub fn new(destination: Box<dyn Write + Send>, dropped: Counter) -> Self {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), dropped });
        let writer = shared.clone();
        std::thread::spawn(move || writer.write_forever(destination));
        Self(shared)
    }

    /// Queues the line that `write` appends, or counts it as dropped.
    pub fn push(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut queue = lock(&self.0.queue);
        if queue.lines.len() >= MAX_QUEUED {
            self.0.dropped.inc();
            return;
        }
        write(&mut queue.lines);
        if std::mem::take(&mut queue.is_idle) {
            self.0.changed.notify_all();
        }
    }

    /// Wakes the writer, so that a rotated file is let go even if no line follows.
    pub fn redirect(&self, destination: Box<dyn Write + Send>) {
        let mut queue = lock(&self.0.queue);
        (queue.next_destination, queue.is_idle) = (Some(destination), false);
        self.0.changed.notify_all();
    }

    /// Waits for the queue to empty, but not for a destination that is stuck.
    pub fn flush(&self) {
        let mut queue = lock(&self.0.queue);
        queue.is_flushing = true;
        self.0.changed.notify_all();
        drop(self.0.changed.wait_timeout_while(queue, FLUSH_LIMIT, |queue| !queue.is_idle));
    }
}

impl Shared {
    fn write_forever(&self, mut destination: Box<dyn Write + Send>) -> Option<()> {
        let mut batch = Vec::new();
        let mut queue = lock(&self.queue);
        loop {
            if queue.lines.is_empty() && queue.next_destination.is_none() {
                (batch, queue.lines) = Default::default();
                (queue.is_idle, queue.is_flushing) = (true, false);
                self.changed.notify_all();
                queue = self.changed.wait_while(queue, |queue| queue.is_idle).ok()?;
            }
            std::mem::swap(&mut batch, &mut queue.lines);
            destination = queue.next_destination.take().unwrap_or(destination);
            drop(queue);

            if destination.write_all(&batch).and_then(|()| destination.flush()).is_err() {
                self.dropped.inc_by(memchr::memchr_iter(b'\n', &batch).count() as u64);
            }
            batch.clear();
            let gather = self
                .changed
                .wait_timeout_while(lock(&self.queue), GATHER, |queue| !queue.is_flushing);
            queue = gather.ok()?.0;
        }
    }
}

/// About 6,000 audit lines.
const MAX_QUEUED: usize = 2 << 20;
/// After a write, lines gather for this long: under load, one wake-up serves hundreds of requests.
const GATHER: Duration = Duration::from_millis(20);
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
