//! One writer's unfreed entries, as bytes.
//!
//! A writer's entries are admitted, ordered and freed in their own order, so each writer has a
//! plain queue. One that died with entries pending pins only its own memory.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_uring::Buffer;
use tailrace_wire::limits::MIB;

/// A huge page. A new member gets it in one fault, and a killed node gives it up at once, which the
/// kernel does before it closes the sockets that tell of the death.
const CHUNK_BYTES_MAX: usize = 2 * MIB;

struct Chunk {
    start: usize,
    bytes: Buffer,
}

impl Chunk {
    fn end(&self) -> usize {
        self.start + self.bytes.len()
    }

    fn part(&self, range: &Range<usize>) -> Range<usize> {
        range.start.saturating_sub(self.start)..range.end.min(self.end()) - self.start
    }
}

/// Bytes are named by their place among all that were ever pushed.
#[derive(Default)]
pub(super) struct Queue {
    chunks: VecDeque<Chunk>,
    end: usize,
    capacity_bytes: usize,
}

impl Queue {
    #[inline]
    pub fn end(&self) -> usize {
        self.end
    }

    /// The memory that the queue takes.
    #[inline]
    pub fn capacity_bytes(&self) -> usize {
        self.capacity_bytes
    }

    /// What is pushed together stays together, so no record is ever split.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        match self.chunks.back_mut() {
            Some(last) if last.bytes.room() >= bytes.len() => last.bytes.extend(bytes),
            _ => {
                let grown = self.capacity_bytes.min(CHUNK_BYTES_MAX);
                let mut chunk = Buffer::with_capacity(bytes.len().max(grown));
                chunk.extend(bytes);
                self.capacity_bytes += chunk.capacity();
                self.chunks.push_back(Chunk { start: self.end, bytes: chunk });
            }
        }
        self.end += bytes.len();
    }

    pub fn free_below(&mut self, end: usize) {
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.end() <= end) {
            self.capacity_bytes -= chunk.bytes.capacity();
        }
    }

    fn chunks_of(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.chunks.partition_point(|chunk| chunk.end() <= range.start);
        first..self.chunks.partition_point(|chunk| chunk.start < range.end).max(first)
    }

    /// The bytes of `range`, in slices of whole entries.
    pub fn slices(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.chunks.range(self.chunks_of(&range)).map(move |chunk| &chunk.bytes[chunk.part(&range)])
    }

    /// The bytes from `start` to the end of their chunk.
    pub fn slice_mut(&mut self, start: usize) -> &mut [u8] {
        let index = self.chunks.partition_point(|chunk| chunk.end() <= start);
        let chunk = &mut self.chunks[index];
        &mut chunk.bytes[start - chunk.start..]
    }
}
