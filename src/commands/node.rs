//! `tailrace node`

use std::net::TcpListener;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use nix::sys::signal::Signal;
use tailrace_dataplane::{Dataplane, Settings, cpus};
use tailrace_wire::{Ceilings, NodeId};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use crate::config::Config;
use crate::data_dir::DataDir;
use crate::{founding, signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's config, the same on every node
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Which node of the config this is
    #[arg(long, value_name = "N")]
    id: u32,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (stop, stops) = signals::catch(signals::STOP)?;
    let (node, config) = (NodeId(arguments.id), Config::load(&arguments.config)?);
    let own = config.nodes.iter().find(|each| each.id == node);
    let own = own.with_context(|| {
        format!("{} has no node with the id {node}", arguments.config.display())
    })?;
    let map = config.map(&arguments.config)?;
    let path = map.node(node).expect("the map has the config's nodes").dir.clone();
    let mut dir = DataDir::open(&path, node, &map)?;
    let listener = listen(&own.address, "change this node's `address`")?;
    let cpus = match &own.cores {
        Some(cores) => cores.clone(),
        None => default_cpus(config.nodes.iter().take_while(|each| each.id != node).count())?,
    };

    let _log = start_log();
    abort_on_panic();

    let (incarnation, polling, ceilings) = (dir.incarnation(), config.polling, Ceilings::NONE);
    let settings = Settings {
        node,
        incarnation,
        map: map.clone(),
        ceilings,
        dir: path,
        cpus: cpus.clone(),
        polling,
    };
    let mut dataplane = Dataplane::listen(settings, listener, dir.roster().cloned())?;
    if dir.roster().is_none() {
        let pause = |time| stops.recv_timeout(time).is_err();
        let Some(roster) = founding::await_roster(node, incarnation, &map, pause)? else {
            return Ok(());
        };
        dataplane.format()?;
        dir.set_founded(roster.clone())?;
        dataplane.announce(roster);
    }
    dataplane.open(move || _ = stop.send(Signal::SIGTERM))?;
    dir.set_running(true)?;
    dataplane.serve();
    tracing::info!("node {node} serves on {}, with CPUs {cpus:?}", own.address);

    stops.recv()?;
    dataplane.stop().with_context(|| format!("node {node} has failed"))?;
    dir.set_running(false)?;
    tracing::info!("node {node} has stopped cleanly");
    Ok(())
}

pub fn listen(address: &str, remedy: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!(
                "cannot listen on {address}: the port is in use. Stop what uses it, or {remedy}"
            )
        }
        _ => anyhow!(
            "cannot listen on {address}: {error}. Check that it is this host's, or {remedy}"
        ),
    })
}

/// One CPU. Nodes that share a host take different ones, counting from the last, since the first
/// tend to take the interrupts.
fn default_cpus(node_index: usize) -> Result<Vec<usize>> {
    let available = cpus::available().context("cannot list this host's CPUs")?;
    Ok(available.into_iter().rev().cycle().skip(node_index).take(1).collect())
}

/// Lines go through a bounded queue, and are dropped if nobody drains standard error.
fn start_log() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(1024).finish(std::io::stderr());
    tracing_subscriber::fmt().with_writer(writer).with_target(false).init();
    guard
}

/// A node whose invariant is broken must neither go on nor stop as if it were sound.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
