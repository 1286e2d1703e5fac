//! Starting the product on loopback, and timing it with its own `tailrace bench`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::Deserializer;
use tailrace_harness::{Cluster, Fleet, text};
use tailrace_load::Measured;

use crate::Options;
use crate::measure::Timing;

pub const DURABILITIES: [&str; 2] = ["memory", "disk"];
pub const MEMORY_MODE: [&str; 2] = ["--durability", "memory"];

pub fn start(options: &Options, flags: &[&str]) -> Result<Cluster> {
    Cluster::start(&options.tailrace, &options.dir, flags)
}

/// A cluster that runs. The lines of commands have spaces between their words.
pub trait Product {
    /// A client command that is pointed at it.
    fn client_command(&self, line: &str) -> Command;

    fn bench(&self, flags: &str, duration: Duration) -> Result<Timing> {
        let log = tempfile::NamedTempFile::new()?;
        let line = format!("bench {flags} --json --duration {}us", duration.as_micros());
        let report = output_of(self.client_command(&line).arg("--histogram").arg(log.path()))?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let per_second = report["per_second"].as_f64().context("the report has no rate")?;

        let log = fs::read_to_string(log.path())?;
        let (_, histogram) = log.trim_end().rsplit_once(',').context("the log is empty")?;
        let bytes = BASE64_STANDARD.decode(histogram)?;
        let mut measured = Measured::default();
        measured.latency_ns = Deserializer::new().deserialize(&mut &bytes[..])?;
        measured.overdue = report["overdue"].as_u64().unwrap_or(0);
        measured.elapsed = Duration::try_from_secs_f64(measured.completed() as f64 / per_second)?;
        Ok(measured.into())
    }
}

impl Product for Cluster {
    fn client_command(&self, line: &str) -> Command {
        self.command(&Vec::from_iter(line.split(' ')))
    }
}

impl Product for Fleet {
    fn client_command(&self, line: &str) -> Command {
        self.command(line)
    }
}

/// The standard output of a command that has to succeed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    let arguments = Vec::from_iter(command.get_args());
    ensure!(output.status.success(), "{program:?} {arguments:?}: {}", text(&output.stderr));
    Ok(text(&output.stdout))
}
