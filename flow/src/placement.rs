//! The flows' part of the controller: granting their requests, and keeping every task on a node.
//!
//! A task needs no lease. Its successor's epoch fences it at the log, so it can be replaced at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_control_machines::{Placement, Round, Unfit, pick_share};
use tailrace_wire::{
    ClusterState, Epoch, NodeId, Opaque, Section, Sections, ServiceRequest, Verdict,
};
use tracing::debug;

use crate::schema::{Flow, FlowRequest, Flows, Shape, Task};
use crate::{FlowId, TaskId, WORK_KIND};

#[derive(Debug)]
pub struct FlowPlacement;

/// A flow's index in the state, and a task's number in that flow.
#[derive(Clone, Copy)]
struct TaskPlace {
    flow: usize,
    number: usize,
}

fn tasks(flows: &Flows) -> impl Iterator<Item = (TaskPlace, &Task)> {
    flows.all.iter().enumerate().flat_map(|(at, flow)| {
        let numbered = flow.tasks.iter().enumerate();
        numbered.map(move |(number, task)| (TaskPlace { flow: at, number }, task))
    })
}

/// `None` if the state no longer has it on that node, or it is only a standby.
fn locate(Unfit { work, node }: Unfit, state: &ClusterState) -> Option<TaskPlace> {
    let is_it =
        |task: &Task| work.kind == WORK_KIND && (task.id.0, task.node) == (work.id, Some(node));
    tasks(Flows::of(state)).find_map(|(place, task)| is_it(task).then_some(place))
}

/// Changes the flows of `next`, and then finds a node for each task that lacks one.
fn edit(round: &mut Round, next: &mut ClusterState, change: impl FnOnce(&mut Flows)) {
    let mut flows = Flows::of(next).clone();
    change(&mut flows);
    tend(&mut flows, round);
    next.sections.set(&flows);
}

fn give(
    place: Option<TaskPlace>,
    node: NodeId,
    round: &mut Round,
    next: &mut ClusterState,
) -> bool {
    place.inspect(|&place| edit(round, next, |flows| hand_over(flows, place, node))).is_some()
}

impl Placement for FlowPlacement {
    fn name(&self) -> &'static str {
        Flows::NAME
    }

    fn place(&self, round: &mut Round, next: &mut ClusterState) {
        edit(round, next, |_| {});
    }

    fn grant(
        &self,
        request: &Opaque,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String> {
        let request: &FlowRequest = request.parse().ok_or("flows have no such request")?;
        if request.judge(next).map_err(|objection| objection.1)? == Verdict::Open {
            edit(round, next, |flows| meet(request.clone(), flows));
        }
        Ok(())
    }

    fn share(&self, node: NodeId, round: &mut Round, next: &mut ClusterState) -> bool {
        let all =
            tasks(Flows::of(next)).filter_map(|(place, task)| Some((task.node?, Some(place))));
        give(pick_share(node, all).map(|(_, place)| place), node, round, next)
    }

    /// A task tries its own node again by itself.
    fn relieve(
        &self,
        unfit: Unfit,
        to: NodeId,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> bool {
        give(locate(unfit, next).filter(|_| unfit.node != to), to, round, next)
    }

    fn describe(&self, unfit: Unfit, state: &ClusterState) -> Option<String> {
        let TaskPlace { flow, number } = locate(unfit, state)?;
        Some(format!("task {number} of the flow {:?}", Flows::of(state).all[flow].name))
    }

    fn restore(
        &self,
        backup: &Sections,
        round: &mut Round,
        next: &mut ClusterState,
    ) -> Result<(), String> {
        let backup: &Flows = backup.check().ok_or("the backup's flows contradict themselves")?;
        edit(round, next, |flows| {
            flows.clone_from(backup);
            for task in flows.all.iter_mut().flat_map(|flow| &mut Arc::make_mut(flow).tasks) {
                (task.node, task.standby) = (None, None);
            }
        });
        Ok(())
    }

    fn has_restored(&self, backup: &Sections, state: &ClusterState) -> bool {
        Flows::of(state).last_number >= backup.get::<Flows>().last_number
    }
}

fn take_number(last: &mut u64) -> u64 {
    *last += 1;
    *last
}

/// Gives a flow the tasks of its latest revision.
fn make_tasks(flow: &mut Flow, stages: &[Shape], last_number: &mut u64) {
    (flow.first_revision, flow.generation) = (flow.revision, flow.version);
    flow.tasks.clear();
    for (stage, &Shape { tasks, has_standby }) in stages.iter().enumerate() {
        flow.tasks.extend((0..tasks).map(|_| {
            let number = take_number(last_number);
            Task {
                id: TaskId(number),
                stage,
                has_standby,
                epoch: Epoch(number),
                node: None,
                standby: None,
            }
        }));
    }
}

/// The request must be open.
fn meet(request: FlowRequest, flows: &mut Flows) {
    let Flows { last_number, all } = flows;
    let mut edit = |id, change: &mut dyn FnMut(&mut Flow)| {
        all.iter_mut().filter(|flow| flow.id == id).for_each(|flow| change(Arc::make_mut(flow)))
    };
    match request {
        FlowRequest::Create(name) => {
            all.push(Flow { id: FlowId(take_number(last_number)), name, ..Flow::default() }.into())
        }
        FlowRequest::CreateWithin(name, scope) => {
            let id = FlowId(take_number(last_number));
            all.push(Flow { id, name, scope: Some(scope), ..Flow::default() }.into())
        }
        FlowRequest::Start(id, stream, revision, stages) => edit(id, &mut |flow| {
            (flow.definitions, flow.revision, flow.version) = (Some(stream), revision, 1);
            make_tasks(flow, &stages, last_number);
        }),
        FlowRequest::Update { id, to, successors, .. } => edit(id, &mut |flow| {
            (flow.revision, flow.version, flow.successors) =
                (to, flow.version + 1, successors.clone());
        }),
        FlowRequest::Replace(id, _) => edit(id, &mut |flow| {
            let stages = flow.successors.take().unwrap_or_default();
            make_tasks(flow, &stages, last_number);
        }),
        // The client fences the tasks with this epoch.
        FlowRequest::Stop(id) => edit(id, &mut |flow| {
            let epoch = Epoch(take_number(last_number));
            flow.tasks
                .iter_mut()
                .for_each(|task| *task = Task { epoch, node: None, standby: None, ..*task });
            flow.is_stopped = true;
        }),
        FlowRequest::Resume(id) => {
            edit(id, &mut |flow| (flow.is_stopped, flow.run) = (false, flow.run.wrapping_add(1)))
        }
        FlowRequest::Drain(id, token) => edit(id, &mut |flow| {
            (flow.drains, flow.drain_token) = (flow.drains.saturating_add(1), token)
        }),
        FlowRequest::Drop(id) => all.retain(|flow| flow.id != id),
    }
}

/// Has another node run a task.
fn hand_over(flows: &mut Flows, TaskPlace { flow, number }: TaskPlace, node: NodeId) {
    let task = &mut Arc::make_mut(&mut flows.all[flow]).tasks[number];
    (task.node, task.epoch) = (Some(node), Epoch(take_number(&mut flows.last_number)));
    task.standby.take_if(|standby| *standby == node);
}

/// Takes the tasks off the nodes that are lost or drained, and finds a node for each that lacks one.
fn tend(flows: &mut Flows, round: &mut Round) {
    let mut notes = Vec::new();
    let is_shut = |node| round.is_cut_off(node) || round.is_relieved(node);
    let must_go = |node: &mut NodeId| round.is_lost(*node) || is_shut(*node);
    // A primary weighs twice as much as a standby.
    let mut loads = BTreeMap::<NodeId, usize>::new();
    let places = flows.tasks().flat_map(|task| [task.node, task.node, task.standby]).flatten();
    places.for_each(|node| *loads.entry(node).or_default() += 1);
    for flow in flows.all.iter_mut().filter(|flow| !flow.is_stopped) {
        for number in 0..flow.tasks.len() {
            let mut task = flow.tasks[number];
            // A stage's tasks are spread first, and then all.
            let mut choose = |besides: Option<NodeId>, weight| {
                let siblings = |node| {
                    flow.tasks
                        .iter()
                        .filter(|other| (other.stage, other.node) == (task.stage, Some(node)))
                        .count()
                };
                let able = round
                    .candidates()
                    .map(|(node, candidate)| (node, candidate.rank))
                    .filter(|&(node, _)| Some(node) != besides);
                let cost = |&(node, rank): &_| {
                    (rank, siblings(node) * (weight - 1), loads.get(&node).copied())
                };
                let (node, _) = able.filter(|(node, _)| !is_shut(*node)).min_by_key(cost)?;
                *loads.entry(node).or_default() += weight;
                Some(node)
            };
            task.standby.take_if(must_go);
            let failed = task.node.take_if(must_go);
            if task.node.is_none() {
                task.node = task.standby.take().or_else(|| choose(None, 2));
                task.epoch = Epoch(take_number(&mut flows.last_number));
            }
            if task.has_standby && task.standby.is_none() {
                task.standby = choose(task.node, 1);
            }
            if let Some(node) = failed.and(task.node) {
                debug!(name: "TaskReplaced", %node, number, "replacing a task");
                notes.push(format!(
                    "node {node} takes over task {number} of the flow {:?}",
                    flow.name
                ));
            }
            if task != flow.tasks[number] {
                Arc::make_mut(flow).tasks[number] = task;
            }
        }
    }
    round.notes.append(&mut notes);
}
