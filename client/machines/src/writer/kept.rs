//! The bytes of a writer's entries, until they are complete.

use std::ops::Range;

/// Two buffers take turns, so nothing is ever moved up. Bytes are named by their place among all that the
/// writer ever had.
#[derive(Default)]
pub(super) struct KeptBytes {
    /// It ends where `back` starts.
    front: Vec<u8>,
    back: Vec<u8>,
    back_start: usize,
    /// Nothing below this is needed any more.
    dropped: usize,
}

/// A message cannot span both buffers, so they do not take turns more often than this.
const TURN_BYTES_MIN: usize = 256 << 10;

impl KeptBytes {
    #[inline]
    pub fn end(&self) -> usize {
        self.back_start + self.back.len()
    }

    /// The buffer to append the next entry to.
    #[inline]
    pub fn back(&mut self) -> &mut Vec<u8> {
        if self.dropped == self.end() {
            self.back_start = self.end();
            self.back.clear();
        } else if self.dropped >= self.back_start && self.back.len() >= TURN_BYTES_MIN {
            self.back_start = self.end();
            std::mem::swap(&mut self.front, &mut self.back);
            self.back.clear();
        }
        &mut self.back
    }

    /// Where the buffer ends that has the byte at `start`.
    #[inline]
    pub fn contiguous_end(&self, start: usize) -> usize {
        if start < self.back_start { self.back_start } else { self.end() }
    }

    /// The range must lie in one buffer, and not have been dropped.
    #[inline]
    pub fn get(&self, range: Range<usize>) -> &[u8] {
        assert!(self.dropped <= range.start, "a complete entry is not sent");
        let (buffer, start) = match range.start < self.back_start {
            true => (&self.front, self.back_start - self.front.len()),
            false => (&self.back, self.back_start),
        };
        &buffer[range.start - start..range.end - start]
    }

    #[inline]
    pub fn drop_below(&mut self, end: usize) {
        self.dropped = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_in_flight_stay_whole_in_bounded_memory() {
        const ENTRY_BYTES: usize = 10_000;
        let mut kept = KeptBytes::default();
        for next in 0..1000usize {
            kept.back().extend([next as u8; ENTRY_BYTES]);
            let oldest = next.saturating_sub(next % 70);
            kept.drop_below(oldest * ENTRY_BYTES);
            for entry in oldest..=next {
                let range = entry * ENTRY_BYTES..(entry + 1) * ENTRY_BYTES;
                assert!(kept.contiguous_end(range.start) >= range.end);
                assert_eq!(kept.get(range), [entry as u8; ENTRY_BYTES]);
            }
            assert!(kept.front.len() + kept.back.len() <= 2 * 71 * ENTRY_BYTES);
        }
    }
}
