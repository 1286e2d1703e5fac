//! One page of a lookup in a tree, in either direction.

use tailrace_tables_session::Order;
use tailrace_tables_session::key::is_below;
use tailrace_tables_session::message::{Seek, SeekBack};
use tailrace_tables_session::page::take_piece;
use tailrace_wire::{Frame, Malformed, Message};

use super::Tree;

#[derive(Clone, Copy)]
pub(crate) struct Walk<'a> {
    pub head: Seek,
    pub order: Order,
    pub from: &'a [u8],
    pub until: &'a [u8],
}

impl<'a> Walk<'a> {
    #[inline]
    pub fn new(head: Seek, order: Order, mut range: &'a [u8]) -> Result<Self, Malformed> {
        Ok(Self { head, order, from: take_piece(&mut range)?, until: take_piece(&mut range)? })
    }

    #[inline]
    pub fn parse(frame: Frame<'a>) -> Result<Self, Malformed> {
        match frame.kind {
            Seek::KIND => {
                frame.split().and_then(|(head, range)| Self::new(head, Order::Ascending, range))
            }
            _ => frame
                .split()
                .and_then(|(SeekBack { seek }, range)| Self::new(seek, Order::Descending, range)),
        }
    }

    /// Gives each place to `take`, which returns whether the page has room for another. The tree's entries have `id_bytes` more
    /// than their places. If there are more, it leaves where to go on in `resume`.
    #[inline]
    pub fn run(
        self,
        (tree, id_bytes): (&Tree, usize),
        resume: &mut Vec<u8>,
        mut take: impl FnMut(&[u8]) -> bool,
    ) {
        let (mut left, mut has_more) = (self.head.count.max(1), false);
        resume.clear();
        let mut visit = |entry: &[u8]| {
            let place = &entry[..entry.len() - id_bytes];
            if *resume == *place {
                return true;
            }
            has_more = left == 0;
            // An ascending range begins with its start, and a descending one ends before its end.
            if !has_more || self.order == Order::Ascending {
                place.clone_into(resume);
            }
            if !has_more {
                left = if take(place) { left - 1 } else { 0 };
            }
            !has_more
        };
        match self.order {
            Order::Ascending => {
                tree.visit(self.from, |entry| is_below(entry, self.until) && visit(entry))
            }
            Order::Descending => {
                tree.visit_back(self.until, |entry| entry >= self.from && visit(entry))
            }
        }
        if !has_more {
            resume.clear();
        }
    }
}
