//! A short sorted list of byte strings: the entries of a leaf, or the separators of a branch.
//!
//! ```text
//! slots   | head: 4 | start: 2 | length: 2 | ...     in the order of the entries
//! data    | entry | entry | gap | entry | ...        in the order of their arrival
//! ```
//!
//! A head is the four bytes that follow the prefix common to the page, so most searches are
//! decided in the slots. Entries are stored whole, and the prefix is read from the newest, even if
//! it has been removed: that brings into the cache the place where the next one goes.

/// A page is split above this weight, and merged below a quarter of it.
const WEIGHT_MAX: usize = 6 * 1024;
/// Buffers grow by these steps, since doubling would leave too much of them unused.
const DATA_STEP_BYTES: usize = 768;
const SLOTS_STEP: usize = 24;
const SLOTS_PER_CACHE_LINE: usize = 64 / size_of::<Slot>();

#[derive(Clone, Copy)]
struct Slot {
    head: u32,
    start: u16,
    length: u16,
}

impl Slot {
    fn entry(self, data: &[u8]) -> &[u8] {
        &data[self.start.into()..][..self.length.into()]
    }
}

#[derive(Default)]
pub(super) struct Page {
    slots: Vec<Slot>,
    data: Vec<u8>,
    prefix_start: u16,
    prefix_bytes: u16,
    gap_bytes: u16,
}

impl Page {
    /// Takes entries in ascending order.
    pub fn new<'a>(entries: impl DoubleEndedIterator<Item = &'a [u8]> + Clone) -> Self {
        let Some(first) = entries.clone().next() else { return Self::default() };
        let last = entries.clone().next_back().unwrap_or(first);
        let data_bytes: usize = entries.clone().map(<[u8]>::len).sum();
        let mut page = Self {
            slots: Vec::with_capacity(entries.clone().count().next_multiple_of(SLOTS_STEP)),
            data: Vec::with_capacity(data_bytes.next_multiple_of(DATA_STEP_BYTES)),
            prefix_start: 0,
            prefix_bytes: narrow(common_bytes(first, last)),
            gap_bytes: 0,
        };
        for entry in entries {
            let slot = page.store(entry);
            page.slots.push(slot);
        }
        page
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.slots.capacity() * size_of::<Slot>() + self.data.capacity()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        self.slots[index].entry(&self.data)
    }

    pub fn entries(&self, from: usize) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        self.slots[from..].iter().map(|slot| slot.entry(&self.data))
    }

    /// Where the entry is, or else where it belongs.
    pub fn search(&self, entry: &[u8]) -> Result<usize, usize> {
        let prefix = self.prefix();
        let head = head(entry.get(prefix.len()..).unwrap_or_default());
        // Unlike in a binary search, these loads and that of the prefix wait for memory together.
        let lines = self.slots.as_chunks::<SLOTS_PER_CACHE_LINE>().0.iter();
        let lower = lines.filter(|[.., last]| last.head < head).count() * SLOTS_PER_CACHE_LINE;
        let common = common_bytes(prefix, entry);
        if common < prefix.len() {
            return Err(if entry.get(common) < prefix.get(common) { 0 } else { self.len() });
        }
        let line = self.slots[lower..].iter().take(SLOTS_PER_CACHE_LINE);
        let start = lower + line.filter(|slot| slot.head < head).count();
        let ties = self.slots[start..].iter().take_while(|slot| slot.head == head).count();
        self.slots[start..start + ties]
            .binary_search_by(|slot| slot.entry(&self.data).cmp(entry))
            .map(|index| start + index)
            .map_err(|index| start + index)
    }

    pub fn insert(&mut self, index: usize, entry: &[u8]) {
        let common = narrow(common_bytes(self.prefix(), entry));
        if common < self.prefix_bytes {
            self.prefix_bytes = common;
            for slot in &mut self.slots {
                slot.head = head(&slot.entry(&self.data)[self.prefix_bytes.into()..]);
            }
        }
        reserve(&mut self.data, entry.len(), DATA_STEP_BYTES);
        reserve(&mut self.slots, 1, SLOTS_STEP);
        let slot = self.store(entry);
        self.slots.insert(index, slot);
    }

    pub fn remove(&mut self, index: usize) {
        self.gap_bytes += self.slots.remove(index).length;
        if usize::from(self.gap_bytes) > self.data.len() / 4 {
            *self = Self::new(self.entries(0));
        }
    }

    /// A split needs an entry for each half and, in a branch, one for the parent.
    pub fn is_overfull(&self) -> bool {
        self.weight() > WEIGHT_MAX && self.len() >= 3
    }

    pub fn is_sparse(&self) -> bool {
        self.weight() < WEIGHT_MAX / 4
    }

    /// The entry that halves the weight of an overfull page, but never the first or the last.
    pub fn middle(&self) -> usize {
        let mut weight = 0;
        let lower = self.slots.iter().take_while(|slot| {
            weight += size_of::<Slot>() + usize::from(slot.length);
            weight <= self.weight() / 2
        });
        lower.count().clamp(1, self.len() - 2)
    }

    /// The bytes in use.
    fn weight(&self) -> usize {
        self.len() * size_of::<Slot>() + self.data.len() - usize::from(self.gap_bytes)
    }

    fn prefix(&self) -> &[u8] {
        &self.data[self.prefix_start.into()..][..self.prefix_bytes.into()]
    }

    fn store(&mut self, entry: &[u8]) -> Slot {
        let start = narrow(self.data.len());
        self.data.extend_from_slice(entry);
        self.prefix_start = start;
        Slot { head: head(&entry[self.prefix_bytes.into()..]), start, length: narrow(entry.len()) }
    }
}

pub(super) fn common_bytes(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// Makes room for `more` items, and rounds the capacity up to a whole step.
pub(super) fn reserve<T>(items: &mut Vec<T>, more: usize, step: usize) {
    items.reserve_exact((items.len() + more).next_multiple_of(step) - items.len());
}

/// Pads with zeros, so unequal heads give the order and equal heads say nothing.
fn head(suffix: &[u8]) -> u32 {
    u32::from_be_bytes(match suffix.first_chunk() {
        Some(&bytes) => bytes,
        None => std::array::from_fn(|index| suffix.get(index).copied().unwrap_or(0)),
    })
}

fn narrow(bytes: usize) -> u16 {
    bytes.try_into().expect("a page is split long before it holds 64 KiB")
}
