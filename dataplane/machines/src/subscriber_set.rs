//! The subscriptions of a shard or an external shard, and whose turn it is. They are visited in
//! passes, a slice at a time. A pass is followed by another if anything happened.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::ops::Bound;

use tailrace_wire::limits::{KIB, SUBSCRIPTIONS_MAX};
use tailrace_wire::message::{End, Refused};
use tailrace_wire::{LinkId, Outbox, Refusal, RequestId, ViewNumber};

/// Final records are the same in every view, so neither a read nor a page belongs to one.
pub(crate) const VIEW: ViewNumber = ViewNumber(0);

/// A reader that gives credit and then does not read is held back by this instead. It is what a
/// ring holds: more would only be moved up in the link's queue, and leave the CPU's cache.
const BACKLOG_BYTES_MAX: usize = 256 * KIB;
/// One `poll` stops after this much. A visit counts as some bytes, even if it moves none.
const SLICE_BYTES: usize = 128 * KIB;
const VISIT_BYTES: usize = SLICE_BYTES / 256;

pub(crate) type Key = (LinkId, RequestId);

pub(crate) enum Visit {
    Moved {
        bytes: usize,
    },
    /// For credit, for storage or for the leader.
    Waits,
    Backlogged,
    /// For records that are still to be appended.
    AtTail,
    /// Its reader is told why, or that it has had everything.
    Over(Option<Refusal>),
}

struct Subscriber<S> {
    subscription: S,
    /// Whether it has reached the tail and waits for more, now or at any time before.
    follows: bool,
}

pub(crate) struct SubscriberSet<S> {
    subscribers: BTreeMap<Key, Subscriber<S>>,
    followers: usize,
    last_visited: Option<Key>,
    pass_again: bool,
    /// Links that held a subscription back. Nothing announces that a backlog has drained.
    backlogged: BTreeSet<LinkId>,
    /// The first that each such link held back. It is the first to get the link's next room, or the
    /// earliest subscription would take it all.
    owed: BTreeMap<LinkId, RequestId>,
}

impl<S> Default for SubscriberSet<S> {
    fn default() -> Self {
        let (subscribers, followers, last_visited, pass_again, backlogged, owed) =
            Default::default();
        Self { subscribers, followers, last_visited, pass_again, backlogged, owed }
    }
}

impl<S> SubscriberSet<S> {
    /// Notes that any subscription may now be able to move.
    #[inline]
    pub fn stir(&mut self) {
        self.pass_again = true;
    }

    #[inline]
    pub fn any_follows(&self) -> bool {
        self.followers > 0
    }

    pub fn count(&self) -> usize {
        self.subscribers.len()
    }

    /// Takes one whose key is not in use, or refuses it for want of room.
    pub fn add(&mut self, key: Key, subscription: S, outbox: &mut dyn Outbox) {
        if self.subscribers.len() >= SUBSCRIPTIONS_MAX {
            return end(key, Some(Refusal::TooManySubscriptions), outbox);
        }
        self.subscribers.insert(key, Subscriber { subscription, follows: false });
        self.stir();
    }

    /// For a change that may let it move.
    pub fn get_mut(&mut self, key: Key) -> Option<&mut S> {
        let subscriber = self.subscribers.get_mut(&key)?;
        self.pass_again = true;
        Some(&mut subscriber.subscription)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut S> {
        self.subscribers.values_mut().map(|subscriber| &mut subscriber.subscription)
    }

    /// Others may have been waiting for what it held.
    pub fn remove(&mut self, key: Key) -> Option<S> {
        let subscriber = self.subscribers.remove(&key)?;
        self.owed.remove(&key.0);
        self.followers -= usize::from(subscriber.follows);
        self.stir();
        Some(subscriber.subscription)
    }

    /// Removes one of those on `link`, if there is any.
    pub fn remove_any(&mut self, link: LinkId) -> Option<S> {
        let (&key, _) =
            self.subscribers.range((link, RequestId(0))..=(link, RequestId::MAX)).next()?;
        self.remove(key)
    }

    /// Serves a slice of the current pass. Returns whether it should be called again at once.
    #[inline]
    pub fn poll(
        &mut self,
        outbox: &mut dyn Outbox,
        mut serve: impl FnMut(Key, &mut S, &mut dyn Outbox) -> Visit,
    ) -> bool {
        let drained = self.backlogged.extract_if(.., |&link| !is_backlogged(link, outbox));
        self.pass_again |= drained.count() > 0;
        if self.last_visited.is_none() && !take(&mut self.pass_again) {
            return false;
        }
        let mut slice_bytes = 0;
        while slice_bytes < SLICE_BYTES {
            let after = self.last_visited.map_or(Bound::Unbounded, Bound::Excluded);
            let next = self.subscribers.range_mut((after, Bound::Unbounded)).next();
            self.last_visited = next.as_ref().map(|(key, _)| **key);
            let Some((&key, subscriber)) = next else { return self.pass_again };
            slice_bytes += VISIT_BYTES;
            if let Some(&owed) = self.owed.get(&key.0).filter(|_| !is_backlogged(key.0, outbox)) {
                self.pass_again = true;
                if key.1 < owed {
                    continue;
                }
                self.owed.remove(&key.0);
            }
            match serve(key, &mut subscriber.subscription, outbox) {
                Visit::Moved { bytes } => {
                    (slice_bytes, self.pass_again) = (slice_bytes + bytes, true)
                }
                Visit::Waits => {}
                Visit::Backlogged => {
                    self.backlogged.insert(key.0);
                    self.owed.entry(key.0).or_insert(key.1);
                }
                Visit::AtTail => {
                    self.followers += usize::from(!replace(&mut subscriber.follows, true))
                }
                Visit::Over(refusal) => {
                    end(key, refusal, outbox);
                    self.remove(key);
                }
            }
        }
        true
    }
}

#[inline]
pub(crate) fn is_backlogged(link: LinkId, outbox: &dyn Outbox) -> bool {
    outbox.backlog_bytes(link) >= BACKLOG_BYTES_MAX
}

pub(crate) fn end((link, request): Key, refusal: Option<Refusal>, outbox: &mut dyn Outbox) {
    match refusal {
        Some(why) => outbox.send(link, VIEW, &Refused { request, code: why.code() }, &[]),
        None => outbox.send(link, VIEW, &End { request }, &[]),
    }
}

#[cfg(test)]
mod tests {
    use tailrace_wire::MemoryOutbox;

    use super::*;

    #[test]
    fn subscriptions_take_turns_on_a_link_that_has_room_for_one() {
        let (mut subscriber_set, mut outbox, link) =
            (SubscriberSet::default(), MemoryOutbox::default(), LinkId(1));
        (0..3).for_each(|request| subscriber_set.add((link, RequestId(request)), (), &mut outbox));
        let mut served = Vec::new();
        for drains in 0..8 {
            let mut serve = |(link, request): Key, (): &mut (), outbox: &mut dyn Outbox| {
                if is_backlogged(link, outbox) {
                    return Visit::Backlogged;
                }
                outbox.buffer(link).resize(BACKLOG_BYTES_MAX, 0);
                served.push(request.0);
                Visit::Moved { bytes: BACKLOG_BYTES_MAX }
            };
            while subscriber_set.poll(&mut outbox, &mut serve) {}
            outbox.buffer(link).clear();
            if drains == 4 {
                subscriber_set.remove((link, RequestId(2)));
            }
        }
        assert_eq!(served, [0, 1, 2, 0, 1, 0, 1, 0]);
    }
}
