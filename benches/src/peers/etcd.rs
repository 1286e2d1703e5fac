//! etcd, with three members. An append is a put of a new key, by gRPC to the leader.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Context, Result, bail};
use tailrace_harness::{Ports, Process, await_value, text};
use tempfile::TempDir;

use super::pipeline::{self, Protocol};
use crate::Options;
use crate::load::{Load, Log};
use crate::measure::Timing;

const MEMBERS: u16 = 3;

pub struct Etcd {
    members: Vec<Process>,
    ports: Ports,
    dir: TempDir,
}

impl Etcd {
    pub fn start(options: &Options, is_syncing: bool) -> Result<Self> {
        let (ports, dir) = (Ports::claim()?, tempfile::tempdir_in(&options.dir)?);
        let url = |port| format!("http://{}", ports.address(port));
        let all =
            Vec::from_iter((0..MEMBERS).map(|at| format!("{at}={}", url(MEMBERS + at)))).join(",");
        let spawn = |at: u16| {
            let (clients, peers, mut command) = (url(at), url(MEMBERS + at), Command::new("etcd"));
            command.current_dir(dir.path()).args([
                "--name",
                &at.to_string(),
                "--initial-cluster",
                &all,
            ]);
            command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
            command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
            command.args([
                "--quota-backend-bytes",
                "8000000000",
                "--logger",
                "zap",
                "--log-level",
                "error",
            ]);
            command.args((!is_syncing).then_some("--unsafe-no-fsync"));
            Process::spawn(
                command.stderr(
                    File::options().create(true).append(true).open(dir.path().join("log"))?,
                ),
            )
        };
        let members = (0..MEMBERS).map(spawn).collect::<Result<_>>()?;
        Ok(Self { members, ports, dir })
    }

    fn leader(&self) -> Result<String> {
        let leads = |address: &String| {
            let (mut stream, mut metrics) = (TcpStream::connect(address)?, String::new());
            stream.set_read_timeout(Some(tailrace_harness::PATIENCE))?;
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
            stream
                .read_to_string(&mut metrics)
                .map(|_| metrics.contains("\netcd_server_is_leader 1"))
        };
        let find = || {
            (0..MEMBERS).map(|at| self.ports.address(at)).find(|text| leads(text).unwrap_or(false))
        };
        await_value("etcd's leader", find)
            .with_context(|| fs::read_to_string(self.dir.path().join("log")).unwrap_or_default())
    }
}

impl Drop for Etcd {
    /// A leader that is asked to stop first waits for a successor.
    fn drop(&mut self) {
        self.members.iter_mut().for_each(|member| _ = member.0.kill());
    }
}

impl Log for Etcd {
    fn append(&mut self, load: Load) -> Result<Timing> {
        let mut greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        frame(&mut greeting, SETTINGS, 0, 0, &[]);
        frame(&mut greeting, WINDOW_UPDATE, 0, 0, &(i32::MAX - FIRST_WINDOW as i32).to_be_bytes());
        pipeline::run(&self.leader()?, &greeting, load, || Puts::new(&load.value()))
    }
}

// The kinds of HTTP/2's frames, and their flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const FIRST_WINDOW: usize = 65_535;

const FIELDS: [(&str, &str); 6] = [
    (":method", "POST"),
    (":scheme", "http"),
    (":path", "/etcdserverpb.KV/Put"),
    (":authority", "etcd"),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
];
/// The first request enters the fields into HPACK's table, and the others name them by their places.
const KNOWN_FIELDS: [u8; 6] = [0xc3, 0xc2, 0xc1, 0xc0, 0xbf, 0xbe];
/// In a message, after gRPC's five bytes and the key's tag and length.
const KEY: std::ops::Range<usize> = 7..15;

fn frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    output.extend([kind, flags].into_iter().chain(stream.to_be_bytes()));
    output.extend_from_slice(payload);
}

struct Puts {
    fields: Vec<u8>,
    message: Vec<u8>,
    key: u64,
    stream: u32,
    /// The bytes that the server has room for.
    window: usize,
    /// Answers whose stream has not ended. A stream that ends without one has failed.
    answers: usize,
}

impl Puts {
    fn new(value: &[u8]) -> Self {
        assert!(value.len() < 16_000, "a value has to fit one frame");
        let value_head = [0x12, value.len() as u8 | 0x80, (value.len() >> 7) as u8];
        let put = [&[0x0a, KEY.len() as u8][..], &[0; 8], &value_head, value].concat();
        let message = [&[0][..], &(put.len() as u32).to_be_bytes(), &put].concat();
        let field = |(name, value): (&str, &str)| {
            [&[0x40, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()]
                .concat()
        };
        let (fields, key) = (FIELDS.map(field).concat(), u64::from(fastrand::u32(..)) << 32);
        Self { fields, message, key, stream: 1, window: FIRST_WINDOW, answers: 0 }
    }
}

impl Protocol for Puts {
    fn send(&mut self, due: usize, output: &mut Vec<u8>) -> usize {
        let count = due.min(self.window / self.message.len());
        for _ in 0..count {
            let fields = if self.stream == 1 { &self.fields[..] } else { &KNOWN_FIELDS };
            self.message[KEY].copy_from_slice(&self.key.to_be_bytes());
            frame(output, HEADERS, END_HEADERS, self.stream, fields);
            frame(output, DATA, END_STREAM, self.stream, &self.message);
            (self.key, self.stream) = (self.key + 1, self.stream + 2);
        }
        self.window -= count * self.message.len();
        count
    }

    fn receive(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Option<(usize, usize)>> {
        let Some((&[a, b, c, kind, flags, ref stream @ ..], rest)) = input.split_first_chunk::<9>()
        else {
            return Ok(None);
        };
        let Some(payload) = rest.get(..u32::from_be_bytes([0, a, b, c]) as usize) else {
            return Ok(None);
        };
        let is_complete = kind == HEADERS && flags & END_STREAM != 0;
        match kind {
            DATA => self.answers += 1,
            HEADERS if is_complete => {
                self.answers = self.answers.checked_sub(1).context("etcd has refused a put")?
            }
            SETTINGS if flags & ACK == 0 => frame(output, SETTINGS, ACK, 0, &[]),
            PING if flags & ACK == 0 => frame(output, PING, ACK, 0, payload),
            WINDOW_UPDATE if *stream == [0; 4] => {
                self.window += u32::from_be_bytes(payload.try_into()?) as usize
            }
            RESET | GO_AWAY => bail!("etcd has given up: {:?}", text(payload)),
            _ => {}
        }
        Ok(Some((9 + payload.len(), is_complete.into())))
    }
}
