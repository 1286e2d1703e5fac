//! Reads. Every read is a subscription: the shard pushes records for as long as the reader has
//! credit, and one that is past what the shard has simply waits.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::ops::Bound;

use tailrace_ssd::{Progress, Scan, StorageError, Store};
use tailrace_wire::limits::{KIB, MIB, SUBSCRIPTIONS_MAX};
use tailrace_wire::message::{Credit, End, Records, Refused, Subscribe};
use tailrace_wire::{LinkId, OpenFrame, Outbox, Position, Refusal, RequestId, ViewNumber};

/// A reader that gives credit and then does not read is held back by this instead.
const BACKLOG_BYTES_MAX: usize = MIB;
/// One `poll` stops after sending this much. A visit counts as some bytes, even if it sends none.
const SLICE_BYTES: usize = 128 * KIB;
const VISIT_BYTES: usize = SLICE_BYTES / 256;

type Key = (LinkId, RequestId);

struct Subscription {
    scan: Scan,
    tail: Position,
    /// May go below zero, by one message.
    credit_bytes: i64,
    /// Whether it has reached the tail and waits for more, now or at any time before.
    follows: bool,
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

    pub fn subscribe(
        &mut self,
        link: LinkId,
        Subscribe { request, stream, from, until, tail, credit_bytes }: Subscribe,
        view: ViewNumber,
        store: &mut Store,
        outbox: &mut dyn Outbox,
    ) {
        self.remove((link, request), store);
        if self.all.len() >= SUBSCRIPTIONS_MAX {
            let code = Refusal::TooManySubscriptions.code();
            return outbox.send(link, view, &Refused { request, code }, &[]);
        }
        let scan =
            Scan::new(stream, from, until).reading_ahead((credit_bytes as usize).saturating_mul(4));
        let credit_bytes = 0i64.saturating_add_unsigned(credit_bytes);
        self.all.insert((link, request), Subscription { scan, tail, credit_bytes, follows: false });
    }

    pub fn credit(&mut self, link: LinkId, Credit { request, bytes }: Credit) {
        if let Some(subscription) = self.all.get_mut(&(link, request)) {
            subscription.credit_bytes = subscription.credit_bytes.saturating_add_unsigned(bytes);
            self.stir();
        }
    }

    pub fn remove(&mut self, key: Key, store: &mut Store) {
        if let Some(mut subscription) = self.all.remove(&key) {
            store.release(&mut subscription.scan);
            self.followers -= usize::from(subscription.follows);
        }
        self.stir();
    }

    pub fn handle_close(&mut self, link: LinkId, store: &mut Store) {
        while let Some((&key, _)) =
            self.all.range((link, RequestId(0))..=(link, RequestId::MAX)).next()
        {
            self.remove(key, store);
        }
    }

    /// Serves a slice of the current pass. Returns whether it should be called again at once.
    #[inline]
    pub fn poll(
        &mut self,
        view: ViewNumber,
        progress: Position,
        store: &mut Store,
        outbox: &mut dyn Outbox,
    ) -> bool {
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
            match subscription.serve(key, view, progress, store, &mut self.damage, outbox) {
                Visit::Moved { bytes } => {
                    (sent_bytes, self.pass_again) = (sent_bytes + bytes, true)
                }
                Visit::Over => self.remove(key, store),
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
        view: ViewNumber,
        progress: Position,
        store: &mut Store,
        damage: &mut Option<StorageError>,
        outbox: &mut dyn Outbox,
    ) -> Visit {
        let backlogged = outbox.backlog_bytes(link) >= BACKLOG_BYTES_MAX;
        if backlogged || self.credit_bytes <= 0 {
            return if store.is_short_of_read_room() && store.release(&mut self.scan) {
                Visit::Moved { bytes: 0 }
            } else if backlogged {
                Visit::Backlogged
            } else {
                Visit::Waits
            };
        }
        let buffer = outbox.buffer(link);
        let frame = OpenFrame::begin(buffer, view, &Records { request });
        let read = store.read(&mut self.scan, buffer);
        let bytes = frame.payload_bytes(buffer);
        frame.finish_unless_empty(buffer);
        self.credit_bytes -= bytes as i64;
        match read {
            Ok(Progress::Moved) => Visit::Moved { bytes },
            Ok(Progress::CaughtUp) if self.tail == Position::MAX => Visit::AtTail,
            Ok(Progress::CaughtUp) if progress >= self.tail => {
                outbox.send(link, view, &End { request }, &[]);
                Visit::Over
            }
            Ok(Progress::CaughtUp | Progress::Waiting) => Visit::Waits,
            Err(error) => {
                *damage = Some(error);
                outbox.send(link, view, &Refused { request, code: Refusal::Damaged.code() }, &[]);
                Visit::Over
            }
        }
    }
}
