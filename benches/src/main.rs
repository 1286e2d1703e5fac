//! Measures the product beside its floors and peers, and writes a report.
//!
//! This crate is internal. `scripts/bench` and `scripts/testbed` run it, and `docs/benchmarks.md`
//! gives the method. Each [`Part`] fills some [`Sheet`](report::Sheet)s, a round at a time.

mod bindings;
mod corfu;
mod delay;
mod echo;
mod floors;
mod flows;
mod groups;
mod kafka;
mod load;
mod log;
mod measure;
mod parts;
mod peers;
mod product;
mod report;
mod site;
mod soak;
mod tables;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::parts::Part;
use crate::report::Report;
use crate::site::Host;

/// Measures Tailrace beside its floors and peers. Writes report.html, results.json and HdrHistogram
/// logs, and prints the tables as Markdown
#[derive(Parser)]
#[command(name = "scripts/bench")]
pub struct Options {
    /// What to measure [default: all up to `updates`; with --quick up to `tables`; on a testbed up to `apps`]
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// Fewer and shorter rounds on less data, which take under five minutes
    #[arg(long)]
    quick: bool,
    /// Where the report goes
    #[arg(long, value_name = "DIR", default_value = "target/report")]
    out: PathBuf,
    /// A figure is the median of this many rounds
    #[arg(long, default_value_t = 5, default_value_if("quick", "true", "2"), value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of each measurement. Those of bandwidth take twice as long, and points of curves half
    #[arg(long, default_value = "1s", default_value_if("quick", "true", "250ms"), value_parser = humantime::parse_duration)]
    duration: Duration,
    /// What `delay` adds to each round trip
    #[arg(long, default_value = "1ms", value_parser = humantime::parse_duration)]
    delay: Duration,
    /// The size of the large log, which takes twice this on the disk. `retention` writes twice
    /// this, and keeps a twentieth of that
    #[arg(long, default_value_t = 10.0)]
    gib: f64,
    /// The rows of a table [default: 1,000,000; for `ycsb` or with --quick 100,000; for `overwrite` 10,000]
    #[arg(long, default_value_if("quick", "true", "100000"), value_parser = clap::value_parser!(u32).range(1..=1_000_000_000))]
    rows: Option<u32>,
    /// How many writes `overwrite` makes
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(10..1 << 48))]
    overwrites: u64,
    /// How many events `nexmark` makes
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(200_000..))]
    events: u32,
    /// How many nodes `soak` kills. It kills one every 60 times --duration
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(3..))]
    kills: u32,
    /// A directory on the disk to measure
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// The binary to measure
    #[arg(long, default_value = "target/release/tailrace")]
    tailrace: PathBuf,
    /// The directory of the PostgreSQL to compare with. Redis, NATS and etcd come from the PATH
    #[arg(long, env = "POSTGRES_BIN", default_value = "/usr/lib/postgresql/15/bin")]
    postgres: PathBuf,
    /// The directory of the Flink to compare with, which has `lib`
    #[arg(long, env = "FLINK_HOME", default_value = "/opt/flink")]
    flink: PathBuf,
    /// A server of a testbed. It has both binaries and --dir at the same paths as this host
    #[arg(long = "host", value_name = "SSH_HOST[=ADDRESS]", hide = true)]
    hosts: Vec<Host>,
    #[arg(long, default_value = "tcp", value_parser = ["tcp", "rdma"], hide = true)]
    transport: String,
}

impl Options {
    fn is_on_loopback(&self) -> bool {
        self.hosts.is_empty()
    }

    /// By which clients reach the product.
    fn transports(&self) -> Vec<&str> {
        std::iter::once(&*self.transport).chain(self.is_on_loopback().then_some("ring")).collect()
    }

    fn each_round(&self, mut round: impl FnMut() -> Result<()>) -> Result<()> {
        (1..=self.rounds).try_for_each(|number| {
            eprintln!("  round {number} of {}", self.rounds);
            round()
        })
    }
}

fn main() -> Result<()> {
    if site::is_asked_to_serve() {
        return site::serve();
    }
    let options = Options::parse();
    if delay::is_inside() {
        return delay::run_inside(&options);
    }
    let (parts, mut report) = (Part::chosen(&options)?, Report::new(&options)?);
    // A part that fails costs only its own figures, and an interruption only the part that runs.
    report.save(&options.out)?;
    for part in parts {
        eprintln!("{part}");
        let began = Instant::now();
        match part.run(&options) {
            Ok(sheets) => report.add(&part.to_string(), sheets),
            Err(error) => {
                eprintln!("  failed: {error:#}");
                report.failures.push(format!("{part}: {error:#}"));
            }
        }
        eprintln!("  {} s", began.elapsed().as_secs());
        report.save(&options.out)?;
    }
    print!("{}", report.markdown());
    eprintln!("The report is {}", options.out.join("report.html").display());
    ensure!(report.failures.is_empty(), "{}", report.failures.join("\n"));
    Ok(())
}
