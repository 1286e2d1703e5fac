//! Agreeing on the time. Every heartbeat carries its sender's clock.
//!
//! The *agreed* time is the latest that a majority's clocks have reached, so a minority cannot move it
//! either way. The *steady* time follows it at a bounded speed, and outlasts a restart. Retention goes
//! by that, so even a leap of all clocks deletes nothing at once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_wire::time::{AgreedTime, SKEW_NS_MAX};
use tailrace_wire::{ClusterState, Monotonic, NodeId, Now, Timestamp};
use tracing::trace;

/// A restart is taken to have lasted this long. That covers the time since the steady time was saved.
const RESTART_NS: u64 = 60_000_000_000;
/// Clocks that are merely being adjusted move the agreed time by less.
const LEAP_NS: u64 = 2 * SKEW_NS_MAX;

/// A steady time holds only until the next [reset](tailrace_wire::time::TimeReset).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SteadyTime {
    time: Timestamp,
    resets: usize,
}

/// What a heartbeat says of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Readings {
    wall: Timestamp,
    agreed: Option<Timestamp>,
    steady: Option<SteadyTime>,
}

pub(crate) struct Clocks {
    /// A reading that is older than this is not counted on from.
    valid_ns: u64,
    heard: BTreeMap<NodeId, (Monotonic, Readings)>,
    agreed: Option<AgreedTime>,
    steady: Option<SteadyTime>,
    /// A time that the cluster had reached before this process started.
    saved: Option<Timestamp>,
    /// How much the steady time may leap at its next advance.
    credit_ns: u64,
}

impl Clocks {
    pub fn new(valid_ns: u64, saved: Option<SteadyTime>) -> Self {
        let (heard, agreed) = Default::default();
        Self {
            valid_ns,
            heard,
            agreed,
            steady: saved,
            saved: saved.map(|saved| saved.time),
            credit_ns: RESTART_NS,
        }
    }

    pub fn handle_readings(&mut self, node: NodeId, readings: Readings, now: Now) {
        self.heard.insert(node, (now.monotonic, readings));
    }

    pub fn agreed(&self, now: Now) -> Option<AgreedTime> {
        self.agreed.filter(|agreed| agreed.is_valid(now))
    }

    pub fn steady(&self) -> Option<SteadyTime> {
        self.steady
    }

    /// For a heartbeat that follows an [`update`](Self::update).
    pub fn readings(&self, now: Now) -> Readings {
        let agreed = self.agreed(now).map(|agreed| agreed.time);
        Readings { wall: now.wall, agreed, steady: self.steady }
    }

    pub fn update(&mut self, own: NodeId, state: &ClusterState, now: Now) {
        self.heard.retain(|node, (at, _)| {
            state.members.contains_key(node) && at.0.abs_diff(now.monotonic.0) <= self.valid_ns
        });
        let last = self.agreed(now);
        let elapsed_ns = last.map_or(0, |last| now.monotonic.since(last.at));
        let expected = last.map(|last| last.time.plus(elapsed_ns));
        let Some((time, is_sure)) = self.agree(own, state, expected, now) else { return };
        let is_even = |expected: Timestamp| expected.0.abs_diff(time.0) <= LEAP_NS;
        let even = last.filter(|_| expected.is_some_and(is_even));
        let steady = self.advance_steady(time, elapsed_ns, state.time_resets.len(), now);
        if time.since(steady) > RESTART_NS {
            trace!(name: "RetentionHeldBack", "retention is held back after a leap of the clocks");
        }
        if time.0.abs_diff(now.wall.0) > RESTART_NS {
            trace!(name: "ClockOutvoted", "this node's clock is outvoted");
        }
        self.agreed = Some(AgreedTime {
            time,
            at: now.monotonic,
            valid_ns: self.valid_ns,
            is_sure,
            steady,
            even_ns: even.map_or(0, |last| last.even_ns.saturating_add(elapsed_ns)),
        });
    }

    /// A member that is not heard counts as having the time that is `expected`. Without that, one wrong
    /// clock would decide while another node is down. Also says whether a majority's clocks really show the time.
    fn agree(
        &self,
        own: NodeId,
        state: &ClusterState,
        expected: Option<Timestamp>,
        now: Now,
    ) -> Option<(Timestamp, bool)> {
        let since = |at: &Monotonic| now.monotonic.since(*at);
        let others =
            self.heard.values().filter_map(|(at, readings)| Some(readings.agreed?.plus(since(at))));
        let clock = |node: &NodeId| match self.heard.get(node) {
            _ if *node == own => Some(now.wall),
            heard => heard.map(|(at, readings)| readings.wall.plus(since(at))),
        };
        let (shown, majority) =
            (Vec::from_iter(state.members.keys().filter_map(clock)), state.members.len() / 2 + 1);
        let unheard = expected.or(others.min()).or(self.saved.filter(|_| shown.len() >= majority));
        let mut clocks =
            Vec::from_iter(state.members.keys().filter_map(|node| clock(node).or(unheard)));
        clocks.sort_unstable();
        let time = clocks.into_iter().nth_back(majority - 1)?;
        let near = shown.iter().filter(|clock| clock.0.abs_diff(time.0) <= RESTART_NS);
        Some((time, near.count() >= majority))
    }

    /// Nodes take the furthest that any has got, so one that was down or emptied holds nothing back.
    fn advance_steady(
        &mut self,
        agreed: Timestamp,
        elapsed_ns: u64,
        resets: usize,
        now: Now,
    ) -> Timestamp {
        // A node that has just started may have a state from before the last reset.
        let resets = self.steady.map_or(resets, |own| own.resets.max(resets));
        let current =
            |steady: Option<SteadyTime>| Some(steady.filter(|other| other.resets == resets)?.time);
        let (own, credit_ns) = (current(self.steady), std::mem::take(&mut self.credit_ns));
        let others = self.heard.values().filter_map(|(at, readings)| {
            Some(current(readings.steady)?.plus(now.monotonic.since(*at)))
        });
        let furthest = others.chain(own.map(|time| time.plus(2 * elapsed_ns + credit_ns))).max();
        let time = furthest.map_or(agreed, |time| time.min(agreed));
        // Clocks that go back for a moment must not leave it behind.
        self.steady = Some(SteadyTime { time: time.max(own.unwrap_or_default()), resets });
        time
    }
}
