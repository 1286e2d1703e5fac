//! `tailrace flow`

mod file;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use tailrace_client::{Client, internal};
use tailrace_flow::{Context, Log, Script, Trouble, admin};
use tailrace_wire::flows::Flow;

use crate::connection::Connection;
use crate::output::{counted, note, spinner, stdout};

/// How often a drain is looked at, at first and at last.
const LOOKS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(25)];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a flow file, and run it
    Start(Start),
    /// List the flows by name
    List(List),
    /// Show where a flow's tasks run, and how far they have got
    Status(Status),
    /// Print a flow's graph, as Mermaid
    Graph(Named),
    /// Finish the input that is there, fire all windows, and wait for the output. The flow goes on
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
        Command::List(List { json, connection }) => status::list(&connection.connect()?, *json),
        Command::Status(Status { json, flow }) => {
            flow.find().and_then(|(client, flow)| status::show(&client, flow, *json))
        }
        Command::Graph(named) => {
            let (client, flow) = named.find()?;
            let program = perform(&client, async move |log| admin::program(log, &flow).await)?;
            let mut out = stdout();
            Ok(out.write_all(program.plan.mermaid().as_bytes()).and_then(|()| out.flush())?)
        }
        Command::Drain(named) => drain(named),
        Command::Stop(named) => named.change("stopped", admin::stop),
        Command::Resume(named) => named.change("resumed", admin::resume),
        Command::Delete(named) => named.change("deleted", admin::delete),
    }
}

fn perform<T>(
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
        let is_new = admin::start(log, files, &plan).await?;
        Ok((is_new, admin::find(log, &plan.name).await?.is_stopped))
    });
    note(match started? {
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

fn drain(named: &Named) -> Result<()> {
    let ((client, flow), token) = (named.find()?, getrandom::u64()?);
    let (number, program) = perform(&client, async move |log| {
        Ok((admin::drain(log, &flow, token).await?, Rc::new(admin::program(log, &flow).await?)))
    })?;
    let (spinner, mut last, mut moved, mut pause) =
        (spinner("draining"), Vec::new(), Instant::now(), LOOKS[0]);
    loop {
        let own = program.clone();
        let reports = perform(&client, async move |log| admin::reports(log, &own).await)?;
        let Some(behind) = reports.iter().position(|its| its.drains < number) else {
            drop(spinner);
            let errors = reports.iter().map(|its| its.errors).sum();
            let errors = (errors > 0).then(|| {
                format!(
                    ". It has sent {} to {}",
                    counted(errors, "record"),
                    program.plan.errors_stream()
                )
            });
            note(format_args!("drained the flow {}{}", named.name, errors.unwrap_or_default()));
            return Ok(());
        };
        let done = Vec::from_iter(
            reports.iter().map(|its| (its.records_in, its.records_out, its.errors, its.drains)),
        );
        if std::mem::replace(&mut last, done) != last {
            moved = Instant::now();
        } else if moved.elapsed() > named.connection.timeout {
            let trouble = reports
                .iter()
                .enumerate()
                .find_map(|(task, its)| Some((task, its.trouble.as_deref()?)));
            let (task, cause) = trouble.unwrap_or((
                behind,
                "it does not get on. See `tailrace flow status` and `tailrace status`",
            ));
            bail!("timed out, though the drain goes on. Task {task}: {cause}");
        }
        thread::sleep(pause);
        pause = (2 * pause).min(LOOKS[1]);
    }
}
