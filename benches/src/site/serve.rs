//! The server's side of a job.

use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result};
use tailrace_harness::Process;

use super::job::{Job, Order};
use crate::echo::echo;
use crate::{corfu, report};

/// The only argument of a server.
pub const SERVE: &str = "--serve";

pub fn is_asked_to_serve() -> bool {
    std::env::args().skip(1).eq([SERVE])
}

pub fn serve() -> Result<()> {
    let line = io::stdin().lines().next().context("there is no job")??;
    let Order { address, dir, job } = serde_json::from_str(&line)?;
    let own = tempfile::Builder::new().prefix("tailrace-").tempdir_in(&dir);
    let own = own.with_context(|| format!("cannot use {} on {address}", dir.display()))?;
    let listen = || {
        let listener = TcpListener::bind(format!("{address}:0"))
            .with_context(|| format!("cannot listen on {address}"))?;
        println!("{address}:{}", listener.local_addr()?.port());
        anyhow::Ok(listener)
    };
    match job {
        Job::Describe => println!("{}", report::describe_host(&dir)),
        Job::Echo(wait) => {
            let listener = listen()?;
            thread::spawn(move || echo(listener.accept()?.0, wait));
        }
        Job::Corfu => corfu::server::spawn(listen()?, own.path())?,
        Job::Node { binary, config, id, environment } => {
            return run_node(Command::new(binary).envs(environment), &config, id, own.path());
        }
    }
    await_hang_up()
}

fn await_hang_up() -> Result<()> {
    Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?)
}

/// Its log is shown only if it has ended by itself.
fn run_node(command: &mut Command, config: &str, id: usize, dir: &Path) -> Result<()> {
    let (file, log) = (dir.join("cluster.toml"), dir.join("log"));
    fs::write(&file, config)?;
    command.args(["node", "--id", &id.to_string(), "--config"]).arg(file);
    let mut node = Process::spawn(command.stdin(Stdio::null()).stderr(File::create(&log)?))?;
    println!("{}", node.0.id());
    await_hang_up()?;
    if node.0.try_wait()?.is_some() {
        eprint!("node {id} has ended:\n{}", fs::read_to_string(log)?);
    }
    Ok(node.0.kill()?)
}
