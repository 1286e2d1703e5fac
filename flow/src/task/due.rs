//! What a step gives after it has taken its item: the effect of a change that is now whole, the results
//! of windows that have closed, and at a drain those of the open ones.

use tailrace_flow_plan::{Logic, Plan, Stage};
use tailrace_wire::probe::{Bug, has_bug};

use super::runner::{Runner, chain};
use crate::batch::Signal;
use crate::chain::{Chain, Firing};
use crate::envelope::{Id, LIVE, Role};
use crate::store::Store;

pub(super) struct Due {
    closes_windows: bool,
    /// A join has given its pairs already, and only drops a window.
    fires: bool,
    firing: Option<Firing>,
    /// The last open window that the drain in hand has given.
    drained_until: i64,
}

impl Due {
    pub fn new(plan: &Plan, stage: &Stage) -> Self {
        let keeper = plan.keeper(stage).map(|at| &plan.operators[at]);
        Self {
            closes_windows: keeper.is_some_and(|keeper| keeper.closes_windows()),
            fires: keeper.is_some_and(|keeper| matches!(keeper.logic, Logic::Aggregate(_))),
            firing: None,
            drained_until: i64::MIN,
        }
    }

    /// The end of the next that the watermark is to close.
    #[inline]
    pub fn first_window(&self, store: &Store) -> Option<i64> {
        self.closes_windows.then(|| store.first_pane()).flatten()
    }
}

impl Runner {
    /// For the step after which its signal is this one. Returns whether there was anything.
    #[inline]
    pub(super) fn give_next_due(&mut self, signal: &mut Signal) -> bool {
        let Some(keeper) = self.keeper else { return false };
        if self.due.closes_windows {
            return self.fire(keeper, signal.watermark, signal.drains > self.output.signal.drains);
        }
        if signal.position >= LIVE && std::mem::take(&mut self.state.has_stale_rows) {
            chain!(self, signal.watermark).notify_table(Role::Withdrawal(Id::STALE));
        }
        let halts = || {
            signal.definition_version > self.output.signal.definition_version
                && self.next.as_ref().is_some_and(|next| next.restarts())
        };
        // The rows that a table began with are one change, however they came to be there.
        let is_whole = signal.position > self.output.signal.position && signal.position >= LIVE;
        let is_due = !self.state.touched.is_empty() && (is_whole || halts());
        if is_due {
            chain!(self, signal.watermark).finish_change(keeper);
        } else if !self.state.touched.is_empty() {
            // More of the change may be on its way, so a drain ends only after it.
            signal.drains = self.output.signal.drains;
        }
        is_due
    }

    #[inline]
    fn fire(&mut self, keeper: usize, watermark: i64, drains: bool) -> bool {
        if let Some(firing) = self.due.firing.as_mut().filter(|firing| !firing.is_done()) {
            chain!(self, watermark).fire(keeper, firing);
            return true;
        }
        let (due, state) = (&mut self.due, &mut self.state);
        match due.firing.take() {
            Some(Firing { end, is_final: true, .. }) => state.contributions.drop_pane(end),
            Some(Firing { end, .. }) => due.drained_until = end,
            None => {}
        }
        if let Some(end) = state.store.first_pane().filter(|&end| end <= watermark) {
            if due.fires {
                due.firing = Some(Firing::new(&mut state.store, end, true));
            } else {
                state.store.drop_pane(end);
                state.contributions.drop_pane(end);
            }
            return true;
        }
        if !(drains && due.fires) {
            return false;
        }
        let Some(end) = state.store.pane_after(due.drained_until) else {
            due.drained_until = i64::MIN;
            return false;
        };
        due.firing = Some(Firing::new(&mut state.store, end, has_bug(Bug::DrainForgetsWindow)));
        true
    }
}
