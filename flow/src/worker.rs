//! The tasks of one thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_wire::memory::{Charge, MemoryBudget, Work};
use tailrace_wire::{Boot, ClusterState, NodeId, StateVersion};
use tracing::debug;

use crate::definition::Programs;
use crate::schema::Flows;
use crate::task::{Orders, Task};
use crate::{Context, TaskId, Tuning, WORK_KIND};

/// Its owner calls [`exchange`](Self::exchange) whenever the session may have news, and
/// [`compute`](Self::compute) if that says so. The latter needs no session, and so no lock on it.
pub struct Worker {
    node: NodeId,
    boot: Boot,
    /// Its number, and how many its node has.
    share: (usize, usize),
    tuning: Tuning,
    memory: Arc<MemoryBudget>,
    tasks: BTreeMap<TaskId, Task>,
    programs: Programs,
    /// The state that it goes by, and the gaps in that.
    known: (StateVersion, usize),
    notes: Vec<String>,
}

impl Worker {
    pub fn new(
        node: NodeId,
        boot: Boot,
        share: (usize, usize),
        tuning: Tuning,
        memory: Arc<MemoryBudget>,
    ) -> Self {
        let (tasks, programs, known, notes) = Default::default();
        Self { node, boot, share, tuning, memory, tasks, programs, known, notes }
    }

    fn orders(&self, state: &ClusterState) -> BTreeMap<TaskId, Orders> {
        // An epoch belongs to one process. One that has restarted waits for new ones.
        let is_known = state.knows(self.node, self.boot);
        let mut all = BTreeMap::new();
        for flow in Flows::of(state).all.iter().filter(|_| is_known) {
            for (number, task) in flow.tasks.iter().enumerate() {
                if task.is_on(self.node) && task.worker(self.share.1) == self.share.0 {
                    let epoch = (task.node == Some(self.node)).then_some(task.epoch);
                    all.insert(task.id, Orders { id: task.id, flow: flow.clone(), number, epoch });
                }
            }
        }
        all
    }

    fn handle_state(&mut self, state: &ClusterState, context: &mut Context) {
        let (_, gaps) = std::mem::replace(&mut self.known, (state.version, state.gaps.len()));
        let mut orders = self.orders(state);
        self.tasks.retain(|id, task| {
            // After a gap, what is in memory may follow from input that is no longer there.
            let goes_on = |new: &Orders| {
                gaps == state.gaps.len()
                    && task.orders.epoch.is_none_or(|own| new.epoch == Some(own))
            };
            let is_kept = orders.get(id).is_some_and(goes_on);
            match is_kept {
                true => task.orders = orders.remove(id).expect("it was found"),
                false => {
debug!(task = %id, is_assigned = orders.contains_key(id), has_gap = gaps != state.gaps.len(), "closing a task");
task.close(context);
}
            }
            is_kept
        });
        for (id, orders) in orders {
            debug!(task = %id, flow = orders.flow.name, number = orders.number, epoch = ?orders.epoch, "starting a task");
            let charge = Charge::new(&self.memory, Work { kind: WORK_KIND, id: id.0 });
            let old = self.tasks.insert(id, Task::new(orders, self.tuning, charge));
            assert!(old.is_none(), "a task is closed before it starts again");
        }
    }

    /// Returns whether there is anything to compute.
    pub fn exchange(&mut self, context: &mut Context) -> bool {
        if context.session.cluster().version != self.known.0 {
            self.handle_state(&context.session.cluster().clone(), context);
        }
        let tasks = self.tasks.values_mut();
        tasks.fold(false, |any, task| task.exchange(&self.programs, &mut self.notes, context) | any)
    }

    /// Gives each task a slice.
    pub fn compute(&mut self) {
        self.tasks.values_mut().for_each(Task::compute);
    }

    /// For the node's log.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
