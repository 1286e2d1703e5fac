//! How a flow is doing.

use serde::Serialize;
use tailrace_flow::admin::{self, Look};
use tailrace_flow::schema::{Flow, Flows};
use tailrace_flow::{Log, Trouble};
use tailrace_flow_logic::Value;

/// A flow, in brief. As JSON it is a line of `tailrace flow list --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FlowInfo {
    /// As its file gives it.
    pub name: String,
    /// `running`, `updating`, `blocked`, `stopped` or `incomplete`.
    pub state: &'static str,
    /// From 1, and one more for each update.
    pub version: u32,
    /// How many it has.
    pub tasks: usize,
}

/// A flow and its tasks. As JSON it is what `tailrace flow status --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FlowStatus {
    /// As its file gives it.
    pub name: String,
    /// `running`, `updating`, `blocked` or `stopped`.
    pub state: &'static str,
    /// From 1, and one more for each update.
    pub version: u32,
    /// `precise` or `rollback`.
    pub recovery: &'static str,
    /// A stage's tasks stand together.
    pub tasks: Vec<TaskStatus>,
}

/// One task of a flow.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its number, from 0.
    pub task: usize,
    /// The names of those that it runs.
    pub operators: Vec<String>,
    /// Its standby mode.
    pub mode: &'static str,
    /// Where it runs.
    pub node: Option<u32>,
    /// Where its standby runs.
    pub standby: Option<u32>,
    /// The records that wait for it.
    pub backlog: u64,
    /// The records that it has taken.
    pub records_in: u64,
    /// The records that it has given.
    pub records_out: u64,
    /// The records that it has sent to the errors' stream.
    pub errors: u64,
    /// In its state.
    pub keys: u64,
    /// Its state's memory.
    pub state_bytes: u64,
    /// What it has written as checkpoints.
    pub checkpoint_bytes: u64,
    /// Why it cannot go on.
    pub trouble: Option<String>,
    /// In RFC 3339.
    pub watermark: Option<String>,
    /// Whether its sources are idle.
    pub idle: bool,
    /// A source's records whose time is too far ahead to move its watermark.
    pub ahead: u64,
    /// The source that its windows wait for.
    pub held_back_by: Option<String>,
}

/// With the word for how it is doing.
async fn examine(log: &Log, name: &str) -> Result<(Look, &'static str), Trouble> {
    let look = admin::look(log, name).await?;
    let is_blocked = look.reports.iter().any(|report| report.trouble.is_some())
        || look.flow.tasks.iter().any(|task| task.node.is_none());
    let state = match look.flow.revision == look.flow.first_revision {
        _ if look.flow.is_stopped => "stopped",
        _ if is_blocked => "blocked",
        true if look.awaits(&look.layout) => "updating",
        false if look.awaits(&admin::program(log, &look.flow).await?) => "updating",
        _ => "running",
    };
    Ok((look, state))
}

/// `None` if it has been deleted meanwhile.
async fn state(log: &Log, flow: &Flow) -> Result<Option<&'static str>, Trouble> {
    if flow.definitions.is_none() {
        return Ok(Some("incomplete"));
    }
    match examine(log, &flow.name).await {
        Ok((_, state)) => Ok(Some(state)),
        // Its status tells why.
        Err(_) => Ok(Flows::of(&*log.state().await?).get(flow.id).is_ok().then_some("blocked")),
    }
}

fn time_text(ms: i64) -> String {
    Value::rfc3339(ms).unwrap_or_else(|_| ms.to_string())
}

pub(super) async fn list(log: &Log) -> Result<Vec<FlowInfo>, Trouble> {
    let mut all = Vec::new();
    for flow in &Flows::of(&*log.state().await?).all {
        let (name, version, tasks) = (flow.name.clone(), flow.version, flow.tasks.len());
        all.extend(state(log, flow).await?.map(|state| FlowInfo { name, state, version, tasks }));
    }
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}

pub(super) async fn status(log: &Log, name: &str) -> Result<FlowStatus, Trouble> {
    let (look, state) = examine(log, name).await?;
    let (Look { flow, reports, .. }, plan) = (&look, &look.layout.plan);
    let tasks = flow.tasks.iter().zip(reports).enumerate().map(|(task, (placed, report))| {
        let stage = plan.stage_of(task);
        TaskStatus {
            task,
            operators: stage.operators.iter().map(|&at| plan.operators[at].name.clone()).collect(),
            mode: plan.head(stage).standby.name(),
            node: placed.node.map(|node| node.0),
            standby: placed.standby.map(|node| node.0),
            backlog: report.backlog,
            records_in: report.counts.records_in,
            records_out: report.counts.records_out,
            errors: report.counts.errors,
            keys: report.keys,
            state_bytes: report.state_bytes,
            checkpoint_bytes: report.counts.checkpoint_bytes,
            trouble: report.trouble.clone(),
            watermark: report.watermark.map(time_text),
            idle: report.is_idle,
            ahead: report.counts.ahead,
            held_back_by: look.holding_back(task).map(String::from),
        }
    });
    let recovery = if plan.is_precise { "precise" } else { "rollback" };
    Ok(FlowStatus {
        name: name.into(),
        state,
        version: flow.version,
        recovery,
        tasks: tasks.collect(),
    })
}
