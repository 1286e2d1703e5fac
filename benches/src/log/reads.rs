//! A reader that follows the appends, at once or with a lag.
//!
//! Lazy ordering moves a cost from the append to a read that comes before the order is fixed. Each read
//! here is a call of its own, for all the records that have been acknowledged for as long as the lag.

use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tailrace_client::{Client, Draft, Read, Stream, Writer};
use tailrace_load::{Measured, Pace, Workload};

use crate::Options;
use crate::load::Load;
use crate::measure::Timing;
use crate::report::Sheet;
use crate::site::{Bed, Shape};

const VALUE: [u8; 4096] = [b'x'; _];
const PER_SECOND: f64 = 2000.0;
/// The last is past the longest that the leader waits before it orders.
const LAGS_MS: [u64; 3] = [0, 3, 15];

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("Reads with and without lag", "Appends, and the reader's lag")
        .noting(format!(
            "{PER_SECOND} appends of 4 KiB a second, one at a time. Figures are in µs."
        ));
    options.each_round(|| {
        let bed = Bed::start(options, Shape::default())?;
        for lag_ms in LAGS_MS {
            for (kind, is_eager) in [("Lazy", false), ("Eager", true)] {
                let row = format!("{kind}, {lag_ms} ms");
                let timings = follow(
                    &bed,
                    &row,
                    is_eager,
                    Duration::from_millis(lag_ms),
                    options.duration / 2,
                )?;
                for (what, timing) in ["Append", "Read"].into_iter().zip(timings) {
                    sheet.put(&row, format!("{what} p50"), timing.p50_us);
                    sheet.put(&row, format!("{what} p99"), timing.p99_us);
                    sheet.log(format!("{row} {what}"), &timing)?;
                }
            }
        }
        Ok(())
    })?;
    Ok(vec![sheet])
}

/// Each append is done as it starts, and tells the reader when that was.
struct Appends {
    writer: Writer,
    stream: Stream,
    is_eager: bool,
    acks: mpsc::Sender<Instant>,
}

impl Workload for Appends {
    fn start(&mut self) -> Result<()> {
        match self.is_eager {
            true => {
                self.writer.submit_eager(&[Draft::new(&self.stream, &VALUE)])?.wait().map(drop)?
            }
            false => self.writer.append(&self.stream, &VALUE)?,
        }
        Ok(self.acks.send(Instant::now())?)
    }

    fn is_done(&mut self) -> bool {
        true
    }

    fn wait(&mut self) -> Result<usize> {
        Ok(VALUE.len())
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}

/// Returns the appends' timing, and the reads'.
fn follow(
    bed: &Bed,
    name: &str,
    is_eager: bool,
    lag: Duration,
    duration: Duration,
) -> Result<[Timing; 2]> {
    let (client, reader, (acks, acked)) = (bed.client()?, bed.client()?, mpsc::channel());
    let (stream, mut writer) = (client.create_stream(name)?, client.writer()?);
    writer.append(&stream, &VALUE)?;
    let pace = Pace::Scheduled { per_second: PER_SECOND, clients: 1, index: 0 };
    thread::scope(|scope| {
        let reads = scope.spawn(|| read(&reader, name, acked, lag));
        let appends = Load { pace, size: VALUE.len(), duration }.drive(Appends {
            writer,
            stream,
            is_eager,
            acks,
        });
        let reads = reads.join().expect("it does not panic")?;
        Ok([appends?, reads])
    })
}

fn read(
    client: &Client,
    name: &str,
    acked: mpsc::Receiver<Instant>,
    lag: Duration,
) -> Result<Timing> {
    let (stream, began) = (client.stream(name)?, Instant::now());
    let (mut measured, mut offset, mut later) = (Measured::default(), 1, None);
    client.read(Read::stream(&stream).count(1))?.receive()?;
    while let Some(first) = later.take().or_else(|| acked.recv().ok()) {
        sleep(lag.saturating_sub(first.elapsed()));
        let mut count = 1;
        later = acked.try_iter().find(|ack| {
            let is_due = ack.elapsed() >= lag;
            count += u64::from(is_due);
            !is_due
        });
        let asked = Instant::now();
        let mut reader = client.read(Read::stream(&stream).from(offset).count(count))?;
        for _ in 0..count {
            ensure!(
                reader.receive()?.is_some_and(|record| record.offset() == offset),
                "record {offset} is missing"
            );
            offset += 1;
        }
        measured.latency_ns.record(asked.elapsed().as_nanos() as u64)?;
    }
    Ok(Measured { elapsed: began.elapsed(), ..measured }.into())
}
