//! The flags that every client command takes.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tailrace_client::admin::Admin;
use tailrace_client::{Builder, Client, ErrorKind, Transport};
use tailrace_nic::rdma;
use tailrace_node::{check_address, credentials};
use tailrace_text::reword;
use tailrace_wire::handshake::Secret;
use tailrace_wire::limits;

use crate::output::{self, note};
use crate::values::duration;

const REMEDY: &str = "Start a cluster with `tailrace dev`, or check --cluster";
const ACCESS_REMEDY: &str = "Check --ca, and --token-file or TAILRACE_TOKEN";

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
    /// The cluster's ca.pem. With it, connections use TLS
    #[arg(long, value_name = "FILE", env = "TAILRACE_CA")]
    ca: Option<PathBuf>,
    /// A file with a token [default: the token in TAILRACE_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    rdma: Rdma,
    /// A token's file may be a pipe, so it is read once.
    #[arg(skip)]
    builder: OnceLock<Builder>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "RDMA")]
struct Rdma {
    /// [default: the one with this host's address]
    #[arg(long, value_name = "NAME", env = "TAILRACE_RDMA_DEVICE")]
    rdma_device: Option<String>,
    /// [default: one that is up]
    #[arg(long, value_name = "N", env = "TAILRACE_RDMA_PORT")]
    rdma_port: Option<u8>,
    /// [default: RoCE v2 with this host's address, or InfiniBand's first]
    #[arg(long, value_name = "N", env = "TAILRACE_RDMA_GID_INDEX")]
    rdma_gid_index: Option<u8>,
    /// [default: the port's]
    #[arg(long, value_name = "BYTES", env = "TAILRACE_RDMA_MTU", value_parser = mtu)]
    rdma_mtu: Option<u32>,
    /// [default: each node's]
    #[arg(long, value_name = "N", env = "TAILRACE_RDMA_TRAFFIC_CLASS")]
    rdma_traffic_class: Option<u8>,
    /// Leave RDMA unencrypted in spite of --ca, to nodes whose config asks for that too
    #[arg(long, env = "TAILRACE_RDMA_PLAINTEXT", value_parser = clap::builder::BoolishValueParser::new())]
    rdma_plaintext: bool,
}

impl Rdma {
    fn apply(&self, builder: Builder) -> Builder {
        let builder = builder.rdma_plaintext(self.rdma_plaintext);
        let builder = self.rdma_device.as_deref().into_iter().fold(builder, Builder::rdma_device);
        let builder = self.rdma_port.into_iter().fold(builder, Builder::rdma_port);
        let builder = self.rdma_gid_index.into_iter().fold(builder, Builder::rdma_gid_index);
        let builder = self.rdma_mtu.into_iter().fold(builder, Builder::rdma_mtu);
        self.rdma_traffic_class.into_iter().fold(builder, Builder::rdma_traffic_class)
    }
}

impl Connection {
    pub fn connect(&self) -> Result<Client> {
        let client = self.connect_quietly()?;
        if let Some(reason) = client.fallback_reason() {
            note(format_args!("using {}: {reason}", client.transport()));
        }
        // Later changes of transport are told as they happen.
        crate::log::start_for_client();
        Ok(client)
    }

    pub fn connect_quietly(&self) -> Result<Client> {
        self.builder()?.connect().map_err(|error| advise(error, " and --transport"))
    }

    pub fn admin(&self) -> Result<Admin> {
        self.admin_with(None)
    }

    /// A node's key stands in for a token.
    pub fn admin_with(&self, node_key: Option<&Path>) -> Result<Admin> {
        let builder = match node_key {
            None => self.builder()?,
            Some(key) => {
                let authority = self.ca.as_ref().context("a node's key needs --ca")?;
                credentials::prove(self.unproved(), authority, key)?
            }
        };
        Ok(builder
            .admin()
            .map_err(|error| advise(error, ""))?
            .on_progress(output::progress_teller()))
    }

    fn unproved(&self) -> Builder {
        self.rdma
            .apply(Client::builder(&self.cluster).transport(self.transport).timeout(self.timeout))
    }

    pub fn builder(&self) -> Result<Builder> {
        if let Some(builder) = self.builder.get() {
            return Ok(builder.clone());
        }
        let mut builder = self.unproved();
        if let Some(path) = &self.ca {
            builder = builder.ca(&credentials::read(path)?);
        }
        let token = match &self.token_file {
            Some(path) if path.to_str().and_then(Secret::parse).is_some() => {
                bail!("--token-file takes a file's name, and not the token itself")
            }
            Some(path) => Some(credentials::read(path)?),
            None => env::var_os("TAILRACE_TOKEN")
                .filter(|os_string| !os_string.is_empty())
                .map(OsString::into_vec),
        };
        if let Some(token) = token {
            builder = builder.token(&String::from_utf8_lossy(&token));
        }
        Ok(self.builder.get_or_init(|| builder).clone())
    }
}

fn advise(error: tailrace_client::Error, more_flags: &str) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Unreachable => reword!(error, "{error}. {REMEDY}{more_flags}"),
        ErrorKind::Forbidden | ErrorKind::Invalid => reword!(error, "{error}. {ACCESS_REMEDY}"),
        _ => error.into(),
    }
}

fn transports() -> impl TypedValueParser<Value = Transport> {
    PossibleValuesParser::new(["auto", "ring", "tcp", "rdma"]).map(|name| match name.as_str() {
        "ring" => Transport::Ring,
        "tcp" => Transport::Tcp,
        "rdma" => Transport::Rdma,
        _ => Transport::Auto,
    })
}

fn mtu(text: &str) -> Result<u32> {
    let mtu = text.parse()?;
    rdma::Settings { mtu: Some(mtu), ..rdma::Settings::default() }.check()?;
    Ok(mtu)
}

fn addresses(text: &str) -> Result<String, String> {
    text.split(',').try_for_each(|address| check_address(address.trim())).map(|()| text.into())
}

pub fn stream_name(text: &str) -> Result<String, tailrace_wire::Refusal> {
    limits::stream_name(text.as_bytes()).map(String::from)
}
