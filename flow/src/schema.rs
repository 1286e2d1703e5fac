//! The flows' section of the cluster's state: where each one's definition is, and who runs its tasks.

use std::convert::Infallible;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_flow_plan::limits::{FLOW_TASKS_MAX, FLOWS_MAX, TASKS_MAX};
use tailrace_wire::scope::Scope;
use tailrace_wire::{
    ClusterState, Epoch, NodeId, Objection, Refusal, Section, ServiceRequest, StreamId, limits,
};

use crate::{FlowId, Revision, TaskId, refusal};

type Verdict = tailrace_wire::Verdict<Infallible>;

const PREFIX: &str = "_flow-";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flows {
    /// The last number that was given out as a [`FlowId`], a [`TaskId`] or an [`Epoch`].
    pub last_number: u64,
    /// By id.
    pub all: Vec<Arc<Flow>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub id: FlowId,
    pub name: String,
    /// That of the token that made it. Its tasks touch nothing outside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// `None` while its client makes its streams.
    pub definitions: Option<StreamId>,
    /// Its latest revision, and that one's number as users count.
    #[serde(rename = "edition")]
    pub revision: Revision,
    pub version: u32,
    /// The same two, of the revision that its tasks were made for.
    #[serde(rename = "birth")]
    pub first_revision: Revision,
    pub generation: u32,
    /// While a restart waits for its tasks to halt.
    pub successors: Option<Vec<Shape>>,
    pub is_stopped: bool,
    /// How often it has been resumed.
    pub run: u32,
    /// How many have been asked for, and the token of the last.
    pub drains: u32,
    pub drain_token: u64,
    /// In the order of its plan.
    pub tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub stage: usize,
    pub has_standby: bool,
    /// It claims the task's progress stream, and so fences every earlier primary.
    pub epoch: Epoch,
    /// `None` while the flow is stopped.
    pub node: Option<NodeId>,
    pub standby: Option<NodeId>,
}

/// Of one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub tasks: usize,
    pub has_standby: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FlowRequest {
    /// There is to be a flow of this name, so that its streams can be named for its id.
    Create(String),
    Start(FlowId, StreamId, Revision, Vec<Shape>),
    /// It is refused if the log has had another count of gaps since its client checked the last update.
    Update {
        id: FlowId,
        from: Revision,
        to: Revision,
        gaps: usize,
        successors: Option<Vec<Shape>>,
    },
    /// The successors have their state.
    Replace(FlowId, Revision),
    Stop(FlowId),
    Resume(FlowId),
    /// With a random token, so that no drain which began earlier passes for this one.
    Drain(FlowId, u64),
    Drop(FlowId),
    /// The leader makes this of a scoped token's `Create`.
    CreateWithin(String, Scope),
}

impl Flows {
    pub fn of(state: &ClusterState) -> &Self {
        state.sections.get()
    }

    pub fn get(&self, id: FlowId) -> Result<&Arc<Flow>, Refusal> {
        self.all.iter().find(|flow| flow.id == id).ok_or(refusal::NO_SUCH_FLOW)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Flow>> {
        self.all.iter().find(|flow| flow.name == name)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.all.iter().flat_map(|flow| &flow.tasks)
    }

    pub fn has_task(&self, id: TaskId) -> bool {
        self.all.iter().any(|flow| flow.tasks.binary_search_by_key(&id, |task| task.id).is_ok())
    }

    /// Whether a stream or a cursor of this name is, or was, some flow's.
    pub fn owns(name: &str) -> bool {
        name.starts_with(PREFIX)
    }

    /// Whether the stream or the cursor is one that a flow of this state has.
    pub fn needs(&self, name: &str) -> bool {
        Self::owner(name).is_some_and(|id| self.get(id).is_ok()) && !self.has_outlived(name)
    }

    /// The flow that a stream or a cursor is named for.
    pub fn owner(name: &str) -> Option<FlowId> {
        name.strip_prefix(PREFIX)?.split('-').next()?.parse().ok().map(FlowId)
    }

    /// Whether the stream or the cursor was a flow's, and no later state can need it.
    pub fn has_outlived(&self, name: &str) -> bool {
        let mut numbers =
            name.strip_prefix(PREFIX).unwrap_or_default().split('-').map(str::parse::<u64>);
        let Some(Ok(id)) = numbers.next() else { return false };
        let is_replaced = |flow: &Arc<Flow>| matches!(numbers.next(), Some(Ok(number)) if number < u64::from(flow.generation));
        self.get(FlowId(id)).map_or(id <= self.last_number, is_replaced)
    }

    /// Whether there is room for these tasks, in place of those of one flow.
    fn has_room(&self, id: FlowId, stages: &[Shape]) -> Result<Verdict, Objection> {
        let count = |stages: &[Shape]| {
            stages.iter().fold(0, |sum: usize, stage| sum.saturating_add(stage.tasks))
        };
        let others = self.all.iter().filter(|flow| flow.id != id);
        let taken: usize = others
            .map(|flow| flow.tasks.len().max(flow.successors.as_deref().map_or(0, count)))
            .sum();
        let fits = count(stages) <= FLOW_TASKS_MAX && taken + count(stages) <= TASKS_MAX;
        fits.then_some(Verdict::Open).ok_or(refusal::TOO_MANY_TASKS.into())
    }
}

impl Section for Flows {
    const NAME: &'static str = "flows";
    const EMPTY: &'static Self = &Self { last_number: 0, all: Vec::new() };

    fn is_sound(&self) -> bool {
        let is_sound = |flow: &Arc<Flow>| {
            flow.version < u32::MAX
                && flow.successors.iter().flatten().all(|shape| shape.tasks <= FLOW_TASKS_MAX)
        };
        self.all.iter().all(is_sound) && self.last_number < u64::MAX / 2
    }
}

impl Flow {
    /// The name of one of its own streams.
    pub fn stream(&self, part: &str) -> String {
        format!("{PREFIX}{}-{part}", self.id)
    }

    /// What a source's task holds its input by. Users see it, so it tells which flow that is.
    pub fn cursor(&self, generation: u32, task: usize) -> String {
        self.stream(&format!(
            "{generation}-{task}-{}",
            &self.name[..self.name.floor_char_boundary(200)]
        ))
    }
}

impl Task {
    pub fn is_on(&self, node: NodeId) -> bool {
        self.node == Some(node) || self.standby == Some(node)
    }

    /// Which of its node's workers runs it. A standby so takes over on its own thread.
    pub fn worker(&self, workers: usize) -> usize {
        (xxhash_rust::xxh3::xxh3_64(&self.id.0.to_le_bytes()) % workers as u64) as usize
    }
}

impl ServiceRequest for FlowRequest {
    type Section = Flows;
    type Wait = Infallible;

    fn judge(&self, state: &ClusterState) -> Result<Verdict, Objection> {
        if state.restoring.is_some() {
            return Err(Refusal::Restoring.into());
        }
        let flows = Flows::of(state);
        let unless = |is_met| Ok(if is_met { Verdict::Met } else { Verdict::Open });
        let object = |refusal, text: &str| Err(Objection(refusal, text.into()));
        let started = |id| match flows.get(id)? {
            flow if flow.definitions.is_some() => Ok(flow),
            _ => Err(Objection(Refusal::BadDefinition, "the flow has not been started".into())),
        };
        match *self {
            Self::Create(ref name) | Self::CreateWithin(ref name, _) => match flows.named(name) {
                Some(_) => Ok(Verdict::Met),
                None if flows.all.len() >= FLOWS_MAX => Err(refusal::TOO_MANY_TASKS.into()),
                None => Ok(limits::stream_name(name.as_bytes()).map(|_| Verdict::Open)?),
            },
            Self::Start(id, _, revision, ref stages) => match flows.get(id)? {
                flow if flow.definitions.is_none() => flows.has_room(id, stages),
                flow if flow.revision == revision => Ok(Verdict::Met),
                _ => object(Refusal::NameTaken, "another flow of this name has just started"),
            },
            Self::Update { id, from, to, gaps, ref successors } => match started(id)? {
                flow if flow.revision == to => Ok(Verdict::Met),
                flow if flow.revision != from || flow.successors.is_some() || to < from => {
                    object(Refusal::Revised, "another update has just begun. Wait for it")
                }
                _ if gaps != state.gaps.len() => {
                    object(Refusal::Revised, "the log has just had a gap. Try again")
                }
                _ => flows.has_room(id, successors.as_deref().unwrap_or_default()),
            },
            Self::Replace(id, revision) => {
                let flow = started(id)?;
                unless(flow.revision != revision || flow.successors.is_none())
            }
            Self::Stop(id) => unless(started(id)?.is_stopped),
            Self::Resume(id) => unless(!started(id)?.is_stopped),
            Self::Drain(id, _) if started(id)?.is_stopped => {
                object(Refusal::BadDefinition, "the flow is stopped. Resume it first")
            }
            Self::Drain(id, token) => unless(started(id)?.drain_token == token),
            Self::Drop(id) => unless(flows.get(id).is_err()),
        }
    }
}
