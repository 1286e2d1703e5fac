//! `tailrace cluster add-shard`

use std::ffi::OsStr;
use std::io::Write;

use anyhow::Result;
use clap::builder::TypedValueParser;
use serde_json::json;
use tailrace_client::admin::ShardInfo;
use tailrace_wire::ExternalStore;

use crate::connection::Connection;
use crate::output::{json_line, stdout};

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
        ExternalStore::check_server(&url).map(|()| url.into()).map_err(wrong)
    }
}

pub fn add(AddShard { nodes, jetstream, json, connection }: &AddShard) -> Result<()> {
    let ShardInfo { id, positions, replicas, .. } =
        connection.admin()?.add_shard(nodes, jetstream)?;
    let mut out = stdout();
    match json {
        true => {
            json_line(&mut out, &json!({"id": id, "from": positions.start, "replicas": replicas}))?
        }
        false => writeln!(out, "{id}")?,
    }
    Ok(out.flush()?)
}
