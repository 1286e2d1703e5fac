//! Reads. Every read is a subscription: the shard pushes records for as long as the reader has
//! credit, and one that is past what the shard has simply waits.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::ops::Bound;

use tailrace_ssd::StorageError;
use tailrace_wire::limits::{KIB, MIB, SUBSCRIPTIONS_MAX};
use tailrace_wire::message::{Credit, End, Lost, Passed, Records, Refused, Subscribe, Trimmed};
use tailrace_wire::{
    LinkId, Offset, OpenFrame, Outbox, Position, Refusal, RequestId, StreamId, ViewNumber,
};

use super::runs::{Cursor, Read, Runs};
use crate::trims::Trims;

/// Final records are the same in every view, so a read belongs to none.
const VIEW: ViewNumber = ViewNumber(0);

/// A reader that gives credit and then does not read is held back by this instead.
const BACKLOG_BYTES_MAX: usize = MIB;
/// One `poll` stops after sending this much. A visit counts as some bytes, even if it sends none.
const SLICE_BYTES: usize = 128 * KIB;
const VISIT_BYTES: usize = SLICE_BYTES / 256;

type Key = (LinkId, RequestId);

/// What a read depends on, beside the records.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    /// `None` on a node that is no replica, and so gets no more records.
    pub progress: Option<Position>,
    pub shards: usize,
    pub trims: &'a Trims,
}

struct Subscription {
    cursor: Cursor,
    tail: Position,
    /// May go below zero, by one message.
    credit_bytes: i64,
    /// Whether it has reached the tail and waits for more, now or at any time before.
    follows: bool,
    /// How many shards its reader knows of.
    shards: u64,
    /// The last trim point that its reader was told, or for the whole log the shard's progress.
    told: Offset,
    /// Progress is told once a tick at most. It matters only where records have been trimmed.
    may_tell: bool,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    all: BTreeMap<Key, Subscription>,
    followers: usize,
    /// They are visited in turn, in passes. A pass is followed by another if anything happened.
    last_visited: Option<Key>,
    pass_again: bool,
    /// Links that held a subscription back. Nothing announces that a backlog has drained.
    backlogged: BTreeSet<LinkId>,
    /// The last damage that a read met, until it is reported.
    pub damage: Option<StorageError>,
}

impl Subscriptions {
    /// Notes that any subscription may now be able to move.
    #[inline]
    pub fn stir(&mut self) {
        self.pass_again = true;
    }

    #[inline]
    pub fn any_follows(&self) -> bool {
        self.followers > 0
    }

    pub fn handle_tick(&mut self) {
        let silenced = self.all.values_mut().filter(|its| !its.may_tell);
        self.pass_again |= silenced.map(|its| its.may_tell = true).count() > 0;
    }

    pub fn subscribe(
        &mut self,
        link: LinkId,
        Subscribe { request, stream, from, until, tail, credit_bytes, shards }: Subscribe,
        runs: &mut Runs,
        outbox: &mut dyn Outbox,
    ) {
        self.remove((link, request), runs);
        if self.all.len() >= SUBSCRIPTIONS_MAX {
            let code = Refusal::TooManySubscriptions.code();
            return outbox.send(link, VIEW, &Refused { request, code }, &[]);
        }
        let cursor = Cursor::new(stream, from..until, (credit_bytes as usize).saturating_mul(4));
        let credit_bytes = 0i64.saturating_add_unsigned(credit_bytes);
        self.all.insert(
            (link, request),
            Subscription {
                cursor,
                tail,
                credit_bytes,
                follows: false,
                shards,
                told: if stream == StreamId::LOG { from } else { Offset(0) },
                may_tell: true,
            },
        );
    }

    pub fn credit(&mut self, link: LinkId, Credit { request, bytes }: Credit) {
        if let Some(subscription) = self.all.get_mut(&(link, request)) {
            subscription.credit_bytes = subscription.credit_bytes.saturating_add_unsigned(bytes);
            self.stir();
        }
    }

    pub fn remove(&mut self, key: Key, runs: &mut Runs) {
        if let Some(mut subscription) = self.all.remove(&key) {
            runs.release(&mut subscription.cursor);
            self.followers -= usize::from(subscription.follows);
        }
        self.stir();
    }

    pub fn handle_close(&mut self, link: LinkId, runs: &mut Runs) {
        while let Some((&key, _)) =
            self.all.range((link, RequestId(0))..=(link, RequestId::MAX)).next()
        {
            self.remove(key, runs);
        }
    }

    /// Serves a slice of the current pass. Returns whether it should be called again at once.
    #[inline]
    pub fn poll(&mut self, facts: Facts, runs: &mut Runs, outbox: &mut dyn Outbox) -> bool {
        let drained =
            self.backlogged.extract_if(.., |&link| outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX);
        self.pass_again |= drained.count() > 0;
        if self.last_visited.is_none() && !take(&mut self.pass_again) {
            return false;
        }
        let mut sent_bytes = 0;
        while sent_bytes < SLICE_BYTES {
            let after = self.last_visited.map_or(Bound::Unbounded, Bound::Excluded);
            let next = self.all.range_mut((after, Bound::Unbounded)).next();
            self.last_visited = next.as_ref().map(|(key, _)| **key);
            let Some((&key, subscription)) = next else { return self.pass_again };
            match subscription.serve(key, facts, runs, &mut self.damage, outbox) {
                Visit::Moved { bytes } => {
                    (sent_bytes, self.pass_again) = (sent_bytes + bytes, true)
                }
                Visit::Over => self.remove(key, runs),
                Visit::AtTail => {
                    self.followers += usize::from(!replace(&mut subscription.follows, true))
                }
                Visit::Backlogged => _ = self.backlogged.insert(key.0),
                Visit::Waits => {}
            }
            sent_bytes += VISIT_BYTES;
        }
        true
    }
}

enum Visit {
    Moved {
        bytes: usize,
    },
    /// For credit, for the disk or for the leader.
    Waits,
    Backlogged,
    /// For records that are still to be appended.
    AtTail,
    Over,
}

impl Subscription {
    fn serve(
        &mut self,
        (link, request): Key,
        facts: Facts,
        runs: &mut Runs,
        damage: &mut Option<StorageError>,
        outbox: &mut dyn Outbox,
    ) -> Visit {
        let backlogged = outbox.backlog_bytes(link) >= BACKLOG_BYTES_MAX;
        // A reader that waits for a cleaned record takes nothing, and so gives no credit.
        let before = facts.trims.before(self.cursor.stream());
        if before > self.told && !backlogged {
            self.told = before;
            outbox.send(link, VIEW, &Trimmed { request, before }, &[]);
            if before > self.cursor.offsets().start {
                runs.release(&mut self.cursor);
                self.cursor = self.cursor.skipping_to(before);
            }
        }
        if backlogged || self.credit_bytes <= 0 {
            return if runs.is_short_of_read_room(&self.cursor) && runs.release(&mut self.cursor) {
                Visit::Moved { bytes: 0 }
            } else if backlogged {
                Visit::Backlogged
            } else {
                Visit::Waits
            };
        }
        if self.tail == Position::MAX && self.shards < facts.shards as u64 {
            outbox.send(link, VIEW, &Refused { request, code: Refusal::StaleLayout.code() }, &[]);
            return Visit::Over;
        }
        let buffer = outbox.buffer(link);
        let frame = OpenFrame::begin(buffer, VIEW, &Records { request });
        let read = runs.read(&mut self.cursor, buffer);
        let bytes = frame.payload_bytes(buffer);
        frame.finish_unless_empty(buffer);
        self.credit_bytes -= bytes as i64;
        let refusal = match (read, facts.progress) {
            (Ok(Read::Moved), _) => return Visit::Moved { bytes },
            (Ok(Read::Lost(gap)), _) => {
                outbox.send(
                    link,
                    VIEW,
                    &Lost { request, from: gap.from, until: Offset(gap.until.0) },
                    &[],
                );
                return Visit::Moved { bytes };
            }
            (Ok(Read::Waiting), _) => return Visit::Waits,
            (Ok(Read::AtEnd), Some(until)) if until < self.tail => {
                let is_news = self.cursor.stream() == StreamId::LOG && until.0 > self.told.0;
                if is_news && take(&mut self.may_tell) {
                    self.told = Offset(until.0);
                    outbox.send(link, VIEW, &Passed { request, until }, &[]);
                }
                return if self.tail == Position::MAX { Visit::AtTail } else { Visit::Waits };
            }
            (Ok(Read::AtEnd), Some(_)) | (Ok(Read::Done), _) => None,
            (Ok(Read::AtEnd), None) | (Ok(Read::Hole), _) => {
                // Another node's records may begin just here, and not at this one's last.
                let until = runs.reach(&self.cursor);
                if self.cursor.stream() == StreamId::LOG && until.0 > self.told.0 {
                    outbox.send(link, VIEW, &Passed { request, until }, &[]);
                }
                Some(Refusal::Behind)
            }
            (Err(error), _) => {
                *damage = Some(error);
                Some(Refusal::Damaged)
            }
        };
        match refusal {
            Some(why) => outbox.send(link, VIEW, &Refused { request, code: why.code() }, &[]),
            None => outbox.send(link, VIEW, &End { request }, &[]),
        }
        Visit::Over
    }
}
