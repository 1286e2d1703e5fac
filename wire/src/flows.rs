//! Flows, as far as the cluster's state knows them: where each one's definition is, and who runs its
//! tasks. What the tasks do is no business of the control plane's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::limits::{self, FLOW_TASKS_MAX, FLOWS_MAX, TASKS_MAX};
use crate::tables::{Objection, Verdict};
use crate::{Epoch, FlowId, NodeId, Offset, Refusal, StreamId, TaskId};

const PREFIX: &str = "_flow-";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flows {
    /// The last number that was given out as a [`FlowId`], a [`TaskId`] or an [`Epoch`].
    pub last_number: u64,
    /// By id.
    pub all: Vec<Arc<Flow>>,
}

/// The records of a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filed {
    pub stream: StreamId,
    pub from: Offset,
    pub until: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub id: FlowId,
    pub name: String,
    /// `None` while its client makes its streams.
    pub filed: Option<Filed>,
    pub is_stopped: bool,
    /// How often it has been resumed.
    pub run: u64,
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
pub enum FlowWish {
    /// There is to be a flow of this name, so that its streams can be named for its id.
    Create(String),
    Start(FlowId, Filed, Vec<Shape>),
    Stop(FlowId),
    Resume(FlowId),
    /// With a random token, so that no drain which began earlier passes for this one.
    Drain(FlowId, u64),
    Drop(FlowId),
}

impl Flows {
    pub fn get(&self, id: FlowId) -> Result<&Arc<Flow>, Refusal> {
        self.all.iter().find(|flow| flow.id == id).ok_or(Refusal::NoSuchFlow)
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

    /// Whether the stream or the cursor was a flow's, and no later state can need it.
    pub fn has_outlived(&self, name: &str) -> bool {
        let id = name.strip_prefix(PREFIX).and_then(|rest| rest.split('-').next()?.parse().ok());
        id.is_some_and(|id| id <= self.last_number && self.get(FlowId(id)).is_err())
    }

    pub(crate) fn is_sound(&self, is_member: impl Fn(NodeId) -> bool) -> bool {
        let mut nodes = self.tasks().flat_map(|task| [task.node, task.standby]).flatten();
        let counts = self.all.iter().map(|flow| flow.run);
        nodes.all(is_member) && counts.fold(self.last_number, u64::max) < u64::MAX / 2
    }
}

impl Flow {
    /// The name of one of its own streams.
    pub fn stream(&self, part: &str) -> String {
        format!("{PREFIX}{}-{part}", self.id)
    }

    /// What a source's task holds its input by. Users see it, so it tells which flow that is.
    pub fn cursor(&self, task: usize) -> String {
        self.stream(&format!("{task}-{}", &self.name[..self.name.floor_char_boundary(200)]))
    }
}

impl Task {
    pub fn is_on(&self, node: NodeId) -> bool {
        self.node == Some(node) || self.standby == Some(node)
    }

    /// Which of its node's workers runs it. A standby so takes over on its own thread.
    pub fn worker(&self, workers: usize) -> usize {
        (crate::tables::hash(&self.id.0.to_le_bytes()) % workers as u64) as usize
    }
}

impl FlowWish {
    pub fn judge(&self, flows: &Flows) -> Result<Verdict, Objection> {
        let unless = |is_met| Ok(if is_met { Verdict::Met } else { Verdict::Open });
        let object = |refusal, text: &str| Err(Objection(refusal, text.into()));
        let started = |id| match flows.get(id)? {
            flow if flow.filed.is_some() => Ok(flow),
            _ => Err(Objection(Refusal::BadDefinition, "the flow has not been started".into())),
        };
        match *self {
            Self::Create(ref name) if flows.named(name).is_some() => Ok(Verdict::Met),
            Self::Create(_) if flows.all.len() >= FLOWS_MAX => Err(Refusal::TooManyTasks.into()),
            Self::Create(ref name) => {
                Ok(limits::stream_name(name.as_bytes()).map(|_| Verdict::Open)?)
            }
            Self::Start(id, filed, ref stages) => {
                let tasks =
                    stages.iter().fold(0, |sum: usize, stage| sum.saturating_add(stage.tasks));
                match flows.get(id)?.filed {
                    Some(old) if old == filed => Ok(Verdict::Met),
                    Some(_) => {
                        object(Refusal::NameTaken, "another flow of this name has just started")
                    }
                    None if tasks > FLOW_TASKS_MAX || flows.tasks().count() + tasks > TASKS_MAX => {
                        Err(Refusal::TooManyTasks.into())
                    }
                    None => Ok(Verdict::Open),
                }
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
