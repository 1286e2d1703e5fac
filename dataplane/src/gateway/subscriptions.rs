//! Reads, which look to a reader like those of any shard replica.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Bound;

use tailrace_wire::limits::{KIB, MIB, SUBSCRIPTIONS_MAX};
use tailrace_wire::message::{Credit, End, Lost, Passed, Records, Refused, Subscribe, Trimmed};
use tailrace_wire::{LinkId, Offset, OpenFrame, Outbox, Position, Refusal, RequestId, StreamId};

use super::VIEW;
use super::archive::Archive;
use super::cursor::{Cursor, Read};
use crate::trims::Trims;

const BACKLOG_BYTES_MAX: usize = MIB;
/// One `poll` stops after looking at this much. A visit counts as some bytes in any case.
const SLICE_BYTES: usize = 128 * KIB;
const VISIT_BYTES: usize = SLICE_BYTES / 256;

type Key = (LinkId, RequestId);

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
    /// Whether it has ever waited at the tail for more.
    follows: bool,
    /// How many shards its reader knows of.
    shards: u64,
    told_trimmed: Offset,
    told_passed: Position,
    /// Progress is told once a tick at most.
    may_tell: bool,
}

enum Visit {
    Moved(usize),
    Waits,
    Backlogged,
    AtTail,
    Over(Option<Refusal>),
}

#[derive(Default)]
pub(super) struct Subscriptions {
    all: BTreeMap<Key, Subscription>,
    followers: usize,
    /// They are visited in turn, in passes. A pass is followed by another if anything happened.
    last_visited: Option<Key>,
    pass_again: bool,
    backlogged: BTreeSet<LinkId>,
}

impl Subscriptions {
    /// Notes that any subscription may now be able to move.
    pub fn stir(&mut self) {
        self.pass_again = true;
    }

    pub fn any_follows(&self) -> bool {
        self.followers > 0
    }

    pub fn handle_tick(&mut self) {
        self.all.values_mut().for_each(|its| its.may_tell = true);
        self.stir();
    }

    pub fn subscribe(&mut self, link: LinkId, head: Subscribe, outbox: &mut dyn Outbox) {
        let Subscribe { request, stream, from, until, tail, credit_bytes, shards } = head;
        self.remove((link, request));
        if self.all.len() >= SUBSCRIPTIONS_MAX {
            return end((link, request), Some(Refusal::TooManySubscriptions), outbox);
        }
        // That asks for a map of its positions, which it does not keep.
        if stream == StreamId::MAX {
            return end((link, request), Some(Refusal::NoSuchStream), outbox);
        }
        let subscription = Subscription {
            cursor: Cursor::new(stream, from..until, tail),
            tail,
            credit_bytes: 0i64.saturating_add_unsigned(credit_bytes),
            follows: false,
            shards,
            told_trimmed: Offset(0),
            told_passed: Position(from.0),
            may_tell: true,
        };
        self.all.insert((link, request), subscription);
    }

    pub fn credit(&mut self, link: LinkId, Credit { request, bytes }: Credit) {
        if let Some(subscription) = self.all.get_mut(&(link, request)) {
            subscription.credit_bytes = subscription.credit_bytes.saturating_add_unsigned(bytes);
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.followers -= usize::from(self.all.remove(&key).is_some_and(|its| its.follows));
    }

    pub fn handle_close(&mut self, link: LinkId) {
        let gone = self.all.extract_if((link, RequestId(0))..=(link, RequestId::MAX), |_, _| true);
        self.followers -= gone.filter(|(_, its)| its.follows).count();
    }

    /// Serves a slice of the current pass. Returns whether it should be called again at once.
    pub fn poll(
        &mut self,
        facts: Facts,
        mut archive: Option<&mut Archive>,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let drained =
            self.backlogged.extract_if(.., |&link| outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX);
        self.pass_again |= drained.count() > 0;
        if self.last_visited.is_none() && !take(&mut self.pass_again) {
            return false;
        }
        let mut bytes = 0;
        while bytes < SLICE_BYTES {
            let after = self.last_visited.map_or(Bound::Unbounded, Bound::Excluded);
            let next = self.all.range_mut((after, Bound::Unbounded)).next();
            self.last_visited = next.as_ref().map(|(key, _)| **key);
            let Some((&key, subscription)) = next else { return self.pass_again };
            let visit = match &mut archive {
                Some(archive) => subscription.serve(key, facts, archive, outbox),
                None => Visit::Over(Some(Refusal::Behind)),
            };
            match visit {
                Visit::Moved(more) => (bytes, self.pass_again) = (bytes + more, true),
                Visit::Waits => {}
                Visit::Backlogged => _ = self.backlogged.insert(key.0),
                Visit::AtTail => {
                    self.followers += usize::from(!subscription.follows);
                    subscription.follows = true;
                }
                Visit::Over(refusal) => {
                    end(key, refusal, outbox);
                    self.remove(key);
                }
            }
            bytes += VISIT_BYTES;
        }
        true
    }
}

fn end((link, request): Key, refusal: Option<Refusal>, outbox: &mut dyn Outbox) {
    match refusal {
        Some(why) => outbox.send(link, VIEW, &Refused { request, code: why.code() }, &[]),
        None => outbox.send(link, VIEW, &End { request }, &[]),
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
        if outbox.backlog_bytes(link) >= BACKLOG_BYTES_MAX {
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
            Read::Moved(bytes) => return Visit::Moved(bytes),
            Read::Lost(gap) => {
                let lost = Lost { request, from: gap.from, until: Offset(gap.until.0) };
                outbox.send(link, VIEW, &lost, &[]);
                return Visit::Moved(0);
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
