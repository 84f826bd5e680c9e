//! The time and memory that the work on one document may take, besides the document itself.

use std::time::Duration;

use tokio::time::Instant;

use super::{Budget, Claim, Holder};
use crate::config::{Config, HumanDuration};
use crate::json::Object;
use crate::refusal::{Code, Refusal};

pub struct Meter {
    /// `None` for a command that works on its own user's input.
    bounds: Option<Bounds>,
    /// Input consumed since the clock was last read.
    unchecked: usize,
    edits: usize,
}

struct Bounds {
    timeout: Duration,
    deadline: Instant,
    memory: Claim,
    max_edits: usize,
}

impl Meter {
    /// The places that one document may be rewritten in, or `files_per_document` if that is more.
    pub const MAX_EDITS: usize = 10_000;

    /// The clock starts now.
    pub fn new(config: &Config, budget: &Budget) -> Self {
        let timeout = config.timeout();
        let bounds = Bounds {
            timeout,
            deadline: Instant::now() + timeout,
            memory: budget.memory(Holder::NONE).claim(),
            max_edits: Self::MAX_EDITS.max(config.limits.files_per_document),
        };
        Self { bounds: Some(bounds), ..Self::unlimited() }
    }

    pub fn unlimited() -> Self {
        Self { bounds: None, unchecked: 0, edits: 0 }
    }

    /// Call this for each piece of input that a loop has been through.
    pub fn consume(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.unchecked += bytes;
        let Some(bounds) = self.bounds.as_ref().filter(|_| self.unchecked >= CHECK_EVERY) else {
            return Ok(());
        };
        self.unchecked = 0;
        if Instant::now() < bounds.deadline {
            return Ok(());
        }
        let message =
            format!("working through the document took over {}", HumanDuration(bounds.timeout));
        Err(Refusal::new(Code::Timeout, message)
            .hint("Send less at once, or raise timeout under [policy]."))
    }

    /// Stops the clock while `wait` runs, since a slow store is not the document's fault.
    pub async fn pause<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let output = wait.await;
        if let Some(bounds) = &mut self.bounds {
            bounds.deadline += started.elapsed();
        }
        output
    }

    /// Call this before allocating. It does not wait: two documents could wait for each other.
    pub fn allocate(&mut self, bytes: usize) -> Result<(), Refusal> {
        let Some(Bounds { memory, .. }) = &mut self.bounds else { return Ok(()) };
        if memory.amount() + bytes > ALWAYS_GRANTED {
            return memory.try_grow(bytes);
        }
        memory.force_grow(bytes);
        Ok(())
    }

    pub fn free(&mut self, bytes: usize) {
        if let Some(bounds) = &mut self.bounds {
            bounds.memory.shrink(bytes);
        }
    }

    /// Counts one more place to rewrite, and charges for keeping track of it.
    pub fn count_edit(&mut self) -> Result<(), Refusal> {
        self.edits += 1;
        if let Some(Bounds { max_edits, .. }) =
            self.bounds.as_ref().filter(|it| self.edits > it.max_edits)
        {
            let message = format!("the document holds files or handles in over {max_edits} places");
            return Err(Refusal::new(Code::RequestTooLarge, message).hint("Send fewer at once."));
        }
        self.allocate(EDIT_COST)
    }

    /// `object` as text, charged as it is written.
    pub fn write(&mut self, object: &Object) -> Result<String, Refusal> {
        let mut text = String::new();
        object.write(&mut |piece| self.allocate(piece.len()).map(|()| text.push_str(piece)))?;
        Ok(text)
    }

    /// What was allocated, for the result to keep.
    pub fn into_claim(self) -> Option<Claim> {
        self.bounds.map(|bounds| bounds.memory)
    }
}

/// Enough for an ordinary document, which is thus never refused after it has waited for its turn.
const ALWAYS_GRANTED: usize = 16 << 10;
/// One pass over a document, such as finding the end of a value, is not interrupted.
const CHECK_EVERY: usize = 64 << 10;
/// The place, its replacement and their entries in several lists, rounded up.
const EDIT_COST: usize = 1024;
