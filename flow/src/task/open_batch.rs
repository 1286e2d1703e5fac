//! The batch of its inbox that a task is taking, item by item.

use tailrace_wire::Malformed;

use crate::batch::{Head, Item};

#[derive(Default)]
pub(super) struct OpenBatch {
    head: Head,
    items: Vec<u8>,
    taken_bytes: usize,
}

impl OpenBatch {
    /// Turns to the batch in this record, and passes the items before `first_item`.
    #[inline]
    pub fn open(
        &mut self,
        record: &[u8],
        channels: usize,
        first_item: u64,
    ) -> Result<(), Malformed> {
        (self.head, self.taken_bytes) = (Head::open(record, &mut self.items)?, 0);
        if self.channel() >= channels {
            return Err(Malformed("a batch of another task"));
        }
        for _ in 0..first_item {
            let (_, bytes, _) = self.peek()?;
            self.pass(bytes.len());
        }
        Ok(())
    }

    #[inline]
    pub fn is_used_up(&self) -> bool {
        self.taken_bytes == self.items.len()
    }

    #[inline]
    pub fn channel(&self) -> usize {
        self.head.channel as usize
    }

    /// The next item with its bytes, and the batch's head if it is the last.
    #[inline]
    pub fn peek(&self) -> Result<(Item<'_>, &[u8], Option<Head>), Malformed> {
        let all = &self.items[self.taken_bytes..];
        let mut rest = all;
        let item = Item::take(&mut rest)?;
        Ok((item, &all[..all.len() - rest.len()], rest.is_empty().then_some(self.head)))
    }

    /// Passes the item that `peek` has shown.
    #[inline]
    pub fn pass(&mut self, item_bytes: usize) {
        self.taken_bytes += item_bytes;
        assert!(self.taken_bytes <= self.items.len());
    }
}
