//! The same loop of appends in Rust, in C and in Python.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tailrace_client::{Client, Draft, Transport};

use crate::Options;
use crate::product::{MEMORY_MODE, Product, output_of, start};
use crate::report::Sheet;
use crate::report::Target::{AtLeast, AtMost};

const VALUE: [u8; 128] = [b'v'; 128];
/// As in `append.py`.
const BATCH_RECORDS: usize = 20_000;
const ENTRY_RECORDS: usize = 400;
/// A round's figure is the median of so many short turns, so that the host's moods meet all three alike.
const TURNS: u32 = 5;

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let program =
        |name| env::var_os(name).with_context(|| format!("{name} is not set. Use scripts/bench"));
    let (c, python) = (program("TAILRACE_BENCH_C")?, program("TAILRACE_BENCH_PYTHON")?);
    let mut sheet = Sheet::new("Appends by language, from one thread", "Client");
    let turn = options.duration / TURNS;
    options.each_round(|| {
        for transport in [Transport::Tcp, Transport::Ring] {
            let cluster = start(options, &MEMORY_MODE)?;
            let figure = |command: &mut Command, duration: Duration| -> Result<f64> {
                command.args([transport.to_string(), duration.as_secs_f64().to_string()]);
                Ok(output_of(command.env("TAILRACE_CLUSTER", cluster.address()))?.trim().parse()?)
            };
            let in_python = |what| {
                let mut command = Command::new(&python);
                command.args(["-c", include_str!("../bindings/append.py"), what]);
                command
            };
            let mut turns = [(); 3].map(|()| Vec::new());
            for _ in 0..TURNS {
                turns[0].push(p50_us(&cluster.client(transport)?, turn)?);
                turns[1].push(figure(&mut Command::new(&c), turn)?);
                turns[2].push(figure(&mut in_python("latency"), turn)?);
            }
            let [rust_us, c_us, python_us] = turns.map(median);
            let single = cluster.bench(
                &format!("append --transport {transport} --in-flight 4096"),
                options.duration,
            )?;
            let rust_rate =
                batched_rate(&cluster.client(transport)?, options.duration)?.max(single.per_second);
            let python_rate = figure(&mut in_python("rate"), options.duration)?;

            sheet.put_row(
                format!("Rust by {transport}"),
                [("p50, µs", rust_us), ("A second", rust_rate)],
            );
            sheet.put(format!("C by {transport}"), "p50, µs", c_us);
            sheet.put_row(
                format!("Python by {transport}"),
                [("p50, µs", python_us), ("A second", python_rate)],
            );
            sheet.hold(
                format!("Append p50 by {transport}, C ÷ Rust"),
                AtMost(1.05),
                c_us / rust_us,
            );
            sheet.hold(
                format!("Append p50 by {transport}, Python ÷ Rust"),
                AtMost(1.3),
                python_us / rust_us,
            );
            sheet.hold(
                format!("Sustained appends by {transport}, Python ÷ Rust"),
                AtLeast(0.4),
                python_rate / rust_rate,
            );
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn p50_us(client: &Client, duration: Duration) -> Result<f64> {
    let (stream, mut writer) = (client.create_stream("bench")?, client.writer()?);
    let (began, mut samples) = (Instant::now(), Vec::new());
    while samples.is_empty() || began.elapsed() < duration {
        let sent = Instant::now();
        writer.append(&stream, &VALUE)?;
        samples.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(median(samples))
}

/// With entries as large as Python makes them, and no wait between two batches.
fn batched_rate(client: &Client, duration: Duration) -> Result<f64> {
    let (stream, mut writer) = (client.create_stream("bench")?, client.writer()?);
    let (began, entry, mut count) =
        (Instant::now(), [Draft::new(&stream, &VALUE); ENTRY_RECORDS], 0);
    while count < BATCH_RECORDS || began.elapsed() < duration {
        writer.submit(&entry)?;
        count += ENTRY_RECORDS;
    }
    writer.flush()?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
