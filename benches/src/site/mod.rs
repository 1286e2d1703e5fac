//! Where servers run: on loopback, or on the hosts of a testbed.
//!
//! Either way a server is this program again, which reads its [`Job`] from standard input and prints one
//! line. When its input closes, it kills what it has started and removes its files. So no server outlives
//! the suite or its SSH connection, and no text of a job passes through a shell.

mod bed;
mod job;
mod serve;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

pub use self::bed::{Bed, Shape};
pub use self::job::Job;
use self::job::Order;
use self::serve::SERVE;
pub use self::serve::{is_asked_to_serve, serve};
use crate::Options;

#[derive(Clone)]
pub struct Host {
    /// As `ssh` takes it.
    pub name: String,
    /// Where its servers listen.
    address: String,
}

impl FromStr for Host {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let without_user = text.rsplit('@').next().unwrap_or(text);
        let (name, address) = text.split_once('=').unwrap_or((text, without_user));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._:[]".contains(letter);
        ensure!(!address.is_empty() && address.chars().all(is_plain), "{address:?} is no address");
        Ok(Self { name: name.into(), address: address.into() })
    }
}

/// Of the server with this index. Servers take the hosts in turn.
fn host(options: &Options, index: usize) -> Option<&Host> {
    options.hosts.get(index.checked_rem(options.hosts.len())?)
}

fn address(options: &Options, index: usize) -> &str {
    host(options, index).map_or("127.0.0.1", |host| &host.address)
}

/// It ends when this is dropped.
pub struct Server {
    process: Child,
    /// The line that it has printed. For most jobs, that is its `HOST:PORT`.
    pub greeting: String,
}

impl Server {
    pub fn start(options: &Options, index: usize, job: Job) -> Result<Self> {
        let program = std::env::current_exe()?;
        let mut command = Command::new(&program);
        if let Some(host) = host(options, index) {
            let path = program.to_str().context("this program's path is not UTF-8")?;
            command = Command::new("ssh");
            command.args(["-T", "-o", "BatchMode=yes", "--", &host.name]);
            command.arg(format!("'{}'", path.replace('\'', r"'\''")));
        }
        let process = command.arg(SERVE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut server = Self { process, greeting: String::new() };
        let order =
            Order { address: address(options, index).into(), dir: options.dir.clone(), job };
        let (Some(input), Some(output)) = (&mut server.process.stdin, &mut server.process.stdout)
        else {
            unreachable!("both are piped")
        };
        // If this fails, so does the next step.
        let _ = input.write_all((serde_json::to_string(&order)? + "\n").as_bytes());
        BufReader::new(output).read_line(&mut server.greeting)?;
        ensure!(server.greeting.pop().is_some(), "a server did not start on {}", order.address);
        Ok(server)
    }

    /// Does not wait.
    fn kill(&mut self) {
        self.process.stdin = None;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let _ = self.process.wait();
    }
}
