//! `tailrace flow list` and `status`

use std::io::Write;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::Client;
use tailrace_flow::admin::{self, Look};
use tailrace_flow::{Log, Trouble};
use tailrace_flow_logic::Value;
use tailrace_wire::NodeId;
use tailrace_wire::flows::Flow;

use super::perform;
use crate::output::{self, counted, json_line, stdout};

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    state: &'static str,
    version: u32,
    tasks: usize,
}

#[derive(Serialize)]
struct Status<'a> {
    name: &'a str,
    state: &'static str,
    version: u32,
    recovery: &'static str,
    tasks: Vec<Task<'a>>,
}

#[derive(Serialize)]
struct Task<'a> {
    task: usize,
    operators: Vec<&'a str>,
    mode: &'static str,
    node: Option<NodeId>,
    standby: Option<NodeId>,
    backlog: u64,
    records_in: u64,
    records_out: u64,
    errors: u64,
    keys: u64,
    state_bytes: u64,
    checkpoint_bytes: u64,
    trouble: Option<&'a str>,
    watermark: Option<String>,
    idle: bool,
    /// A source's records whose time is too far ahead to move its watermark.
    ahead: u64,
    /// The source that its windows wait for.
    held_back_by: Option<&'a str>,
}

/// With the word for how it is doing.
async fn examine(log: &Log, name: &str) -> Result<(Look, &'static str), Trouble> {
    let look = admin::look(log, name).await?;
    let is_blocked = look.reports.iter().any(|report| report.trouble.is_some())
        || look.flow.tasks.iter().any(|task| task.node.is_none());
    let state = match look.flow.edition == look.flow.birth {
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
        Err(_) => Ok(log.wish(None).await?.flows.get(flow.id).is_ok().then_some("blocked")),
    }
}

fn time_text(ms: i64) -> String {
    Value::rfc3339(ms).unwrap_or_else(|_| ms.to_string())
}

pub fn list(client: &Client, json: bool) -> Result<()> {
    let flows = perform(client, async |log| {
        let mut flows = Vec::new();
        for flow in &log.wish(None).await?.flows.all {
            flows.extend(state(log, flow).await?.map(|state| (flow.clone(), state)));
        }
        Ok(flows)
    })?;
    let mut all = Vec::from_iter(flows.iter().map(|(flow, state)| Listed {
        name: &flow.name,
        state,
        version: flow.version,
        tasks: flow.tasks.len(),
    }));
    all.sort_by_key(|its| its.name);
    Ok(output::list(&all, json, ["FLOW", "STATE", "VERSION", "TASKS"], |its| {
        [its.name.into(), its.state.into(), its.version.to_string(), its.tasks.to_string()]
    })?)
}

pub fn show(client: &Client, name: String, json: bool) -> Result<()> {
    let (look, state) = perform(client, async move |log| examine(log, &name).await)?;
    let (Look { flow, reports, .. }, plan) = (&look, &look.layout.plan);
    let tasks = flow.tasks.iter().zip(reports).enumerate().map(|(task, (placed, report))| {
        let stage = plan.stage_of(task);
        Task {
            task,
            operators: stage.operators.iter().map(|&at| &*plan.operators[at].name).collect(),
            mode: plan.head(stage).standby.name(),
            node: placed.node,
            standby: placed.standby,
            backlog: report.backlog,
            records_in: report.counts.records_in,
            records_out: report.counts.records_out,
            errors: report.counts.errors,
            keys: report.keys,
            state_bytes: report.state_bytes,
            checkpoint_bytes: report.counts.checkpoint_bytes,
            trouble: report.trouble.as_deref(),
            watermark: report.watermark.map(time_text),
            idle: report.is_idle,
            ahead: report.counts.ahead,
            held_back_by: look.holding_back(task),
        }
    });
    let recovery = if plan.is_precise { "precise" } else { "rollback" };
    let status =
        Status { name: &flow.name, state, version: flow.version, recovery, tasks: tasks.collect() };
    let mut out = stdout();
    if json {
        json_line(&mut out, &status)?
    } else {
        describe(&mut out, &status)?
    }
    Ok(out.flush()?)
}

fn describe(
    out: &mut impl Write,
    Status { name, state, version, recovery, tasks }: &Status,
) -> Result<()> {
    writeln!(out, "{name}: {state}, version {version}, {recovery} recovery\n")?;
    let node = |node: Option<NodeId>| node.map_or("-".into(), |node| node.to_string());
    let rows = tasks.iter().map(|its| {
        let [backlog, records_in, records_out, errors, keys] =
            [its.backlog, its.records_in, its.records_out, its.errors, its.keys]
                .map(|count| count.to_string());
        let operators = its.operators.join(", ").escape_debug().to_string();
        let (mode, size) = (its.mode.into(), HumanBytes(its.state_bytes).to_string());
        [
            its.task.to_string(),
            operators,
            mode,
            node(its.node),
            node(its.standby),
            backlog,
            records_in,
            records_out,
            errors,
            keys,
            size,
            its.watermark.clone().unwrap_or("-".into()) + if its.idle { ", idle" } else { "" },
        ]
    });
    let heads = [
        "TASK",
        "OPERATORS",
        "MODE",
        "NODE",
        "STANDBY",
        "BACKLOG",
        "IN",
        "OUT",
        "ERRORS",
        "KEYS",
        "STATE",
        "WATERMARK",
    ];
    output::table(out, heads, &Vec::from_iter(rows))?;
    // A stage's tasks stand together, and its first speaks for all.
    for stage in tasks.chunk_by(|one, other| one.operators == other.operators) {
        let (Task { operators, held_back_by, .. }, ahead) =
            (&stage[0], stage.iter().map(|task| task.ahead).sum());
        if let Some(source) = held_back_by {
            writeln!(out, "the windows in task {} wait for the source {source:?}", stage[0].task)?;
        }
        if ahead > 0 {
            let records = counted(ahead, "record");
            writeln!(
                out,
                "the source {:?} has had {records} too far ahead in time to move its watermark",
                operators[0]
            )?;
        }
    }
    for (task, trouble) in tasks.iter().filter_map(|its| Some((its.task, its.trouble?))) {
        writeln!(out, "trouble in task {task}: {trouble}")?;
    }
    Ok(())
}
