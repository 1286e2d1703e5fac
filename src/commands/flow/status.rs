//! `tailrace flow list` and `status`

use std::io::Write;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::Client;
use tailrace_flow::admin::{self, Look};
use tailrace_wire::NodeId;
use tailrace_wire::flows::Flow;

use super::perform;
use crate::output::{self, json_line, stdout};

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
}

fn state(flow: &Flow) -> &'static str {
    match flow.definitions {
        None => "incomplete",
        Some(_) if flow.is_stopped => "stopped",
        Some(_) => "running",
    }
}

pub fn list(client: &Client, json: bool) -> Result<()> {
    let cluster = perform(client, async |log| Ok(log.wish(None).await?))?;
    let mut all = Vec::from_iter(cluster.flows.all.iter().map(|flow| Listed {
        name: &flow.name,
        state: state(flow),
        version: flow.version,
        tasks: flow.tasks.len(),
    }));
    all.sort_by_key(|its| its.name);
    Ok(output::list(&all, json, ["FLOW", "STATE", "VERSION", "TASKS"], |its| {
        [its.name.into(), its.state.into(), its.version.to_string(), its.tasks.to_string()]
    })?)
}

pub fn show(client: &Client, name: String, json: bool) -> Result<()> {
    let (is_updating, Look { flow, layout, reports }) = perform(client, async move |log| {
        let look = admin::look(log, &name).await?;
        Ok((look.awaits(&admin::program(log, &look.flow).await?), look))
    })?;
    let (plan, state) =
        (&layout.plan, if is_updating && !flow.is_stopped { "updating" } else { state(&flow) });
    let tasks = flow.tasks.iter().zip(&reports).enumerate().map(|(task, (placed, report))| {
        let stage = plan.stage_of(task);
        Task {
            task,
            operators: stage.operators.iter().map(|&at| &*plan.operators[at].name).collect(),
            mode: plan.head(stage).standby.name(),
            node: placed.node,
            standby: placed.standby,
            backlog: report.backlog,
            records_in: report.records_in,
            records_out: report.records_out,
            errors: report.errors,
            keys: report.keys,
            state_bytes: report.state_bytes,
            checkpoint_bytes: report.checkpoint_bytes,
            trouble: report.trouble.as_deref(),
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
    ];
    output::table(out, heads, &Vec::from_iter(rows))?;
    for (task, trouble) in tasks.iter().filter_map(|its| Some((its.task, its.trouble?))) {
        writeln!(out, "trouble in task {task}: {trouble}")?;
    }
    Ok(())
}
