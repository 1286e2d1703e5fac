//! A table host's lease: until when it may answer from its memory alone.
//!
//! It asks the log's leader which state that goes by. The answer is a barrier, and no later one
//! names an older state. That has two uses:
//!
//! - A table host that knows the named state has a lease, counted from when it asked.
//! - A lease's length after the answer came, nobody who does not know that state has one.
//!
//! So leases follow the control plane's decisions, and yet need no controller to be renewed.

use std::collections::VecDeque;

use tailrace_client_machines::{Answer, Query};
use tailrace_wire::control::STUCK_TICKS;
use tailrace_wire::{Monotonic, RequestId, StateVersion};
use tracing::debug;

use crate::partition::Shared;

/// It is the same for all nodes, whatever their configs say.
const LEASE_NS: u64 = 1_000_000_000;
/// Clocks may differ by this much in a lease.
const DRIFT_NS: u64 = LEASE_NS / 20;
const RENEWAL_NS: u64 = LEASE_NS / 5;
/// While the leader has another state than the table host.
const RETRY_NS: u64 = 10_000_000;

#[derive(Default)]
pub(super) struct Lease {
    until: Monotonic,
    asked: Option<(RequestId, Monotonic)>,
    unanswered_ticks: u32,
    next_renewal: Monotonic,
    /// The leader's versions, each with the time at which it will be settled.
    settling: VecDeque<(StateVersion, Monotonic)>,
    /// No process that has not heard of this version holds a lease.
    pub settled: StateVersion,
}

impl Lease {
    /// `now` must have been read after the request came. The request then takes effect at that
    /// time, however long the process may pause before it answers.
    #[inline]
    pub fn is_held(&self, now: Monotonic) -> bool {
        now < self.until
    }

    pub fn is_cut_off(&self) -> bool {
        self.unanswered_ticks >= STUCK_TICKS
    }

    pub fn handle_state(&mut self, is_new_view: bool) {
        self.next_renewal = Monotonic(0);
        if is_new_view {
            self.unanswered_ticks = 0;
        }
    }

    pub fn handle_tick(&mut self, has_view: bool) {
        let is_waiting = has_view && self.asked.is_some();
        self.unanswered_ticks =
            if is_waiting { self.unanswered_ticks.saturating_add(1) } else { 0 };
    }

    /// Returns whether it has been renewed.
    #[inline]
    pub fn poll(&mut self, is_needed: bool, now: Monotonic, shared: &mut Shared) -> bool {
        while let Some((version, _)) = self.settling.pop_front_if(|&mut (_, due)| due <= now) {
            (self.settled, shared.has_news) = (version, true);
        }
        let (session, own) = (&mut shared.log.session, shared.cluster.version);
        let Some((request, asked)) = self.asked else {
            if is_needed && now >= self.next_renewal {
                self.asked = Some((session.ask(Query::CheckState), now));
            }
            return false;
        };
        let Some(answer) = session.take_answer(request) else { return false };
        (self.asked, self.unanswered_ticks, self.next_renewal) = (None, 0, now.plus(RETRY_NS));
        let Ok(Answer::State(leader)) = answer else { return false };
        if leader > self.settling.back().map_or(self.settled, |&(version, _)| version) {
            self.settling.push_back((leader, now.plus(LEASE_NS + DRIFT_NS)));
        }
        if leader == own {
            self.next_renewal = asked.plus(RENEWAL_NS);
        }
        if leader <= own {
            if self.until > Monotonic(0) && self.until <= now {
                debug!(name: "LeaseLapsed", "renewed a lease that had lapsed");
            }
            self.until = asked.plus(LEASE_NS);
        }
        leader <= own
    }

    pub fn deadline(&self) -> Option<Monotonic> {
        let renewal = self.asked.is_none().then_some(self.next_renewal);
        renewal.into_iter().chain(self.settling.front().map(|&(_, due)| due)).min()
    }
}
