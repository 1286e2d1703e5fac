//! Reads, which look to a reader like those of any shard replica.

use std::mem::take;

use tailrace_wire::message::{Credit, Lost, Passed, Records, Subscribe, Trimmed};
use tailrace_wire::{
    Frame, Handled, LinkId, Malformed, Offset, OpenFrame, Outbox, Position, Refusal, StreamId,
    TokenNumber,
};

use super::archive::Archive;
use super::cursor::{Cursor, Read};
use crate::scopes::{Scopes, Verdict};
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
    /// Of a scope that reads the whole log.
    token: Option<TokenNumber>,
    told_trimmed: Offset,
    told_passed: Position,
    /// Progress is told once a tick at most.
    may_tell: bool,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    subscriber_set: SubscriberSet<Subscription>,
    pub scopes: Scopes,
}

impl Subscriptions {
    pub fn stir(&mut self) {
        self.subscriber_set.stir();
    }

    pub fn any_follows(&self) -> bool {
        self.subscriber_set.any_follows()
    }

    pub fn handle_tick(&mut self) {
        self.subscriber_set.iter_mut().for_each(|subscription| subscription.may_tell = true);
        self.stir();
    }

    pub fn subscribe(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let Subscribe { request, stream, from, until, tail, credit_bytes, shards, share: _ } =
            frame.head()?;
        self.remove((link, request));
        let token = match self.scopes.judge(frame.token, stream) {
            // It keeps no map of its positions.
            Verdict::Read(token) if stream != StreamId::MAP => token,
            Verdict::Wait => return Ok(Handled::Later),
            _ => {
                end((link, request), Some(Refusal::NoSuchStream), outbox);
                return Ok(Handled::Done);
            }
        };
        let subscription = Subscription {
            cursor: Cursor::new(stream, from..until, tail),
            tail,
            credit_bytes: 0i64.saturating_add_unsigned(credit_bytes),
            shards,
            token,
            told_trimmed: Offset(0),
            told_passed: Position(from.0),
            may_tell: true,
        };
        self.subscriber_set.add((link, request), subscription, outbox);
        Ok(Handled::Done)
    }

    pub fn credit(&mut self, link: LinkId, Credit { request, bytes }: Credit) {
        if let Some(subscription) = self.subscriber_set.get_mut((link, request)) {
            subscription.credit_bytes = subscription.credit_bytes.saturating_add_unsigned(bytes);
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.subscriber_set.remove(key);
    }

    pub fn handle_close(&mut self, link: LinkId) {
        while self.subscriber_set.remove_any(link).is_some() {}
    }

    /// Returns whether it should be called again at once.
    pub fn poll(
        &mut self,
        facts: Facts,
        mut archive: Option<&mut Archive>,
        outbox: &mut dyn Outbox,
    ) -> bool {
        self.subscriber_set.poll(outbox, |key, subscription, outbox| match &mut archive {
            Some(archive) => subscription.serve(key, facts, (archive, &mut self.scopes), outbox),
            None => Visit::Over(Some(Refusal::Behind)),
        })
    }
}

impl Subscription {
    fn serve(
        &mut self,
        (link, request): Key,
        facts: Facts,
        (archive, scopes): (&mut Archive, &mut Scopes),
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
        let (start, read) = (buffer.len(), cursor.read(archive, buffer));
        let unknown = self.token.and_then(|token| scopes.filter(token, buffer, start));
        self.credit_bytes -= frame.payload_bytes(buffer) as i64;
        frame.finish_unless_empty(buffer);
        if let Some(position) = unknown {
            *cursor = Cursor::new(StreamId::LOG, position..cursor.offsets.end, self.tail);
            return Visit::Waits;
        }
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
