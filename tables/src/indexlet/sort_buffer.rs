//! Gathered entries, on their way into the tree.
//!
//! They come in the order of their rows' hashes, in which each would miss the cache. Sorted, several
//! in a row go to the same leaf.

#[derive(Default)]
pub(super) struct SortBuffer {
    bytes: Vec<u8>,
    /// Each entry's first eight bytes, start and end.
    entries: Vec<(u64, u32, u32)>,
}

impl SortBuffer {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, entry: &[u8]) {
        let head = u64::from_be_bytes(*entry.first_chunk().expect("an entry has an id"));
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(entry);
        self.entries.push((head, start, self.bytes.len() as u32));
    }

    /// Has `pop` give the lowest first.
    pub fn sort(&mut self) {
        let whole = |&(_, start, end): &(u64, u32, u32)| &self.bytes[start as usize..end as usize];
        self.entries.sort_unstable_by(|one, other| {
            other.0.cmp(&one.0).then_with(|| whole(other).cmp(whole(one)))
        });
    }

    pub fn pop(&mut self) -> Option<&[u8]> {
        let (_, start, end) = self.entries.pop()?;
        Some(&self.bytes[start as usize..end as usize])
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }
}
