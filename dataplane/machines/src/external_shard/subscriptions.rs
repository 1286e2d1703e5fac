//! Reads, which look to a reader like those of any shard replica.

use std::mem::take;

use tailrace_wire::message::{Credit, Lost, Passed, Records, Subscribe, Trimmed};
use tailrace_wire::{LinkId, Offset, OpenFrame, Outbox, Position, Refusal, StreamId};

use super::archive::Archive;
use super::cursor::{Cursor, Read};
use crate::subscriber_set::{Key, SubscriberSet, VIEW, Visit, end, is_backlogged};
use crate::trims::Trims;

/// What a read depends on, beside the records.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub shards: usize,
    pub trims: &'a Trims,
    /// Whether `trims` is at least as new as any that pages were purged by.
    pub knows_trims: bool,
}

struct Subscription {
    cursor: Cursor,
    tail: Position,
    /// May go below zero, by one message.
    credit_bytes: i64,
    /// How many shards its reader knows of.
    shards: u64,
    told_trimmed: Offset,
    told_passed: Position,
    /// Progress is told once a tick at most.
    may_tell: bool,
}

#[derive(Default)]
pub(super) struct Subscriptions(SubscriberSet<Subscription>);

impl Subscriptions {
    pub fn stir(&mut self) {
        self.0.stir();
    }

    pub fn any_follows(&self) -> bool {
        self.0.any_follows()
    }

    pub fn handle_tick(&mut self) {
        self.0.iter_mut().for_each(|subscription| subscription.may_tell = true);
        self.stir();
    }

    pub fn subscribe(&mut self, link: LinkId, head: Subscribe, outbox: &mut dyn Outbox) {
        let Subscribe { request, stream, from, until, tail, credit_bytes, shards, share: _ } = head;
        self.remove((link, request));
        // That asks for a map of its positions, which it does not keep.
        if stream == StreamId::MAX {
            return end((link, request), Some(Refusal::NoSuchStream), outbox);
        }
        let subscription = Subscription {
            cursor: Cursor::new(stream, from..until, tail),
            tail,
            credit_bytes: 0i64.saturating_add_unsigned(credit_bytes),
            shards,
            told_trimmed: Offset(0),
            told_passed: Position(from.0),
            may_tell: true,
        };
        self.0.add((link, request), subscription, outbox);
    }

    pub fn credit(&mut self, link: LinkId, Credit { request, bytes }: Credit) {
        if let Some(subscription) = self.0.get_mut((link, request)) {
            subscription.credit_bytes = subscription.credit_bytes.saturating_add_unsigned(bytes);
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.0.remove(key);
    }

    pub fn handle_close(&mut self, link: LinkId) {
        while self.0.remove_any(link).is_some() {}
    }

    /// Returns whether it should be called again at once.
    pub fn poll(
        &mut self,
        facts: Facts,
        mut archive: Option<&mut Archive>,
        outbox: &mut dyn Outbox,
    ) -> bool {
        self.0.poll(outbox, |key, subscription, outbox| match &mut archive {
            Some(archive) => subscription.serve(key, facts, archive, outbox),
            None => Visit::Over(Some(Refusal::Behind)),
        })
    }
}

impl Subscription {
    fn serve(
        &mut self,
        (link, request): Key,
        facts: Facts,
        archive: &mut Archive,
        outbox: &mut dyn Outbox,
    ) -> Visit {
        let (cursor, is_following) = (&mut self.cursor, self.tail == Position::MAX);
        if is_backlogged(link, outbox) {
            return Visit::Backlogged;
        }
        if is_following && self.shards < facts.shards as u64 {
            return Visit::Over(Some(Refusal::StaleLayout));
        }
        // A reader that waits for a purged record takes nothing, and so gives no credit.
        let before = facts.trims.before(cursor.stream);
        if before > self.told_trimmed {
            (self.told_trimmed, cursor.offsets.start) = (before, cursor.offsets.start.max(before));
            outbox.send(link, VIEW, &Trimmed { request, before }, &[]);
        }
        // A reader of a stream has to be told why purged records are not there.
        let is_purged = cursor.positions.start.max(archive.positions.start) < archive.floor();
        if self.credit_bytes <= 0
            || is_purged && cursor.stream != StreamId::LOG && !facts.knows_trims
        {
            return Visit::Waits;
        }
        let buffer = outbox.buffer(link);
        let frame = OpenFrame::begin(buffer, VIEW, &Records { request });
        let read = cursor.read(archive, buffer);
        self.credit_bytes -= frame.payload_bytes(buffer) as i64;
        frame.finish_unless_empty(buffer);
        let visit = match read {
            Read::Moved(bytes) => return Visit::Moved { bytes },
            Read::Lost(gap) => {
                let lost = Lost { request, from: gap.from, until: Offset(gap.until.0) };
                outbox.send(link, VIEW, &lost, &[]);
                return Visit::Moved { bytes: 0 };
            }
            Read::Done => return Visit::Over(None),
            Read::Damaged => return Visit::Over(Some(Refusal::Damaged)),
            Read::AtEnd if is_following => Visit::AtTail,
            Read::AtEnd | Read::Waiting => Visit::Waits,
        };
        // The cursor has told of every gap so far. To a stream's reader, this is a sign of life.
        let (until, is_of_use) =
            (cursor.positions.start, cursor.stream == StreamId::LOG || cursor.is_scanning());
        if is_of_use && until > self.told_passed && take(&mut self.may_tell) {
            self.told_passed = until;
            outbox.send(link, VIEW, &Passed { request, until }, &[]);
        }
        visit
    }
}
