//! Kafka's clients against Tailrace, beside its own client and perhaps beside Kafka.

mod apache;

use std::env;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tailrace_harness::Ports;

use self::apache::Apache;
use crate::Options;
use crate::product::{Product, output_of, start};
use crate::report::Sheet;
use crate::report::Target::AtMost;

/// For each second of `--duration`.
const RECORDS: f64 = 3e6;

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let python = env::var_os("TAILRACE_BENCH_PYTHON")
        .context("TAILRACE_BENCH_PYTHON is not set. Use scripts/bench")?;
    let (file, records) = (
        tempfile::NamedTempFile::new_in(&options.dir)?,
        (RECORDS * options.duration.as_secs_f64()) as u64,
    );
    let mut lines = BufWriter::new(file.as_file());
    (0..records).try_for_each(|number| writeln!(lines, "{number:0128}"))?;
    lines.flush()?;
    let p50_us = |bootstrap: &str| -> Result<f64> {
        let mut command = Command::new(&python);
        command.args(["-c", include_str!("../../kafka/produce.py"), bootstrap]);
        Ok(output_of(command.arg(options.duration.as_secs_f64().to_string()))?.trim().parse()?)
    };

    let mut sheet =
        Sheet::new("Kafka's clients", "Client").noting(format!("The file has {records} lines."));
    options.each_round(|| {
        let ports = Ports::claim()?;
        let cluster =
            start(options, &["--durability", "memory", "--kafka", &ports.port(0).to_string()])?;
        let (kafka_us, bootstrap) = (p50_us(&ports.address(0))?, ports.address(0));
        let (kcat_s, read_s) = by_kcat(&bootstrap, file.path(), records)?;
        sheet.put_row(
            "Kafka's",
            [("p50, µs", kafka_us), ("A file in, s", kcat_s), ("And out, s", read_s)],
        );
        for by in ["tcp", "ring"] {
            let own_us = cluster
                .bench(&format!("append --eager --transport {by}"), options.duration)?
                .p50_us;
            let own_s =
                seconds(cluster.command(&["append", by, "--transport", by]).arg(file.path()))?;
            sheet.put_row(
                format!("Tailrace's, by {by}"),
                [("p50, µs", own_us), ("A file in, s", own_s)],
            );
            sheet.hold(
                format!("Kafka produce p50 ÷ eager append p50 by {by}"),
                AtMost(4.0),
                kafka_us / own_us,
            );
            sheet.hold(
                format!("kcat's time for a file ÷ `append`'s by {by}"),
                AtMost(2.0),
                kcat_s / own_s,
            );
        }
        drop(cluster);
        if let Some(home) = env::var_os("KAFKA_HOME") {
            let apache = Apache::start(home.as_ref(), &options.dir)?;
            let (p50_us, (kcat_s, read_s)) =
                (p50_us(&apache.bootstrap)?, by_kcat(&apache.bootstrap, file.path(), records)?);
            sheet.put_row(
                "Kafka's, to Apache Kafka",
                [("p50, µs", p50_us), ("A file in, s", kcat_s), ("And out, s", read_s)],
            );
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}

fn seconds(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    output_of(command).map(|_| began.elapsed().as_secs_f64())
}

/// The times to produce the file, and to consume it.
fn by_kcat(bootstrap: &str, file: &Path, records: u64) -> Result<(f64, f64)> {
    let kcat = |flags: &[&str]| {
        let mut command = Command::new("kcat");
        command.args(["-q", "-b", bootstrap, "-t", "file"]).args(flags);
        command
    };
    let produce_s = seconds(kcat(&["-P", "-l"]).arg(file))?;
    let last = output_of(&mut kcat(&["-C", "-o-1", "-c1", "-f%o"]))?;
    ensure!(last == (records - 1).to_string(), "kcat's last record is at {last}");
    // By default it rests for a second whenever it has 100,000 records in hand.
    let unhurried =
        ["-C", "-f", "", "-Xqueued.min.messages=10000000", "-Xqueued.max.messages.kbytes=1000000"];
    Ok((produce_s, seconds(kcat(&unhurried).arg(format!("-c{records}")))?))
}
