//! Redis streams with one replica. An append is `XADD`, and `WAIT 1`.
//!
//! `WAIT` stops its connection, so all the appends that fall due meanwhile share the next one.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use tailrace_harness::{Ports, Process, await_value, text};
use tempfile::TempDir;

use super::pipeline::{self, Protocol, line};
use crate::Options;
use crate::load::{Load, Log};
use crate::measure::Timing;

pub struct Redis {
    _servers: [Process; 2],
    ports: Ports,
    _dir: TempDir,
}

pub fn command(words: &[&str]) -> Vec<u8> {
    let words: Vec<_> = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{}", words.len(), words.concat()).into()
}

/// A server on loopback that takes no snapshots.
pub fn server(port: u16, dir: &Path) -> Command {
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    command.arg("--dir").arg(dir).stdout(Stdio::null());
    command
}

impl Redis {
    pub fn address(&self) -> String {
        self.ports.address(0)
    }

    /// With `is_syncing`, both servers sync their log before they answer.
    pub fn start(options: &Options, is_syncing: bool) -> Result<Self> {
        let (ports, dir) = (Ports::claim()?, tempfile::tempdir_in(&options.dir)?);
        let spawn = |index: u16, extra: &[&str]| {
            let own = dir.path().join(index.to_string());
            std::fs::create_dir(&own)?;
            let mut command = server(ports.port(index), &own);
            command.args(["--appendonly", if is_syncing { "yes" } else { "no" }]);
            command.args(["--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]);
            command.args(["--repl-diskless-sync-delay", "0", "--shutdown-on-sigterm", "now force"]);
            Process::spawn(command.args(extra))
        };
        let primary = spawn(0, &[])?;
        await_value("Redis to listen", || TcpStream::connect(ports.address(0)).ok())?;
        let replica = spawn(1, &["--replicaof", "127.0.0.1", &ports.port(0).to_string()])?;
        Ok(Self { _servers: [replica, primary], ports, _dir: dir })
    }
}

impl Log for Redis {
    fn append(&mut self, load: Load) -> Result<Timing> {
        let protocol = || Batches {
            add: command(&["XADD", "bench", "*", "v", &text(&load.value())]),
            wait: command(&["WAIT", "1", "30000"]),
            in_flight: 0,
        };
        pipeline::run(&self.ports.address(0), &command(&["FLUSHALL"]), load, protocol)
    }
}

struct Batches {
    add: Vec<u8>,
    wait: Vec<u8>,
    in_flight: usize,
}

impl Protocol for Batches {
    fn send(&mut self, due: usize, output: &mut Vec<u8>) -> usize {
        if due == 0 || self.in_flight > 0 {
            return 0;
        }
        (0..due).for_each(|_| output.extend_from_slice(&self.add));
        output.extend_from_slice(&self.wait);
        self.in_flight = due;
        due
    }

    fn receive(&mut self, input: &[u8], _: &mut Vec<u8>) -> Result<Option<(usize, usize)>> {
        Ok(match line(input) {
            None => None,
            Some(line @ b":1\r\n") => Some((line.len(), std::mem::take(&mut self.in_flight))),
            Some(line @ [b'+' | b'$' | b'0'..=b'9', ..]) => Some((line.len(), 0)),
            Some(line) => bail!("Redis says {}", text(line)),
        })
    }
}
