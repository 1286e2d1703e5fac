//! Redis streams with one replica. An append is `XADD` and `WAIT 1`, sent in one write from a
//! buffer made beforehand, which no client library can better.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_harness::{Ports, Process, await_value};
use tempfile::TempDir;

use crate::Options;
use crate::measure::{Timing, time};

pub struct Redis {
    connection: BufReader<TcpStream>,
    _servers: [Process; 2],
    _ports: Ports,
    _dir: TempDir,
}

fn command(words: &[&str]) -> String {
    let words: Vec<_> = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}

/// A server on loopback that takes no snapshots.
pub fn server(options: &Options, port: u16, dir: &Path) -> Command {
    let mut command = Command::new(&options.redis);
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    command.arg("--dir").arg(dir).stdout(Stdio::null());
    command
}

impl Redis {
    /// With `syncing`, both servers sync their log before they answer.
    pub fn start(options: &Options, syncing: bool) -> Result<Self> {
        let (ports, dir) = (Ports::claim()?, tempfile::tempdir_in(&options.dir)?);
        let spawn = |index: u16, extra: &[&str]| {
            let own = dir.path().join(index.to_string());
            std::fs::create_dir(&own)?;
            let mut command = server(options, ports.port(index), &own);
            command.args([
                "--appendonly",
                if syncing { "yes" } else { "no" },
                "--appendfsync",
                "always",
            ]);
            command.args(["--auto-aof-rewrite-percentage", "0", "--repl-diskless-sync-delay", "0"]);
            Process::spawn(command.args(extra))
        };
        let primary = spawn(0, &[])?;
        let stream = await_value("Redis to listen", || TcpStream::connect(ports.address(0)).ok())?;
        stream.set_nodelay(true)?;
        let replica = spawn(1, &["--replicaof", "127.0.0.1", &ports.port(0).to_string()])?;
        Ok(Self {
            connection: BufReader::new(stream),
            _servers: [replica, primary],
            _ports: ports,
            _dir: dir,
        })
    }

    /// Appends `batch` values of 128 bytes at a time, with one `WAIT` for all of them.
    pub fn append(&mut self, batch: usize, duration: Duration) -> Result<Timing> {
        let add = command(&["XADD", "bench", "*", "v", &"x".repeat(128)]);
        let request = add.repeat(batch) + &command(&["WAIT", "1", "30000"]);
        let mut line = String::new();
        let timing = time(duration, || {
            self.connection.get_mut().write_all(request.as_bytes())?;
            for _ in 0..2 * batch + 1 {
                line.clear();
                self.connection.read_line(&mut line)?;
                ensure!(!line.starts_with('-'), "Redis says {line}");
            }
            ensure!(line == ":1\r\n", "Redis's replica did not acknowledge");
            Ok(())
        })?;
        Ok(Timing { per_second: timing.per_second * batch as f64, ..timing })
    }
}
