//! Changing a flow.

use serde::Serialize;
use serde_json::{Map, Value, json};
use tailrace_flow::admin::{self, Proposal};
use tailrace_flow_plan::{Method, Rewind};

use super::now;
use crate::{Client, Error};

/// A change that has been worked out, and not yet made.
#[must_use = "nothing changes until it is applied"]
pub struct Update {
    client: Client,
    proposal: Proposal,
}

/// What an [`Update`] does. As JSON it is what `tailrace flow update --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UpdateSummary {
    /// The flow's name.
    pub flow: String,
    /// The version that it makes.
    pub version: u32,
    /// How the tasks switch.
    pub method: Method,
    /// The operators whose logic changes.
    pub changed: Vec<String>,
    /// The groups of operators that switch together.
    pub components: Vec<UpdateComponent>,
    /// What becomes of each operator's state. That of one which is gone is `dropped`.
    pub states: Map<String, Value>,
    /// Which sources begin again.
    pub rewind: Rewind,
    /// Whether a table sink has rows that the old logic has made of another table's.
    #[serde(skip)]
    pub keeps_old_rows: bool,
}

/// Operators that switch together.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UpdateComponent {
    /// All of them.
    pub operators: Vec<String>,
    /// Those that switch first, and send a marker to the rest.
    pub heads: Vec<String>,
}

/// What [`Update::apply`] has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Applied {
    /// Whether the flow is stopped, and so switches only once it is resumed.
    pub is_stopped: bool,
    /// The source streams that were not there, and have been made.
    pub made_streams: Vec<String>,
}

impl Update {
    pub(super) fn new(client: &Client, proposal: Proposal) -> Self {
        Self { client: client.clone(), proposal }
    }

    /// What it would do.
    pub fn summary(&self) -> UpdateSummary {
        UpdateSummary::of(&self.proposal)
    }

    /// Makes the change, and waits until every task has switched.
    pub fn apply(self) -> Result<Applied, Error> {
        let Self { client, proposal } = self;
        let (is_stopped, patience_ns) = (proposal.flow.is_stopped, client.patience_ns());
        client.perform(async move |log| {
            let made_streams = match proposal.update.method {
                Method::Restart => admin::missing_sources(log, &proposal.plan).await?,
                Method::Fries | Method::Epoch => Vec::new(),
            };
            let program = proposal.submit(log, now()).await?;
            if !is_stopped {
                admin::await_update(log, &program, patience_ns).await?;
            }
            Ok(Applied { is_stopped, made_streams })
        })
    }
}

impl UpdateSummary {
    fn of(Proposal { flow, old, plan, update, .. }: &Proposal) -> Self {
        let names =
            |all: &[usize]| Vec::from_iter(all.iter().map(|&at| plan.operators[at].name.clone()));
        let states = update
            .states
            .iter()
            .map(|&(at, carry)| (plan.operators[at].name.clone(), json!(carry)));
        let gone = plan.dropped_state(&old.plan);
        let components = update.components.iter().map(|component| UpdateComponent {
            operators: names(&component.members),
            heads: names(&component.heads),
        });
        Self {
            flow: flow.name.clone(),
            version: flow.version + 1,
            method: update.method,
            changed: names(&update.changed),
            components: components.collect(),
            states: states
                .chain(gone.map(|operator| (operator.name.clone(), json!("dropped"))))
                .collect(),
            rewind: update.rewind,
            keeps_old_rows: update.states.iter().any(|&(at, _)| plan.operators[at].is_table_sink()),
        }
    }
}
