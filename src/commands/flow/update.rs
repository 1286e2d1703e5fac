//! `tailrace flow update`, `rollback`, `reset` and `history`

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::Value;
use tailrace_client::flows::{
    self, Applied, Carry, Method, Rewind, Start, UpdateComponent, UpdateSummary,
};

use super::{Named, note_made, read_file};
use crate::connection::Connection;
use crate::output::{self, json_line, note, spinner, stdout};

#[derive(clap::Args)]
pub struct Update {
    /// The flow's whole file, as it is to be
    file: PathBuf,
    /// `epoch` sends a marker through all the graph. `restart` does too, and alone can change its shape
    #[arg(long, default_value = "fries", value_parser = choice(&Method::NAMES))]
    method: Method,
    /// What becomes of state that the change leads to, where the file adds no `reset` or `migrate`
    #[arg(long, value_parser = choice(&Carry::NAMES[..2]))]
    state: Option<Carry>,
    #[command(flatten)]
    preview: Preview,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// [default: the one before this]
    #[arg(long, value_name = "VERSION")]
    to: Option<u32>,
    /// [default: fries, or restart if the shape differs]
    #[arg(long, value_parser = choice(&Method::NAMES))]
    method: Option<Method>,
    /// What becomes of state that the change leads to [default: keep, if the updates have kept it]
    #[arg(long, value_parser = choice(&Carry::NAMES[..2]))]
    state: Option<Carry>,
    #[command(flatten)]
    preview: Preview,
    #[command(flatten)]
    flow: Named,
}

#[derive(clap::Args)]
pub struct Reset {
    /// `beginning`, `end` or an offset [default: each source's `from`]
    #[arg(long, value_parser = start)]
    from: Option<Start>,
    #[command(flatten)]
    flow: Named,
}

#[derive(clap::Args, Default)]
struct Preview {
    /// Show what would switch together, and change nothing
    #[arg(long)]
    plan: bool,
    /// Print that as one JSON object, with or without --plan
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct History {
    /// Print this version's file instead
    #[arg(long, value_name = "VERSION", conflicts_with = "json")]
    show: Option<u32>,
    /// Print one JSON object for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flow: Named,
}

fn choice<T: Copy + Send + Sync>(
    all: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    let named = |name: String| all.iter().find(|pair| pair.0 == name).expect("it is one of them").1;
    PossibleValuesParser::new(all.iter().map(|pair| pair.0)).map(named)
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "beginning" => Ok(Start::Beginning),
        "end" => Ok(Start::End),
        _ => text.parse().map(Start::Offset).map_err(|_| "it must be beginning, end or an offset"),
    }
}

pub fn update(
    &Update { ref file, method, state, ref preview, ref connection }: &Update,
) -> Result<()> {
    let (began, (client, file)) = (Instant::now(), read_file(file, connection)?);
    carry_out(client.plan_update(file, method, state)?, preview, began)
}

pub fn rollback(&Rollback { to, method, state, ref preview, ref flow }: &Rollback) -> Result<()> {
    let began = Instant::now();
    carry_out(flow.find()?.plan_rollback(to, method, state)?, preview, began)
}

pub fn reset(&Reset { from, ref flow }: &Reset) -> Result<()> {
    let began = Instant::now();
    carry_out(Some(flow.find()?.plan_reset(from)?), &Preview::default(), began)
}

fn carry_out(update: Option<flows::Update>, preview: &Preview, began: Instant) -> Result<()> {
    let Some(update) = update else {
        note("the flow is like that already, so nothing is changed");
        return Ok(());
    };
    let (summary, mut out) = (update.summary(), stdout());
    if !preview.plan {
        let spinner = spinner("updating");
        let Applied { is_stopped, made_streams, .. } = update.apply()?;
        drop(spinner);
        note_made(&made_streams);
        let (UpdateSummary { flow, version, .. }, ms) = (&summary, began.elapsed().as_millis());
        let when = if is_stopped { "once it is resumed".into() } else { format!("after {ms} ms") };
        let states = String::from_iter(states(&summary).map(|line| format!(". {line}")));
        note(format_args!("the flow {flow} is at version {version}, {when}{states}"));
    }
    match preview {
        Preview { json: true, .. } => json_line(&mut out, &summary)?,
        Preview { plan: true, .. } => describe(&summary, &mut out)?,
        _ => {}
    }
    Ok(out.flush()?)
}

fn states(summary: &UpdateSummary) -> impl Iterator<Item = String> {
    let states = summary.states.iter();
    let rewind = match summary.rewind {
        Rewind::None if summary.keeps_old_rows => Some(format!(
            "A row that the old logic has written stays until its source changes. \
                 `tailrace flow reset {}` writes all again",
            summary.flow
        )),
        Rewind::None => None,
        Rewind::Tables => Some("It restarts, and reads the rows of its tables again".into()),
        Rewind::All => Some("Its sources begin again".into()),
    };
    let line = |(name, fate): (_, &Value)| {
        format!("State of {name}: {}", fate.as_str().unwrap_or_default())
    };
    states.map(line).chain(rewind)
}

fn describe(summary: &UpdateSummary, out: &mut impl Write) -> Result<()> {
    let changed =
        if summary.changed.is_empty() { "no logic".into() } else { summary.changed.join(", ") };
    writeln!(
        out,
        "Version {} of {}, by {}, changes {changed}",
        summary.version,
        summary.flow,
        summary.method.name()
    )?;
    for UpdateComponent { operators, heads, .. } in &summary.components {
        writeln!(out, "Component: {}. Heads: {}", operators.join(", "), heads.join(", "))?;
    }
    Ok(states(summary).try_for_each(|line| writeln!(out, "{line}"))?)
}

pub fn history(History { show, json, flow }: &History) -> Result<()> {
    let mut versions = flow.find()?.history()?;
    if let Some(wanted) = *show {
        let version = versions.iter().find(|version| version.version == wanted);
        let version =
            version.with_context(|| format!("the versions are 1 to {}", versions.len()))?;
        let mut out = stdout();
        return Ok(out.write_all(version.text.as_bytes()).and_then(|()| out.flush())?);
    }
    versions.reverse();
    Ok(output::list(
        &versions,
        *json,
        ["VERSION", "TIME", "METHOD", "CHANGED", "RESTORES"],
        |flow_version| {
            let restores =
                flow_version.restores.map(|version| version.to_string()).unwrap_or_default();
            [
                flow_version.version.to_string(),
                flow_version.time.clone(),
                flow_version.method.into(),
                flow_version.changed.join(", "),
                restores,
            ]
        },
    )?)
}
