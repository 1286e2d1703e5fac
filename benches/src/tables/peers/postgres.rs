//! PostgreSQL over TCP. A request is one write that binds and runs a prepared statement, with a
//! generic plan, and with its parameters and results in binary.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tailrace_harness::{Ports, Process, await_value, text};
use tempfile::TempDir;

use super::{KEY_FACTOR, Peer, Socket};
use crate::Options;
use crate::tables::ROW_BYTES;

/// The user and the group that it runs as in place of root, which it refuses.
const NOBODY: u32 = 65_534;
const VALUE: [u8; ROW_BYTES] = [b'x'; ROW_BYTES];
const STATEMENTS: &str = "
    PREPARE get (int8) AS SELECT value FROM read WHERE id = $1;
    PREPARE lookup (int8) AS SELECT id, value FROM read WHERE key = $1;
    PREPARE change (int8, int8, bytea) AS UPDATE written SET key = $2, value = $3 WHERE id = $1;
    PREPARE fresh (int8, int8, bytea) AS INSERT INTO written VALUES ($1, $2, $3)";

pub struct Postgres {
    pub version: String,
    /// The server stops only when this has closed, so it comes first.
    connection: Connection,
    _server: Process,
    _ports: Ports,
    _dir: TempDir,
}

impl Postgres {
    pub fn start(options: &Options, rows: u32) -> Result<Self> {
        let (ports, dir) = (Ports::claim()?, tempfile::tempdir_in(&options.dir)?);
        let is_root = dir.path().metadata()?.uid() == 0;
        if is_root {
            chown(dir.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let program = |name| {
            let mut command = Command::new(options.postgres.join(name));
            command.current_dir(dir.path()).args(["-D", "data"]);
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let made = program("initdb")
            .args(["--username=bench", "--auth=trust", "--no-locale", "--no-sync"])
            .output()
            .with_context(|| {
                format!("cannot run initdb in {:?}. See --postgres", options.postgres)
            })?;
        ensure!(made.status.success(), "initdb failed: {}", text(&made.stderr));

        let settings = [
            "--listen_addresses=127.0.0.1",
            &format!("--port={}", ports.port(0)),
            "--unix_socket_directories=",
            // Both tables with their indexes take under 500 bytes a row.
            &format!("--shared_buffers={}MB", 256 + rows / 1500),
            "--maintenance_work_mem=256MB",
            "--max_wal_size=8GB",
            "--checkpoint_timeout=1h",
            "--plan_cache_mode=force_generic_plan",
            "--jit=off",
        ];
        let log = dir.path().join("log");
        let server =
            Process::spawn(program("postgres").args(settings).stderr(File::create(&log)?))?;
        let mut connection = await_value("PostgreSQL", || Connection::open(&ports.address(0)).ok())
            .with_context(|| fs::read_to_string(&log).unwrap_or_default())?;
        connection.load(rows)?;
        let version = fs::read_to_string(dir.path().join("data/PG_VERSION"))?.trim().into();
        Ok(Self { version, connection, _server: server, _ports: ports, _dir: dir })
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

fn int8(number: u32) -> [u8; 8] {
    i64::from(number).to_be_bytes()
}

struct Connection {
    socket: Socket,
    body: Vec<u8>,
}

impl Connection {
    fn open(address: &str) -> Result<Self> {
        let mut connection = Self { socket: Socket::connect(address)?, body: Vec::new() };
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

    fn query(&mut self, sql: &str) -> Result<()> {
        self.message(b"Q", |body| body.extend(sql.bytes().chain([0])));
        self.exchange().map(drop)
    }

    /// The statement has to find or change exactly one row.
    fn execute(&mut self, statement: &str, parameters: &[&[u8]]) -> Result<()> {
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
        self.message(b"S", |_| {});
        ensure!(self.exchange()?, "PostgreSQL's {statement} did not meet exactly one row");
        Ok(())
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

    /// Sends, and reads until the server is ready again. Returns whether it counted one row.
    fn exchange(&mut self) -> Result<bool> {
        self.socket.send()?;
        let mut is_one_row = false;
        loop {
            let mut head = [0; 5];
            self.socket.input.read_exact(&mut head)?;
            let [tag, length @ ..] = head;
            self.body.resize((u32::from_be_bytes(length) as usize).saturating_sub(4), 0);
            self.socket.input.read_exact(&mut self.body)?;
            match tag {
                b'C' => is_one_row = self.body.ends_with(b" 1\0"),
                b'E' => bail!("PostgreSQL says {}", text(&self.body).replace('\0', " ")),
                b'Z' => return Ok(is_one_row),
                _ => {}
            }
        }
    }
}
