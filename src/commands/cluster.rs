//! `tailrace cluster`

use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::TypedValueParser;
use tailrace_wire::control::{Reshape, Reshaped};
use tailrace_wire::{BlackBox, ClusterState, Gap, NodeId, ShardId};

use crate::connection::Connection;
use crate::output::{json_line, note, stdout};
use crate::survey::Survey;

const PAUSE: Duration = Duration::from_millis(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a shard while the log serves, and print its id
    ///
    /// It takes its share of the records from now on. Those that are there stay where they are.
    AddShard(AddShard),
    /// Have a shard take no more records. It goes on serving those that it has
    RetireShard {
        /// As `tailrace status` shows it
        id: u16,
        #[command(flatten)]
        connection: Connection,
    },
    /// Go on without records that only lost nodes had. `tailrace status` says when this is needed
    ///
    /// The log is kept as far as the shards that are up have it. All positions after that become a
    /// gap, even if a lost node comes back after all.
    AcceptLoss(Connection),
}

#[derive(clap::Args)]
pub struct AddShard {
    /// The nodes to hold it [default: the least loaded that are up]
    #[arg(long, value_name = "ID[,...]", value_delimiter = ',')]
    nodes: Vec<u32>,
    /// Keep its records in a new stream on these NATS servers. --nodes then names its one gateway
    #[arg(long, value_name = "nats://HOST:PORT[,...]", value_delimiter = ',', value_parser = Server)]
    jetstream: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Unlike clap's own parsers, it does not repeat a wrong value, which may hold a password.
#[derive(Clone)]
struct Server;

impl TypedValueParser for Server {
    type Value = String;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        let url = value.to_string_lossy();
        let wrong = |reason| {
            clap::Error::raw(
                clap::error::ErrorKind::ValueValidation,
                format!("--jetstream: {reason}\n"),
            )
        };
        BlackBox::check_server(&url).map(|()| url.into()).map_err(wrong)
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::AddShard(arguments) => add_shard(arguments),
        Command::RetireShard { id, connection } => retire_shard(ShardId(*id), connection),
        Command::AcceptLoss(connection) => accept_loss(connection),
    }
}

fn add_shard(AddShard { nodes, jetstream, json, connection }: &AddShard) -> Result<()> {
    let nodes = nodes.iter().copied().map(NodeId).collect();
    let outcome = match jetstream.is_empty() {
        true => ask(connection, &Reshape::Add { nodes, black_box: None }),
        false => add_on_jetstream(connection, nodes, jetstream),
    };
    let id = outcome.context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not have been added. Look at \
         `tailrace status` before you try again",
    )?;
    let state = await_state(connection, |state| usize::from(id.0) < state.layout.shards.len())
        .with_context(|| format!("shard {id} was added, and then the cluster fell silent"))?;
    let shard = state.layout.shard(id);
    let (replicas, from) = (shard.replicas.iter().map(|its| its.node), shard.positions.start);
    let mut out = stdout();
    if *json {
        let replicas = Vec::from_iter(replicas);
        json_line(&mut out, &serde_json::json!({"id": id, "from": from, "replicas": replicas}))?;
    } else {
        writeln!(out, "{id}")?;
    }
    Ok(out.flush()?)
}

/// A gateway never makes a stream, so that one which has been lost cannot pass for empty.
#[cfg(feature = "jetstream")]
fn add_on_jetstream(
    connection: &Connection,
    nodes: Vec<NodeId>,
    servers: &[String],
) -> Result<Option<ShardId>> {
    let stream =
        format!("tailrace-{}-{:08x}", connection.directory()?.map.cluster, getrandom::u32()?);
    let black_box = BlackBox::JetStream { servers: servers.into(), stream: stream.clone() };
    let copies = tailrace_jetstream::create(&black_box, connection.timeout).map_err(|error| {
        let servers = servers.join(",");
        anyhow::anyhow!(
            "cannot create a stream at {servers}: {error}. Check that the servers run with \
             JetStream on, and that three are up if they are a cluster"
        )
    })?;
    let outcome = ask(connection, &Reshape::Add { nodes, black_box: Some(black_box.clone()) });
    match outcome {
        Err(_) if tailrace_jetstream::delete(&black_box, connection.timeout).is_ok() => {}
        Err(_) => note(format_args!("the empty stream {stream} is left on the NATS servers")),
        Ok(_) if copies == 1 => note("the NATS server is in no cluster, so it has the only copy"),
        Ok(_) => {}
    }
    outcome
}

#[cfg(not(feature = "jetstream"))]
fn add_on_jetstream(_: &Connection, _: Vec<NodeId>, _: &[String]) -> Result<Option<ShardId>> {
    bail!(
        "this tailrace was built without JetStream. Build it and the nodes with `--features jetstream`"
    )
}

fn retire_shard(id: ShardId, connection: &Connection) -> Result<()> {
    ask(connection, &Reshape::Retire(id)).context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not be retiring. It is safe to try \
         again",
    )?;
    let is_retired = |state: &ClusterState| {
        state.layout.shards.get(usize::from(id.0)).is_some_and(|shard| shard.is_retired())
    };
    let state = await_state(connection, is_retired)
        .with_context(|| format!("shard {id} is retiring, and will finish that by itself"))?;
    note(format_args!(
        "shard {id} is retired at position {}",
        state.layout.shard(id).positions.end
    ));
    Ok(())
}

/// Returns the shard concerned, or `None` if the outcome is unknown. An error changes nothing.
fn ask(connection: &Connection, reshape: &Reshape) -> Result<Option<ShardId>> {
    let deadline = Instant::now() + connection.timeout;
    loop {
        let Survey { map, standing, .. } = Survey::take(connection)?;
        let asked = standing.controller.and_then(|node| map.node(node)).map(|controller| {
            tailrace_control::reshape(map.cluster, controller, connection.timeout, reshape.clone())
        });
        let cause = match asked {
            Some(Ok(Reshaped::Done(shard))) => return Ok(Some(shard)),
            Some(Ok(Reshaped::Unknown)) => return Ok(None),
            Some(Ok(Reshaped::Refused(reason))) => bail!(reason),
            Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => bail!(error),
            Some(Err(error)) => format!("the controller cannot be reached: {error}"),
            Some(Ok(Reshaped::Elsewhere)) | None => {
                standing.trouble.unwrap_or("there is no controller".into())
            }
        };
        ensure!(Instant::now() < deadline, cause);
        thread::sleep(PAUSE);
    }
}

fn await_state(
    connection: &Connection,
    is_so: impl Fn(&ClusterState) -> bool,
) -> Result<Arc<ClusterState>> {
    let deadline = Instant::now() + connection.timeout;
    loop {
        let state = Survey::take(connection)?.map.state;
        if is_so(&state) {
            return Ok(state);
        }
        ensure!(Instant::now() < deadline, "no view has begun yet. `tailrace status` says why");
        thread::sleep(PAUSE);
    }
}

fn accept_loss(connection: &Connection) -> Result<()> {
    let Survey { map, standing, .. } = Survey::take(connection)?;
    let Some(controller) = standing.controller.and_then(|node| map.node(node)) else {
        bail!(
            "nothing was changed: {}",
            standing.trouble.as_deref().unwrap_or("there is no controller")
        );
    };
    tailrace_control::accept_loss(map.cluster, controller, connection.timeout)
        .context("nothing was changed")?;

    let state = await_state(connection, |state| state.view.number > map.state.view.number)?;
    match state.gaps.last().filter(|gap| gap.view == map.state.view.number) {
        Some(Gap { from, until, .. }) => note(format_args!(
            "view {} has begun. Any records at positions {from} to {} are lost",
            state.view.number,
            until.0 - 1
        )),
        None => note(format_args!("view {} has begun, and nothing was lost", state.view.number)),
    }
    Ok(())
}
