//! `tailrace cluster add-shard` and `retire-shard`

use std::ffi::OsStr;
use std::io::Write;

use anyhow::{Context, Result};
use clap::builder::TypedValueParser;
use tailrace_wire::{BlackBox, ClusterState, NodeId, Petition, Ruling, ShardId};

use crate::connection::Connection;
use crate::output::{json_line, note, stdout};
use crate::petitioner::Petitioner;

#[derive(clap::Args)]
pub struct AddShard {
    /// The nodes to hold it [default: the least loaded that are up]
    #[arg(long, value_name = "ID[,...]", value_delimiter = ',')]
    nodes: Vec<u32>,
    /// Keep its records in a new stream on these NATS servers, which may be tls:// too. --nodes then names its one gateway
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

pub fn add(AddShard { nodes, jetstream, json, connection }: &AddShard) -> Result<()> {
    let nodes = nodes.iter().copied().map(NodeId).collect();
    let outcome = match jetstream.is_empty() {
        true => ask(connection, &Petition::AddShard { nodes, black_box: None }),
        false => add_on_jetstream(connection, nodes, jetstream),
    };
    let id = outcome.context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not have been added. Look at \
         `tailrace status` before you try again",
    )?;
    let mut petitioner = Petitioner::new(connection)?;
    let state = (petitioner.await_view(|state| usize::from(id.0) < state.layout.shards.len()))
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
fn add_on_jetstream(
    connection: &Connection,
    nodes: Vec<NodeId>,
    servers: &[String],
) -> Result<Option<ShardId>> {
    let petitioner = Petitioner::new(connection)?;
    let stream =
        format!("{}{:08x}", BlackBox::prefix(petitioner.survey.map.cluster), getrandom::u32()?);
    let node = petitioner.controller()?;
    let black_box = BlackBox::JetStream { servers: servers.into(), stream: stream.clone() };
    let copies = node.create_black_box(&black_box).map_err(|error| {
        let servers = servers.join(",");
        anyhow::anyhow!(
            "cannot create a stream at {servers}: {error}. Check that the servers run with \
             JetStream on, that three are up if they are a cluster, and that a [[jetstream]] table of the \
             nodes' config lists them all if they ask for credentials"
        )
    })?;
    let outcome =
        ask(connection, &Petition::AddShard { nodes, black_box: Some(black_box.clone()) });
    match outcome {
        Err(_) if node.delete_black_box(&black_box).is_ok() => {}
        Err(_) => note(format_args!("the empty stream {stream} is left on the NATS servers")),
        Ok(_) if copies == 1 => note("the NATS server is in no cluster, so it has the only copy"),
        Ok(_) => {}
    }
    outcome
}

pub fn retire(id: ShardId, connection: &Connection) -> Result<()> {
    ask(connection, &Petition::RetireShard(id)).context("nothing was changed")?.context(
        "the controller gave no answer, so the shard may or may not be retiring. It is safe to try \
         again",
    )?;
    let is_retired = |state: &ClusterState| {
        state.layout.shards.get(usize::from(id.0)).is_some_and(|shard| shard.is_retired())
    };
    let mut petitioner = Petitioner::new(connection)?;
    let state = (petitioner.await_view(is_retired))
        .with_context(|| format!("shard {id} is retiring, and will finish that by itself"))?;
    note(format_args!(
        "shard {id} is retired at position {}",
        state.layout.shard(id).positions.end
    ));
    Ok(())
}

/// Returns the shard concerned, or `None` if the outcome is unknown. An error changes nothing.
fn ask(connection: &Connection, petition: &Petition) -> Result<Option<ShardId>> {
    Ok(match Petitioner::new(connection)?.ask(petition)? {
        Some(Ruling::Shard(shard)) => Some(shard),
        _ => None,
    })
}
