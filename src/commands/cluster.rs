//! `tailrace cluster`

use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tailrace_wire::control::{Reshape, Reshaped};
use tailrace_wire::{ClusterState, Gap, NodeId, ShardId};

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
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::AddShard(arguments) => add_shard(arguments),
        Command::RetireShard { id, connection } => retire_shard(ShardId(*id), connection),
        Command::AcceptLoss(connection) => accept_loss(connection),
    }
}

fn add_shard(AddShard { nodes, json, connection }: &AddShard) -> Result<()> {
    let nodes = nodes.iter().copied().map(NodeId).collect();
    let outcome = ask(connection, &Reshape::Add { nodes, black_box: None });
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
