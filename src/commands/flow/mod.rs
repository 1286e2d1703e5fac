//! `tailrace flow`

mod file;
mod status;
mod update;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tailrace_client::{Client, internal};
use tailrace_flow::{Context, Log, Script, Trouble, admin};
use tailrace_wire::flows::Flow;

pub use self::update::now;
use crate::connection::Connection;
use crate::output::{counted, note, spinner, stdout};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a flow file, and run it
    Start(Start),
    /// Change a running flow, and wait until its tasks have switched
    Update(update::Update),
    /// Go back to an earlier version, as a new one
    Rollback(update::Rollback),
    /// Empty a flow's state and watermarks, and read its input again. Its output stays
    Reset(update::Reset),
    /// List a flow's versions
    History(update::History),
    /// List the flows by name
    List(List),
    /// Show where a flow's tasks run, and how far they have got
    Status(Status),
    /// Print a flow's graph as Mermaid, with the components of its last update
    Graph(Named),
    /// Finish the input that is there, and wait for the output, with each open window's result so far
    Drain(Named),
    /// Stop a flow's tasks. It keeps its state, and holds its input
    Stop(Named),
    /// Go on from where a flow was stopped
    Resume(Named),
    /// Delete a flow and its state. Its output stays
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Start {
    /// TOML. The paths of Wasm modules are relative to it
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct List {
    /// Print one JSON object for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Named {
    name: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flow: Named,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Start(Start { file, connection }) => start(file, connection),
        Command::Update(arguments) => update::update(arguments),
        Command::Rollback(arguments) => update::rollback(arguments),
        Command::Reset(arguments) => update::reset(arguments),
        Command::History(arguments) => update::history(arguments),
        Command::List(List { json, connection }) => status::list(&connection.connect()?, *json),
        Command::Status(Status { json, flow }) => {
            status::show(&flow.connection.connect()?, flow.name.clone(), *json)
        }
        Command::Graph(named) => {
            let (client, flow) = named.find()?;
            let program = perform(&client, async move |log| admin::program(log, &flow).await)?;
            let mut out = stdout();
            Ok(out
                .write_all(program.plan.mermaid(program.update.as_ref()).as_bytes())
                .and_then(|()| out.flush())?)
        }
        Command::Drain(named) => drain(named),
        Command::Stop(named) => named.change("stopped", admin::stop),
        Command::Resume(named) => named.change("resumed", admin::resume),
        Command::Delete(named) => named.change("deleted", admin::delete),
    }
}

pub fn perform<T>(
    client: &Client,
    body: impl AsyncFnOnce(&Log) -> Result<T, Trouble> + 'static,
) -> Result<T> {
    let mut script = Script::new(body);
    let result = internal::drive(client, |session, outbox, now, due| {
        let mut context = Context::new(session, outbox, now);
        let result = script.poll(&mut context);
        *due = context.due;
        result
    });
    result.map_err(|trouble| match trouble {
        Trouble::Log(failure) => internal::error(failure).into(),
        Trouble::File(mistake) => mistake.into(),
        Trouble::Other(text) => anyhow!(text),
    })
}

impl Named {
    fn find(&self) -> Result<(Client, Arc<Flow>)> {
        let (client, name) = (self.connection.connect()?, self.name.clone());
        perform(&client, async move |log| admin::find(log, &name).await).map(|flow| (client, flow))
    }

    fn change(
        &self,
        done: &str,
        change: impl AsyncFnOnce(&Log, &Flow) -> Result<(), Trouble> + 'static,
    ) -> Result<()> {
        let (client, flow) = self.find()?;
        perform(&client, async move |log| change(log, &flow).await)?;
        note(format_args!("{done} the flow {}", self.name));
        Ok(())
    }
}

fn start(path: &std::path::Path, connection: &Connection) -> Result<()> {
    let (client, files, plan) = file::read(path, connection)?;
    let (name, tasks, errors) = (plan.name.clone(), plan.tasks() as u64, plan.errors_stream());
    let started = perform(&client, async move |log| {
        let missing = admin::missing_sources(log, &plan).await?;
        let is_new = admin::start(log, files, &plan, update::now()).await?;
        Ok((missing, is_new, admin::find(log, &plan.name).await?.is_stopped))
    });
    let (missing, is_new, is_stopped) = started.map_err(|error| file::locate(path, error))?;
    if is_new {
        note_made(&missing);
    }
    note(match (is_new, is_stopped) {
        (true, _) => format!(
            "started the flow {name}, with {}. Its errors go to {errors}",
            counted(tasks, "task")
        ),
        (false, false) => format!("the flow {name} is running already"),
        (false, true) => bail!(
            "the flow {name} is there already, and stopped. `tailrace flow resume` goes on with it"
        ),
    });
    Ok(())
}

/// A name that is misspelt would otherwise give a flow that waits for ever.
fn note_made(sources: &[String]) {
    for name in sources {
        note(format_args!("there was no stream {name:?} to read, so it is made, and is empty"));
    }
}

fn drain(named: &Named) -> Result<()> {
    let ((client, flow), token) = (named.find()?, getrandom::u64()?);
    let (spinner, patience_ns) = (spinner("draining"), named.connection.timeout.as_nanos() as u64);
    let look = perform(&client, async move |log| {
        admin::await_drain(log, &flow.name, admin::drain(log, &flow, token).await?, patience_ns)
            .await
    })?;
    drop(spinner);
    let (errors, stream) = (
        look.reports.iter().map(|report| report.counts.errors).sum(),
        look.layout.plan.errors_stream(),
    );
    let errors =
        (errors > 0).then(|| format!(". It has sent {} to {stream}", counted(errors, "record")));
    note(format_args!("drained the flow {}{}", named.name, errors.unwrap_or_default()));
    if let Some(trouble) = look.reports.iter().find_map(|report| report.trouble.as_ref()) {
        note(format_args!("a task is in trouble: {trouble}"));
    }
    Ok(())
}
