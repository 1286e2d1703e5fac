//! PostgreSQL over TCP. A request is one write that binds and runs a prepared statement, with a
//! generic plan, and with its parameters and results in binary.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tailrace_harness::{Ports, Process, await_value, text};
use tempfile::TempDir;

use super::{KEY_FACTOR, Peer, Socket};
use crate::Options;
use crate::product::output_of;
use crate::tables::ROW_BYTES;

/// The user and the group that it runs as in place of root, which it refuses.
const NOBODY: u32 = 65_534;
const VALUE: [u8; ROW_BYTES] = [b'x'; ROW_BYTES];
const SETTINGS: [&str; 7] = [
    "--listen_addresses=127.0.0.1",
    "--unix_socket_directories=",
    "--maintenance_work_mem=256MB",
    "--max_wal_size=8GB",
    "--checkpoint_timeout=1h",
    "--plan_cache_mode=force_generic_plan",
    "--jit=off",
];
const STATEMENTS: &str = "
    PREPARE get (int8) AS SELECT value FROM read WHERE id = $1;
    PREPARE lookup (int8) AS SELECT id, value FROM read WHERE key = $1;
    PREPARE change (int8, int8, bytea) AS UPDATE written SET key = $2, value = $3 WHERE id = $1;
    PREPARE fresh (int8, int8, bytea) AS INSERT INTO written VALUES ($1, $2, $3)";

/// A directory for PostgreSQL's servers.
pub struct Site {
    programs: PathBuf,
    ports: Ports,
    dir: TempDir,
}

impl Site {
    /// Makes the data directory `data`.
    pub fn new(options: &Options) -> Result<Self> {
        let site = Self {
            programs: options.postgres.clone(),
            ports: Ports::claim()?,
            dir: tempfile::tempdir_in(&options.dir)?,
        };
        if nix::unistd::geteuid().is_root() {
            chown(site.dir.path(), Some(NOBODY), Some(NOBODY))?;
        }
        output_of(site.program("initdb", "data").args([
            "--username=bench",
            "--auth=trust",
            "--no-locale",
            "--no-sync",
        ]))
        .with_context(|| format!("initdb in {:?} has failed. See --postgres", options.postgres))?;
        Ok(site)
    }

    pub fn version(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join("data/PG_VERSION"))?.trim().into())
    }

    fn program(&self, name: &str, data: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.current_dir(self.dir.path()).args(["-D", data]);
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Makes the data directory `replica`, of a server that follows the first.
    pub fn add_replica(&self) -> Result<()> {
        let source = format!("--dbname=host=127.0.0.1 port={} user=bench", self.ports.port(0));
        output_of(self.program("pg_basebackup", "replica").args([
            &source,
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]))
        .map(drop)
    }

    /// Starts the first server, or with 1 its replica.
    pub fn serve(&self, number: u16, settings: &[&str]) -> Result<Process> {
        let (data, port) = (
            ["data", "replica"][usize::from(number)],
            format!("--port={}", self.ports.port(number)),
        );
        let log = self.dir.path().join(format!("{data}.log"));
        let mut command = self.program("postgres", data);
        let server = Process::spawn(
            command.args(SETTINGS).arg(port).args(settings).stderr(File::create(&log)?),
        )?;
        await_value("PostgreSQL", || Connection::open(&self.ports.address(number)).ok())
            .with_context(|| fs::read_to_string(&log).unwrap_or_default())?;
        Ok(server)
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(&self.ports.address(0))
    }
}

pub struct Postgres {
    pub version: String,
    /// The server stops only when this has closed, so it comes first.
    connection: Connection,
    _server: Process,
    _site: Site,
}

impl Postgres {
    pub fn start(options: &Options, rows: u32) -> Result<Self> {
        let site = Site::new(options)?;
        // Both tables with their indexes take under 500 bytes a row.
        let server = site.serve(0, &[&format!("--shared_buffers={}MB", 256 + rows / 1500)])?;
        let mut connection = site.connect()?;
        connection.load(rows)?;
        Ok(Self { version: site.version()?, connection, _server: server, _site: site })
    }

    pub fn set_synced(&mut self, is_synced: bool) -> Result<()> {
        self.connection.query(&format!("SET synchronous_commit = {is_synced}"))
    }

    pub fn get(&mut self, row: u32) -> Result<()> {
        self.connection.execute("get", &[&int8(row)])
    }

    pub fn lookup(&mut self, key: u32) -> Result<()> {
        self.connection.execute("lookup", &[&int8(key)])
    }

    pub fn update(&mut self, (row, key): (u32, u32)) -> Result<()> {
        self.connection.execute("change", &[&int8(row), &int8(key), &VALUE])
    }

    pub fn insert(&mut self, (row, key): (u32, u32)) -> Result<()> {
        self.connection.execute("fresh", &[&int8(row), &int8(key), &VALUE])
    }
}

impl Peer for Postgres {
    fn socket(&mut self) -> &mut Socket {
        &mut self.connection.socket
    }
}

pub fn int8(number: u32) -> [u8; 8] {
    i64::from(number).to_be_bytes()
}

pub struct Connection {
    socket: Socket,
    body: Vec<u8>,
    /// The last 8 bytes of each row that the latest exchange has brought.
    pub numbers: Vec<i64>,
}

#[derive(PartialEq, Eq)]
pub enum Outcome {
    OneRow,
    /// A failure to serialize, or a deadlock.
    Conflict,
    Other,
}

impl Connection {
    fn open(address: &str) -> Result<Self> {
        let mut connection =
            Self { socket: Socket::connect(address)?, body: Vec::new(), numbers: Vec::new() };
        connection
            .message(b"", |body| body.extend(b"\0\x03\0\0user\0bench\0database\0postgres\0\0"));
        connection.exchange()?;
        Ok(connection)
    }

    fn load(&mut self, rows: u32) -> Result<()> {
        for table in ["read", "written"] {
            self.query(&format!(
                "CREATE TABLE {table} AS
                     SELECT id, id * {KEY_FACTOR} % 4294967296 AS key,
                         repeat('x', {ROW_BYTES})::bytea AS value
                     FROM generate_series(0::int8, {rows} - 1) AS id;
                 ALTER TABLE {table} ADD PRIMARY KEY (id);
                 CREATE INDEX ON {table} (key)"
            ))?;
        }
        // All that a load leaves to do is done now, and the pages are brought into the buffers.
        let warm = "CREATE EXTENSION pg_prewarm;
            SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'public'::regnamespace";
        ["VACUUM (FREEZE, ANALYZE)", "CHECKPOINT", warm, STATEMENTS]
            .into_iter()
            .try_for_each(|sql| self.query(sql))
    }

    pub fn query(&mut self, sql: &str) -> Result<()> {
        self.message(b"Q", |body| body.extend(sql.bytes().chain([0])));
        self.exchange().map(drop)
    }

    /// The statement has to find or change exactly one row.
    fn execute(&mut self, statement: &str, parameters: &[&[u8]]) -> Result<()> {
        self.add(statement, parameters);
        ensure!(
            self.sync()? == Outcome::OneRow,
            "PostgreSQL's {statement} did not meet exactly one row"
        );
        Ok(())
    }

    /// For what `PREPARE` does not take. It is sent with the next [`sync`](Self::sync).
    pub fn prepare(&mut self, name: &str, sql: &str) {
        self.message(b"P", |body| body.extend(format!("{name}\0{sql}\0\0\0").bytes()));
    }

    /// The statements up to the next [`sync`](Self::sync) are one transaction, and take one round trip.
    pub fn add(&mut self, statement: &str, parameters: &[&[u8]]) {
        const ALL_BINARY: [u8; 4] = [0, 1, 0, 1];
        self.message(b"B", |body| {
            body.push(0);
            body.extend(statement.bytes().chain([0]).chain(ALL_BINARY));
            body.extend((parameters.len() as u16).to_be_bytes());
            for parameter in parameters {
                body.extend((parameter.len() as u32).to_be_bytes());
                body.extend(*parameter);
            }
            body.extend(ALL_BINARY);
        });
        self.message(b"E", |body| body.extend([0; 5]));
    }

    pub fn sync(&mut self) -> Result<Outcome> {
        self.message(b"S", |_| {});
        self.exchange()
    }

    fn message(&mut self, tag: &[u8], write_body: impl FnOnce(&mut Vec<u8>)) {
        let output = &mut self.socket.output;
        output.extend(tag);
        let start = output.len();
        output.extend([0; 4]);
        write_body(output);
        let length = (output.len() - start) as u32;
        output[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    /// Sends, and reads until the server is ready again.
    fn exchange(&mut self) -> Result<Outcome> {
        self.socket.send()?;
        self.numbers.clear();
        let mut outcome = Outcome::Other;
        loop {
            let mut head = [0; 5];
            self.socket.input.read_exact(&mut head)?;
            let [tag, length @ ..] = head;
            self.body.resize((u32::from_be_bytes(length) as usize).saturating_sub(4), 0);
            self.socket.input.read_exact(&mut self.body)?;
            match tag {
                b'C' if self.body.ends_with(b" 1\0") => outcome = Outcome::OneRow,
                b'D' => {
                    self.numbers.extend(self.body.last_chunk().copied().map(i64::from_be_bytes))
                }
                b'E' if text(&self.body).contains("\0C40") => outcome = Outcome::Conflict,
                b'E' => bail!("PostgreSQL says {}", text(&self.body).replace('\0', " ")),
                b'Z' => return Ok(outcome),
                _ => {}
            }
        }
    }
}
