//! What each kind of operator does when a window closes, a timer is due, a drain comes or a change is whole.

use tailrace_flow_plan::{Logic, Operator};
use tracing::trace;

use super::Chain;
use super::join::split_key;
use crate::contributions::Member;
use crate::output::RowChange;
use crate::parts::key_of;
use crate::store::{Entry, Store};

/// A window whose results are being given. They leave one at a time, in the order of their keys' bytes.
pub(crate) struct Firing {
    pub end: i64,
    /// If not, a drain looks at it, and it stays open.
    pub is_final: bool,
    left: Vec<Entry>,
}

/// Why a key is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Review {
    /// The watermark has reached this. It may have gone further, but that must make no difference.
    Timer(i64),
    /// A drain, or a change of rows: all that is open is given as it is now.
    Whole,
}

/// Whether it is the entry of a group, or of a guest's key.
pub(super) fn is_plain(entry_key: &[u8]) -> bool {
    Member::split(entry_key).is_none() && key_of(entry_key).is_none()
}

impl Firing {
    /// The caller drops the pane in the end, if it is final.
    pub fn new(store: &mut Store, operator: &Operator, end: i64, is_final: bool) -> Self {
        let mut left = match &operator.logic {
            Logic::Join(join) if !join.is_outer.contains(&true) => Vec::new(),
            Logic::Join(join) => store.copy_pane(end, |key| {
                key_of(key).is_none() && split_key(key).0.is_some_and(|side| join.is_outer[side])
            }),
            Logic::Aggregate(aggregate) if is_final && !aggregate.has_sets() => {
                let mut all = store.drop_pane(end);
                all.retain(|entry| is_plain(entry.key()));
                all
            }
            _ => store.copy_pane(end, is_plain),
        };
        left.sort_unstable_by(|one, other| other.key().cmp(one.key()));
        Self { end, is_final, left }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty()
    }
}

impl Chain<'_> {
    /// Gives what a window has for its next key.
    pub fn fire(&mut self, at: usize, firing: &mut Firing) {
        let (Some(entry), pane, is_final) = (firing.left.pop(), firing.end, firing.is_final) else {
            return;
        };
        match &self.plan.operators[at].logic {
            Logic::Top(top) => self.give_ranks((at, top), (pane, entry.key()), is_final),
            Logic::Join(_) => self.review_unmatched(at, (pane, entry.key()), pane - 1, is_final),
            _ => self.fire_group(at, pane, &entry, is_final),
        }
    }

    /// `due` is that of the key's timer, which a drain leaves as it is.
    pub fn review(&mut self, at: usize, (due, key): (i64, &[u8]), review: Review) {
        match &self.plan.operators[at].logic {
            Logic::Aggregate(aggregate) if let Some(gap_ms) = aggregate.gap_ms => {
                self.review_sessions((at, aggregate), gap_ms, key, review)
            }
            Logic::Join(join) => self.review_interval((at, join), (due, key), review),
            Logic::Distinct(_) => self.review_distinct(at, key, review),
            _ => self.expire(at, key, due),
        }
    }

    /// Gives the effect that a whole change has had on one more group or row.
    pub fn finish_change(&mut self, at: usize) {
        let Some(((pane, key), touched)) = self.state.touched.pop_first() else { return };
        match &self.plan.operators[at].logic {
            Logic::Sink(_) => {
                trace!(name: "RowDeleted", "a sink deletes a row");
                self.output.row(RowChange::Delete(key));
            }
            Logic::Aggregate(aggregate) if aggregate.gap_ms.is_none() => {
                self.give_touched(at, pane, &key, touched)
            }
            Logic::Top(top) => self.give_ranks((at, top), (pane, &key), false),
            Logic::Join(_) => self.review_unmatched(at, (pane, &key), touched.time, false),
            _ => self.review(at, (0, &key), Review::Whole),
        }
    }
}
