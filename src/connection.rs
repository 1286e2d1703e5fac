//! The flags that every client command takes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tailrace_client::{Client, ErrorKind, Transport};
use tailrace_nic::dial;
use tailrace_wire::handshake::Directory;
use tailrace_wire::limits;

use crate::output::note;

const REMEDY: &str = "Start a cluster with `tailrace dev`, or check --cluster";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Any nodes of the cluster
    #[arg(
        long,
        value_name = "HOST:PORT[,...]",
        env = "TAILRACE_CLUSTER",
        default_value = "127.0.0.1:7460"
    )]
    #[arg(value_parser = addresses)]
    pub cluster: String,
    /// A ring is shared memory, to a node on this host. Naming a transport forbids falling back
    #[arg(long, default_value = "auto", value_parser = transports())]
    transport: Transport,
    /// How long to go on without progress
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub timeout: Duration,
}

impl Connection {
    pub fn connect(&self) -> Result<Client> {
        let client = self.connect_quietly()?;
        if let Some(reason) = client.fallback_reason() {
            note(format_args!("using {}: {reason}", client.transport()));
        }
        Ok(client)
    }

    pub fn connect_quietly(&self) -> Result<Client> {
        let builder =
            Client::builder(&self.cluster).transport(self.transport).timeout(self.timeout);
        builder.connect().map_err(|error| match error.kind() {
            ErrorKind::Unreachable => anyhow!("{error}. {REMEDY} and --transport"),
            _ => error.into(),
        })
    }

    /// What the first node to answer says of itself and the cluster.
    pub fn directory(&self) -> Result<Directory> {
        dial::any_directory(&self.cluster, self.timeout)
            .map_err(|error| anyhow!("{error}. {REMEDY}"))
    }
}

fn transports() -> impl TypedValueParser<Value = Transport> {
    PossibleValuesParser::new(["auto", "ring", "tcp"]).map(|name| match name.as_str() {
        "ring" => Transport::Ring,
        "tcp" => Transport::Tcp,
        _ => Transport::Auto,
    })
}

fn addresses(text: &str) -> Result<String, String> {
    text.split(',').try_for_each(|address| check_address(address.trim())).map(|()| text.into())
}

pub fn check_address(address: &str) -> Result<(), String> {
    match address.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0) =>
        {
            Ok(())
        }
        _ => Err(format!("{address:?} is not HOST:PORT, such as 127.0.0.1:7460")),
    }
}

/// A duration above zero, such as `500ms` or `2min`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be above zero".into()),
        other => other.map_err(|error| error.to_string()),
    }
}

pub fn stream_name(text: &str) -> Result<String, tailrace_wire::Refusal> {
    limits::stream_name(text.as_bytes()).map(String::from)
}
