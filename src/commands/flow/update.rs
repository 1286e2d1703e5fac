//! `tailrace flow update`, `rollback`, `reset` and `history`

use std::io::Write;
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tailrace_client::Client;
use tailrace_flow::admin::{self, Proposal};
use tailrace_flow_plan::{Carry, Method, Mistake, Rewind, Start};

use super::{Named, file, note_made, perform};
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
    let named = |name: String| all.iter().find(|its| its.0 == name).expect("it is one of them").1;
    PossibleValuesParser::new(all.iter().map(|its| its.0)).map(named)
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text {
        "beginning" => Ok(Start::Beginning),
        "end" => Ok(Start::End),
        _ => text.parse().map(Start::Offset).map_err(|_| "it must be beginning, end or an offset"),
    }
}

pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub fn update(
    &Update { ref file, method, state, ref preview, ref connection }: &Update,
) -> Result<()> {
    let (began, (client, files, plan)) = (Instant::now(), file::read(file, connection)?);
    let proposal =
        perform(&client, async move |log| Proposal::new(log, (files, plan), method, state).await);
    carry_out(
        &client,
        proposal.map_err(|error| file::locate(file, error))?,
        preview,
        connection,
        began,
    )
}

pub fn rollback(&Rollback { to, method, state, ref preview, ref flow }: &Rollback) -> Result<()> {
    let (began, client, name) = (Instant::now(), flow.connection.connect()?, flow.name.clone());
    let proposal =
        perform(&client, async move |log| Proposal::back(log, &name, to, method, state).await);
    let proposal = proposal.map_err(|error| match error.is::<Mistake>() {
        true => anyhow!("in that version's file, {error}"),
        false => error,
    });
    carry_out(&client, proposal?, preview, &flow.connection, began)
}

pub fn reset(&Reset { from, ref flow }: &Reset) -> Result<()> {
    let (began, client, name) = (Instant::now(), flow.connection.connect()?, flow.name.clone());
    let proposal = perform(&client, async move |log| Proposal::reset(log, &name, from).await)?;
    carry_out(&client, Some(proposal), &Preview::default(), &flow.connection, began)
}

fn carry_out(
    client: &Client,
    proposal: Option<Proposal>,
    preview: &Preview,
    connection: &Connection,
    began: Instant,
) -> Result<()> {
    let Some(proposal) = proposal else {
        note("the flow is like that already, so nothing is changed");
        return Ok(());
    };
    let (summary, is_stopped, mut out) =
        (Summary::of(&proposal), proposal.flow.is_stopped, stdout());
    if !preview.plan {
        let (patience_ns, spinner) = (connection.timeout.as_nanos() as u64, spinner("updating"));
        let missing = perform(client, async move |log| {
            let missing = match proposal.update.method {
                Method::Restart => admin::missing_sources(log, &proposal.plan).await?,
                Method::Fries | Method::Epoch => Vec::new(),
            };
            let program = proposal.submit(log, now()).await?;
            if !is_stopped {
                admin::await_update(log, &program, patience_ns).await?;
            }
            Ok(missing)
        })?;
        drop(spinner);
        note_made(&missing);
        let (Summary { flow, version, .. }, ms) = (&summary, began.elapsed().as_millis());
        let when = if is_stopped { "once it is resumed".into() } else { format!("after {ms} ms") };
        let states = summary.states().map(|line| format!(". {line}"));
        note(format_args!(
            "the flow {flow} is at version {version}, {when}{}",
            String::from_iter(states)
        ));
    }
    match preview {
        Preview { json: true, .. } => json_line(&mut out, &summary)?,
        Preview { plan: true, .. } => summary.describe(&mut out)?,
        _ => {}
    }
    Ok(out.flush()?)
}

#[derive(Serialize)]
struct Summary {
    flow: String,
    version: u32,
    method: Method,
    changed: Vec<String>,
    components: Vec<Component>,
    /// By operator. That of one which is gone is `dropped`.
    states: Map<String, Value>,
    /// Which sources begin again.
    rewind: Rewind,
    /// Whether a table sink has rows that the old logic has made of another table's.
    #[serde(skip)]
    keeps_old_rows: bool,
}

#[derive(Serialize)]
struct Component {
    operators: Vec<String>,
    heads: Vec<String>,
}

impl Summary {
    fn of(Proposal { flow, old, plan, update, .. }: &Proposal) -> Self {
        let names =
            |all: &[usize]| Vec::from_iter(all.iter().map(|&at| plan.operators[at].name.clone()));
        let states = update
            .states
            .iter()
            .map(|&(at, carry)| (plan.operators[at].name.clone(), json!(carry)));
        let gone = plan.dropped_state(&old.plan);
        let components = update
            .components
            .iter()
            .map(|its| Component { operators: names(&its.members), heads: names(&its.heads) });
        Self {
            flow: flow.name.clone(),
            version: flow.version + 1,
            method: update.method,
            changed: names(&update.changed),
            components: components.collect(),
            states: states.chain(gone.map(|its| (its.name.clone(), json!("dropped")))).collect(),
            rewind: update.rewind,
            keeps_old_rows: update.states.iter().any(|&(at, _)| plan.operators[at].is_table_sink()),
        }
    }

    fn states(&self) -> impl Iterator<Item = String> {
        let states = self.states.iter();
        let rewind = match self.rewind {
            Rewind::None if self.keeps_old_rows => Some(format!(
                "A row that the old logic has written stays until its source changes. \
                 `tailrace flow reset {}` writes all again",
                self.flow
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

    fn describe(&self, out: &mut impl Write) -> Result<()> {
        let changed =
            if self.changed.is_empty() { "no logic".into() } else { self.changed.join(", ") };
        writeln!(
            out,
            "Version {} of {}, by {}, changes {changed}",
            self.version,
            self.flow,
            self.method.name()
        )?;
        for Component { operators, heads } in &self.components {
            writeln!(out, "Component: {}. Heads: {}", operators.join(", "), heads.join(", "))?;
        }
        Ok(self.states().try_for_each(|line| writeln!(out, "{line}"))?)
    }
}

pub fn history(History { show, json, flow }: &History) -> Result<()> {
    #[derive(Serialize)]
    struct Listed<'a> {
        version: u32,
        time: &'a str,
        method: &'a str,
        changed: &'a [String],
        restores: Option<u32>,
    }
    let (client, flow) = flow.find()?;
    let versions = perform(&client, async move |log| admin::history(log, &flow).await)?;
    if let Some(wanted) = *show {
        let version = versions.iter().find(|its| its.version == wanted);
        let (version, mut out) = (
            version.with_context(|| format!("the versions are 1 to {}", versions.len()))?,
            stdout(),
        );
        return Ok(out.write_all(version.files.text.as_bytes()).and_then(|()| out.flush())?);
    }
    let all = Vec::from_iter(versions.iter().rev().map(|its| Listed {
        version: its.version,
        time: &its.time,
        method: if its.is_reset { "reset" } else { its.method.map_or("start", Method::name) },
        changed: &its.changed,
        restores: its.restores,
    }));
    Ok(output::list(&all, *json, ["VERSION", "TIME", "METHOD", "CHANGED", "RESTORES"], |its| {
        let restores = its.restores.map(|version| version.to_string()).unwrap_or_default();
        [
            its.version.to_string(),
            its.time.into(),
            its.method.into(),
            its.changed.join(", "),
            restores,
        ]
    })?)
}
