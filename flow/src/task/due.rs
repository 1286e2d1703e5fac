//! What a step makes due: the windows that have closed and the timers that the watermark has reached, and at a drain what is still open.

use std::collections::BTreeSet;

use tailrace_flow_plan::{Logic, Operator, Plan, Stage};

use crate::chain::{Chain, Firing, Review};
use crate::store::Store;

pub(super) struct Due {
    closes_windows: bool,
    has_timers: bool,
    gives_early: bool,
    firing: Option<Firing>,
    /// The last open window or timer that the drain in hand has been through, and the keys that it has given whole.
    drained_until: (i64, Vec<u8>),
    drained_keys: BTreeSet<Vec<u8>>,
}

impl Due {
    pub fn new(plan: &Plan, stage: &Stage) -> Self {
        let keeper = plan.keeper(stage).map(|at| &plan.operators[at]);
        Self {
            closes_windows: keeper.is_some_and(Operator::closes_windows),
            has_timers: keeper.is_some_and(Operator::has_timers),
            gives_early: keeper.is_some_and(Operator::gives_early),
            firing: None,
            drained_until: (i64::MIN, Vec::new()),
            drained_keys: BTreeSet::new(),
        }
    }

    /// The next watermark at which it has anything to do.
    #[inline]
    pub fn first_window(&self, store: &Store) -> Option<i64> {
        if self.has_timers {
            store.first_timer()
        } else {
            self.closes_windows.then(|| store.first_pane()).flatten()
        }
    }

    /// The watermark that leaves all its state behind.
    pub fn last_window(&self, store: &Store) -> Option<i64> {
        if self.has_timers { store.last_timer() } else { store.last_pane() }
    }

    #[inline]
    pub fn closes_windows(&self) -> bool {
        self.closes_windows
    }

    /// Goes on with what the chain's watermark has made due, and with what is open too if the step `drains`. Returns whether there
    /// was anything to do.
    #[inline]
    pub fn fire(&mut self, chain: &mut Chain, keeper: usize, drains: bool) -> bool {
        match self.has_timers {
            true => self.fire_timer(chain, keeper, drains && self.gives_early),
            false => {
                self.closes_windows && self.fire_window(chain, keeper, drains && self.gives_early)
            }
        }
    }

    #[inline]
    fn fire_window(&mut self, chain: &mut Chain, keeper: usize, drains: bool) -> bool {
        if let Some(firing) = self.firing.as_mut().filter(|firing| !firing.is_done()) {
            chain.fire(keeper, firing);
            return true;
        }
        let (state, watermark) = (&mut *chain.state, chain.watermark);
        match self.firing.take() {
            Some(Firing { end, is_final: true, .. }) => {
                state.store.drop_pane(end);
                state.contributions.drop_pane(end);
            }
            Some(Firing { end, .. }) => self.drained_until.0 = end,
            None => {}
        }
        let closed = state.store.first_pane().filter(|&end| end <= watermark);
        let Some(end) = closed
            .or_else(|| drains.then(|| state.store.pane_after(self.drained_until.0)).flatten())
        else {
            self.drained_until.0 = i64::MIN;
            return false;
        };
        self.firing = Some(Firing::new(
            &mut state.store,
            &chain.plan.operators[keeper],
            end,
            closed.is_some(),
        ));
        true
    }

    #[inline]
    fn fire_timer(&mut self, chain: &mut Chain, keeper: usize, drains: bool) -> bool {
        let store = &mut chain.state.store;
        if store.first_timer().is_some_and(|due| due <= chain.watermark) {
            store
                .pop_timer()
                .inspect(|(due, key)| chain.review(keeper, (*due, key), Review::Timer(*due)));
            return true;
        }
        if !drains {
            return false;
        }
        let Some((due, key)) = store.timer_after(&self.drained_until) else {
            (self.drained_until, self.drained_keys) = ((i64::MIN, Vec::new()), BTreeSet::new());
            return false;
        };
        // A join's timer is for the records of one time.
        if matches!(chain.plan.operators[keeper].logic, Logic::Join(_))
            || self.drained_keys.insert(key.clone())
        {
            chain.review(keeper, (due, &key), Review::Whole);
        }
        self.drained_until = (due, key);
        true
    }
}
