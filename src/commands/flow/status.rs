//! `tailrace flow list` and `status`

use std::io::Write;

use anyhow::Result;
use indicatif::HumanBytes;
use tailrace_client::Client;
use tailrace_client::flows::{Flow, FlowStatus, TaskStatus};

use crate::output::{self, counted, json_line, stdout};

pub fn list(client: &Client, json: bool) -> Result<()> {
    Ok(output::list(&client.flows()?, json, ["FLOW", "STATE", "VERSION", "TASKS"], |flow| {
        [flow.name.clone(), flow.state.into(), flow.version.to_string(), flow.tasks.to_string()]
    })?)
}

pub fn show(flow: &Flow, json: bool) -> Result<()> {
    let status = flow.status()?;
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
    FlowStatus { name, state, version, recovery, tasks, .. }: &FlowStatus,
) -> Result<()> {
    writeln!(out, "{name}: {state}, version {version}, {recovery} recovery\n")?;
    let node = |node: Option<u32>| node.map_or("-".into(), |node| node.to_string());
    let rows = tasks.iter().map(|task| {
        let [backlog, records_in, records_out, errors, keys] =
            [task.backlog, task.records_in, task.records_out, task.errors, task.keys]
                .map(|count| count.to_string());
        let operators = task.operators.join(", ").escape_debug().to_string();
        let (mode, size) = (task.mode.into(), HumanBytes(task.state_bytes).to_string());
        [
            task.task.to_string(),
            operators,
            mode,
            node(task.node),
            node(task.standby),
            backlog,
            records_in,
            records_out,
            errors,
            keys,
            size,
            task.watermark.clone().unwrap_or("-".into()) + if task.idle { ", idle" } else { "" },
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
        let (TaskStatus { operators, held_back_by, .. }, ahead) =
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
    for (task, trouble) in tasks.iter().filter_map(|task| Some((task.task, task.trouble.as_ref()?)))
    {
        writeln!(out, "trouble in task {task}: {trouble}")?;
    }
    Ok(())
}
