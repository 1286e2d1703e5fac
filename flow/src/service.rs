//! What the log knows of flows.

use tailrace_wire::{ClusterState, LogService, NodeId};

use crate::TaskId;
use crate::schema::Flows;

#[derive(Debug)]
pub struct FlowService;

impl LogService for FlowService {
    fn is_sound(&self, state: &ClusterState) -> bool {
        state.sections.check().is_some_and(|flows: &Flows| {
            let mut nodes = flows.tasks().flat_map(|task| [task.node, task.standby]).flatten();
            nodes.all(|node| state.members.contains_key(&node))
        })
    }

    fn is_unused(&self, state: &ClusterState) -> bool {
        Flows::of(state).last_number == 0
    }

    fn role_of(&self, state: &ClusterState, node: NodeId) -> Option<&'static str> {
        Flows::of(state).tasks().any(|task| task.is_on(node)).then_some("a flow's task")
    }

    fn has_outlived(&self, state: &ClusterState, name: &str) -> bool {
        Flows::of(state).has_outlived(name)
    }

    fn owns_cursor(&self, name: &str) -> bool {
        Flows::owns(name)
    }

    fn needs_cursor(&self, state: &ClusterState, name: &str) -> bool {
        Flows::of(state).needs(name)
    }

    /// A table sink writes in its task's name.
    fn has_client(&self, state: &ClusterState, id: u64) -> bool {
        Flows::of(state).has_task(TaskId(id))
    }
}
