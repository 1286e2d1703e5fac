//! NATS JetStream, with three copies of a stream. It gets the better of its two kinds of storage, and
//! syncs neither before it answers.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tailrace_harness::{Nats, text};

use super::pipeline::{self, Protocol, line};
use crate::Options;
use crate::load::{Load, Log};
use crate::measure::Timing;

const IN_MEMORY: &str = "memory";
const GREETING: &[u8] = b"CONNECT {\"verbose\":false}\r\nSUB acks 1\r\n";

pub struct Jetstream(Nats);

impl Jetstream {
    pub fn start(options: &Options) -> Result<Self> {
        let nats = Nats::start(&options.dir)?;
        let config = json!({"name": IN_MEMORY, "storage": "memory", "num_replicas": 3});
        nats.call("CREATE", IN_MEMORY, &config.to_string()).map(|_| Self(nats))
    }
}

impl Log for Jetstream {
    fn append(&mut self, load: Load) -> Result<Timing> {
        load.best_of(&[IN_MEMORY, Nats::DIRECT], |load, stream| {
            self.0.call("PURGE", stream, "")?;
            let head = format!("PUB {stream} acks {}\r\n", load.size);
            let publish = || Publishes([head.as_bytes(), &load.value(), b"\r\n"].concat());
            pipeline::run(&self.0.address(self.0.leader_of(stream)?), GREETING, load, publish)
        })
    }
}

/// With the bytes of one.
struct Publishes(Vec<u8>);

impl Protocol for Publishes {
    fn send(&mut self, due: usize, output: &mut Vec<u8>) -> usize {
        (0..due).for_each(|_| output.extend_from_slice(&self.0));
        due
    }

    fn receive(&mut self, input: &[u8], output: &mut Vec<u8>) -> Result<Option<(usize, usize)>> {
        let Some(head) = line(input) else { return Ok(None) };
        match &head[..head.len().min(4)] {
            b"MSG " => {
                let bytes = str::from_utf8(head)?.split_whitespace().next_back();
                let end =
                    head.len() + bytes.context("a message has no length")?.parse::<usize>()? + 2;
                let Some(answer) = input.get(head.len()..end) else { return Ok(None) };
                ensure!(answer.starts_with(br#"{"stream""#), "JetStream says {}", text(answer));
                return Ok(Some((end, 1)));
            }
            b"PING" => output.extend_from_slice(b"PONG\r\n"),
            b"INFO" => {}
            _ => bail!("NATS says {}", text(head)),
        }
        Ok(Some((head.len(), 0)))
    }
}
