//! A cluster of three NATS servers on loopback, and the least of a client for it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Ports, Process, await_value};

const SERVERS: u16 = 3;
/// Servers that are electing a leader do not answer at all.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Nats {
    servers: Vec<Option<Process>>,
    ports: Ports,
    dir: TempDir,
}

impl Nats {
    /// A stream of three copies on files, which is there from the start. It is also its subject.
    pub const DIRECT: &str = "direct";

    pub fn start(parent: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("nats-").tempdir_in(parent)?;
        let servers = (0..SERVERS).map(|_| None).collect();
        let mut nats = Self { servers, ports: Ports::claim()?, dir };
        (0..SERVERS).try_for_each(|server| nats.start_server(server))?;
        let config = json!({"name": Self::DIRECT, "storage": "file", "num_replicas": SERVERS});
        nats.call("CREATE", Self::DIRECT, &config.to_string())?;
        Ok(nats)
    }

    pub fn command() -> Command {
        // Debian keeps it where only root's PATH leads.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nats-server");
        command.env("PATH", path);
        command
    }

    pub fn start_server(&mut self, server: u16) -> Result<()> {
        let route = |server| format!("nats://{}", self.ports.address(SERVERS + server));
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"))?;
        let mut command = Self::command();
        command.stderr(log);
        command.args(["--addr", "127.0.0.1", "--port", &self.ports.port(server).to_string()]);
        command.args(["--name", &server.to_string(), "--cluster_name", "test", "--jetstream"]);
        command.args(["--cluster", &route(server), "--routes"]);
        command.arg(Vec::from_iter((0..SERVERS).map(route)).join(",")).arg("--store_dir");
        let process = Process::spawn(command.arg(self.dir.path().join(server.to_string())))?;
        self.servers[usize::from(server)] = Some(process);
        Ok(())
    }

    /// With SIGKILL.
    pub fn kill(&mut self, server: u16) -> Result<()> {
        let mut process = self.servers[usize::from(server)].take().context("it is not running")?;
        process.0.kill()?;
        Ok(process.0.wait().map(drop)?)
    }

    /// As `--jetstream` takes them.
    pub fn urls(&self) -> String {
        let url = |server| format!("nats://{}", self.ports.address(server));
        Vec::from_iter((0..SERVERS).map(url)).join(",")
    }

    pub fn address(&self, server: u16) -> String {
        self.ports.address(server)
    }

    pub fn connect(&self, server: u16) -> Result<NatsClient> {
        let mut stream = TcpStream::connect(self.address(server))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(ASK_TIMEOUT))?;
        let inbox = format!("_INBOX.{}", stream.local_addr()?.port());
        write!(stream, "CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n")?;
        Ok(NatsClient { connection: BufReader::new(stream), inbox })
    }

    /// A request about a stream, made again until it succeeds.
    pub fn call(&self, verb: &str, stream: &str, body: &str) -> Result<Value> {
        let (subject, mut last) = (format!("$JS.API.STREAM.{verb}.{stream}"), String::new());
        let server = self.servers.iter().position(Option::is_some).context("none is running")?;
        let ask = || self.connect(server as u16)?.request(&subject, body.as_bytes());
        let answer = await_value(&subject, || ask().map_err(|error| last = error.to_string()).ok());
        answer.context(last)
    }

    pub fn leader_of(&self, stream: &str) -> Result<u16> {
        await_value("a stream's leader", || {
            self.call("INFO", stream, "").ok()?["cluster"]["leader"].as_str()?.parse().ok()
        })
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.servers.iter_mut().flatten().for_each(|server| _ = server.0.kill());
    }
}

pub struct NatsClient {
    connection: BufReader<TcpStream>,
    inbox: String,
}

impl NatsClient {
    /// Publishes in one write, and waits for JetStream's answer.
    pub fn request(&mut self, subject: &str, payload: &[u8]) -> Result<Value> {
        let head = format!("PUB {subject} {} {}\r\n", self.inbox, payload.len());
        self.connection.get_mut().write_all(&[head.as_bytes(), payload, b"\r\n"].concat())?;
        let bytes: usize = loop {
            let mut line = String::new();
            self.connection.read_line(&mut line)?;
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["MSG", .., bytes] => break bytes.parse()?,
                ["PING"] => self.connection.get_mut().write_all(b"PONG\r\n")?,
                ["INFO", ..] => {}
                _ => bail!("the server said {line:?}"),
            }
        };
        let mut answer = vec![0; bytes + 2];
        self.connection.read_exact(&mut answer)?;
        let answer: Value = serde_json::from_slice(&answer)?;
        ensure!(answer["error"].is_null(), "{}", answer["error"]);
        Ok(answer)
    }
}
