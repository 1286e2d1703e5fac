//! The memory and the work that one record may take, with all that comes of it in one task.

use std::cell::Cell;

use bumpalo::Bump;

/// A unit is one step of an expression, or eight bytes that are read, made or written.
const UNITS_MAX: u64 = 16 << 20;
const UNIT_BYTES: usize = 8;
const KEPT_BYTES_MAX: usize = 4 << 20;
/// Room for these is taken before they are paid for.
const RESERVED_ITEMS_MAX: usize = 8;

/// Why a record cannot be processed.
pub type Fault = String;

#[derive(Default)]
pub struct Scope {
    pub(crate) arena: Bump,
    spent: Cell<u64>,
    /// Work that has a limit of its own.
    pub(crate) effort: Cell<u64>,
}

impl Scope {
    /// Makes it ready for the next record. Returns the units that the last one took.
    #[inline]
    pub fn reset(&mut self) -> u64 {
        if self.arena.allocated_bytes() > KEPT_BYTES_MAX {
            self.arena = Bump::new();
        }
        self.arena.reset();
        self.spent.take() + self.effort.take()
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.spent.get() > UNITS_MAX
    }

    #[inline]
    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    #[inline]
    pub fn spend(&self, units: u64) -> Result<(), Fault> {
        self.spent.set(self.spent.get().saturating_add(units));
        if self.is_exhausted() { Err(exhausted()) } else { Ok(()) }
    }

    #[inline]
    pub fn spend_bytes(&self, bytes: usize) -> Result<(), Fault> {
        self.spend((bytes / UNIT_BYTES) as u64)
    }

    #[inline]
    pub fn text(&self, text: &str) -> Result<&str, Fault> {
        self.spend_bytes(text.len()).map(|()| &*self.arena.alloc_str(text))
    }

    #[inline]
    pub fn bytes(&self, bytes: &[u8]) -> Result<&[u8], Fault> {
        self.spend_bytes(bytes.len()).map(|()| &*self.arena.alloc_slice_copy(bytes))
    }

    /// Room for so many items, which its caller fills in.
    #[inline]
    pub fn slice<T: Copy>(&self, count: usize, blank: T) -> Result<&mut [T], Fault> {
        self.spend_bytes(2 * count * size_of::<T>())
            .map(|()| self.arena.alloc_slice_fill_copy(count, blank))
    }

    #[inline]
    pub fn collect<T>(&self, items: impl Iterator<Item = Result<T, Fault>>) -> Result<&[T], Fault> {
        let capacity = items.size_hint().0.min(RESERVED_ITEMS_MAX);
        let mut all = bumpalo::collections::Vec::with_capacity_in(capacity, &self.arena);
        for item in items {
            // A fault may be outweighed, so the room that was taken in vain is paid for too.
            all.push(item.inspect_err(|_| _ = self.spend_bytes(capacity * size_of::<T>()))?);
            // Growing leaves as much again behind.
            self.spend_bytes(2 * size_of::<T>())?;
        }
        Ok(all.into_bump_slice())
    }
}

#[cold]
fn exhausted() -> Fault {
    "the record takes more than the limit of 16 million steps or 128 MiB".into()
}
