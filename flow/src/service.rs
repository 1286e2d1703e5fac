//! What the log knows of flows.

use tailrace_wire::scope::{Belonging, Scope};
use tailrace_wire::{
    AdminRequest, ClusterState, LogService, NodeId, Opaque, Refusal, Section, Sections,
    ServiceRequest,
};

use crate::schema::{FlowRequest, Flows};
use crate::{TaskId, refusal};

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

    fn belonging<'a>(&self, state: &'a ClusterState, name: &'a str) -> Option<Belonging<'a>> {
        let (flows, id) = (Flows::of(state), Flows::owner(name)?);
        let named = flows.get(id).ok().map(|flow| Belonging::Job(&flow.name, flow.scope.as_ref()));
        named.or((id.0 > flows.last_number).then_some(Belonging::Unknown))
    }

    fn show(&self, state: &ClusterState, scope: &Scope, sections: &mut Sections) {
        let mut flows = Flows::of(state).clone();
        flows.all.retain(|flow| scope.covers(&flow.name));
        sections.set(&flows);
    }

    fn confine(
        &self,
        state: &ClusterState,
        (name, request): (&str, &Opaque),
        scope: &Scope,
    ) -> Option<Result<AdminRequest, Refusal>> {
        use FlowRequest::*;
        let request: &FlowRequest = (name == Flows::NAME).then(|| request.parse())??;
        let own = |id| Flows::of(state).get(id).ok().filter(|flow| scope.covers(&flow.name));
        let confined = match *request {
            Create(ref name) if scope.covers(name) => Ok(CreateWithin(name.clone(), scope.clone())),
            Create(_) | CreateWithin(..) | Replace(..) => Err(Refusal::OutOfScope),
            Start(id, ..) | Update { id, .. } if let Some(flow) = own(id) => {
                let may_define = scope.includes(flow.scope.as_ref());
                may_define.then(|| request.clone()).ok_or(Refusal::OutOfScope)
            }
            Stop(id) | Resume(id) | Drain(id, _) | Drop(id) if own(id).is_some() => {
                Ok(request.clone())
            }
            _ => Err(refusal::NO_SUCH_FLOW),
        };
        // Its client has seen too little to judge the cluster's limits.
        Some(
            confined.and_then(|own| {
                own.judge(state).map(|_| own.wrap()).map_err(|objection| objection.0)
            }),
        )
    }

    /// A table sink writes in its task's name.
    fn has_client(&self, state: &ClusterState, id: u64) -> bool {
        Flows::of(state).has_task(TaskId(id))
    }
}
