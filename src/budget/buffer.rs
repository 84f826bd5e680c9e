//! Bytes that may grow large, and whose memory goes back to the system the moment they are dropped.
//!
//! The allocator copies a large `Vec` as it grows, and keeps what was freed for a while. Neither
//! would be charged to anyone.

use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions};

pub struct Buffer {
    storage: Storage,
    /// The most that it is expected to hold.
    limit: usize,
}

enum Storage {
    Heap(Vec<u8>),
    /// Address space for the whole limit, and how much is used. The rest costs no memory.
    Mapped(MmapMut, usize),
}

impl Buffer {
    pub fn new(limit: usize) -> Self {
        Self { storage: Storage::Heap(Vec::new()), limit }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let end = self.len() + bytes.len();
        match &mut self.storage {
            Storage::Mapped(map, length) if end <= map.len() => {
                map[*length..end].copy_from_slice(bytes);
                *length = end;
            }
            Storage::Mapped(..) => self.storage = Storage::Heap([&self[..], bytes].concat()),
            Storage::Heap(heap) => {
                heap.extend_from_slice(bytes);
                // If the system gives no address space, the heap still works.
                if (LARGE..=self.limit).contains(&end)
                    && let Ok(mut map) =
                        MmapOptions::new().len(self.limit).no_reserve_swap().map_anon()
                {
                    map[..end].copy_from_slice(heap);
                    self.storage = Storage::Mapped(map, end);
                }
            }
        }
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        Self { storage: Storage::Heap(bytes.to_vec()), limit: bytes.len() }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(heap) => heap,
            Storage::Mapped(map, length) => &map[..*length],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(heap) => heap,
            Storage::Mapped(map, length) => &mut map[..*length],
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

const LARGE: usize = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_the_same_on_the_heap_in_a_map_and_past_the_limit() {
        let (mut buffer, mut expected) = (Buffer::new(2 * LARGE), Vec::new());
        for (byte, is_mapped) in [(1, false), (2, true), (3, true), (4, false)] {
            buffer.push(&vec![byte; 600_000]);
            expected.extend(vec![byte; 600_000]);
            assert!(*buffer == *expected);
            assert_eq!(matches!(buffer.storage, Storage::Mapped(..)), is_mapped);
        }
    }
}
