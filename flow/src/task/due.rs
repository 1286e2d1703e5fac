//! The windows that a step makes due: those that have closed, and at a drain the open ones.

use tailrace_flow_plan::{Logic, Plan, Stage};

use crate::chain::{Chain, Firing};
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

    #[inline]
    pub fn closes_windows(&self) -> bool {
        self.closes_windows
    }

    /// Goes on with the windows that the chain's watermark has closed, and with the open ones too if
    /// the step `drains`. Returns whether there was anything to do.
    #[inline]
    pub fn fire(&mut self, chain: &mut Chain, keeper: usize, drains: bool) -> bool {
        if let Some(firing) = self.firing.as_mut().filter(|firing| !firing.is_done()) {
            chain.fire(keeper, firing);
            return true;
        }
        let (state, watermark) = (&mut *chain.state, chain.watermark);
        match self.firing.take() {
            Some(Firing { end, is_final: true, .. }) => state.contributions.drop_pane(end),
            Some(Firing { end, .. }) => self.drained_until = end,
            None => {}
        }
        if let Some(end) = state.store.first_pane().filter(|&end| end <= watermark) {
            if self.fires {
                self.firing = Some(Firing::new(&mut state.store, end, true));
            } else {
                state.store.drop_pane(end);
                state.contributions.drop_pane(end);
            }
            return true;
        }
        if !(drains && self.fires) {
            return false;
        }
        let Some(end) = state.store.pane_after(self.drained_until) else {
            self.drained_until = i64::MIN;
            return false;
        };
        self.firing = Some(Firing::new(&mut state.store, end, false));
        true
    }
}
