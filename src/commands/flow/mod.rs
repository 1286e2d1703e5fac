//! `tailrace flow`

mod status;
mod test;
mod update;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tailrace_client::Client;
use tailrace_client::flows::{Drained, Flow, FlowFile, Started};

use crate::connection::Connection;
use crate::output::{counted, note, spinner, stdout};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a flow file, and run it
    Start(Start),
    /// Run a flow on files, with no cluster, and print its output and errors
    Test(test::Test),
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
        Command::Test(arguments) => test::run(arguments),
        Command::Update(arguments) => update::update(arguments),
        Command::Rollback(arguments) => update::rollback(arguments),
        Command::Reset(arguments) => update::reset(arguments),
        Command::History(arguments) => update::history(arguments),
        Command::List(List { json, connection }) => status::list(&connection.connect()?, *json),
        Command::Status(Status { json, flow }) => status::show(&flow.find()?, *json),
        Command::Graph(named) => {
            let (graph, mut out) = (named.find()?.graph()?, stdout());
            Ok(out.write_all(graph.as_bytes()).and_then(|()| out.flush())?)
        }
        Command::Drain(named) => drain(named),
        Command::Stop(named) => named.change("stopped", |flow| flow.stop()),
        Command::Resume(named) => named.change("resumed", |flow| flow.resume()),
        Command::Delete(named) => named.change("deleted", Flow::delete),
    }
}

impl Named {
    fn find(&self) -> Result<Flow> {
        Ok(self.connection.connect()?.flow(&self.name)?)
    }

    fn change(
        &self,
        done: &str,
        change: fn(Flow) -> Result<(), tailrace_client::Error>,
    ) -> Result<()> {
        change(self.find()?)?;
        note(format_args!("{done} the flow {}", self.name));
        Ok(())
    }
}

fn read_file(path: &Path, connection: &Connection) -> Result<(Client, FlowFile)> {
    let builder = connection.builder()?;
    let file = FlowFile::read(path, || builder.clone().connect())?;
    Ok((connection.connect()?, file))
}

fn start(path: &Path, connection: &Connection) -> Result<()> {
    let (client, file) = read_file(path, connection)?;
    let (tasks, errors) = (counted(file.tasks() as u64, "task"), file.errors_stream());
    let Started { flow, is_new, made_streams, .. } = client.start_flow(file)?;
    note_made(&made_streams);
    note(match is_new {
        true => {
            format!("started the flow {}, with {tasks}. Its errors go to {errors}", flow.name())
        }
        false => format!("the flow {} is running already", flow.name()),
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
    let (flow, spinner) = (named.find()?, spinner("draining"));
    let Drained { errors, errors_stream, trouble, .. } = flow.drain()?;
    drop(spinner);
    let errors = (errors > 0)
        .then(|| format!(". It has sent {} to {errors_stream}", counted(errors, "record")));
    note(format_args!("drained the flow {}{}", named.name, errors.unwrap_or_default()));
    if let Some(trouble) = trouble {
        note(format_args!("a task is in trouble: {trouble}"));
    }
    Ok(())
}
