//! The rate of acknowledgements through the kill of the leader.

use std::collections::VecDeque;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tailrace_client::Draft;
use tailrace_harness::await_value;

use crate::Options;
use crate::report::{Chart, Scale, Series, Sheet};
use crate::site::{Bed, Shape};

const IN_FLIGHT: usize = 16;
/// Before the kill, and after it.
const MARGIN: Duration = Duration::from_millis(200);
const STEP_MS: f64 = 2.0;
/// Counted from the start of the pause.
const STEPS: std::ops::Range<i32> = -15..40;

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let mut sheet = Sheet::new("Through the kill of the leader", "Fault").noting(format!(
        "One client has {IN_FLIGHT} appends in flight. Each line is a round, which fails unless the stream has \
         as many records as were acknowledged."
    ));
    let mut series = Vec::new();
    options.each_round(|| {
        let (killed_ms, acks_ms) = timeline(options)?;
        let waits = acks_ms.array_windows().filter(|[_, after]| *after > killed_ms);
        let [paused, resumed] = waits
            .max_by(|[a, b], [c, d]| (b - a).total_cmp(&(d - c)))
            .context("no append went on")?;
        sheet.put("Leader killed", "Pause, ms", resumed - paused);
        let until =
            |step: i32| acks_ms.partition_point(|&ms| ms <= paused + f64::from(step) * STEP_MS);
        let point = |step| {
            (
                f64::from(step) * STEP_MS,
                (until(step) - until(step - 1)) as f64 * 1e3 / STEP_MS,
                String::new(),
            )
        };
        series.push(Series {
            name: format!("Round {}", series.len() + 1),
            points: STEPS.map(point).collect(),
        });
        Ok(())
    })?;
    let axes = ["From the last acknowledgement of the old view, ms", "Appends a second"];
    sheet.charts.push(Chart::new("crash", axes, [Scale::Linear; 2], series));
    Ok(vec![sheet])
}

/// The time of the kill, and that of each acknowledgement, in milliseconds.
fn timeline(options: &Options) -> Result<(f64, Vec<f64>)> {
    let mut bed = Bed::start(options, Shape::default())?;
    let (client, before) = (bed.client()?, bed.status()?);
    let (stream, mut writer) = (client.create_stream("bench")?, client.writer()?);
    let (began, mut pending, mut acks_ms) = (Instant::now(), VecDeque::new(), vec![0.0]);
    let now_ms = || began.elapsed().as_secs_f64() * 1e3;
    let killed_ms = thread::scope(|scope| {
        let killer = scope.spawn(|| {
            sleep(MARGIN);
            let killed_ms = now_ms();
            bed.kill(before.leader);
            sleep(MARGIN);
            await_value("a new view", || {
                bed.status().ok().filter(|status| status.view > before.view)
            })
            .map(|_| killed_ms)
        });
        let mut is_over = false;
        while !is_over {
            is_over = killer.is_finished();
            while pending.len() < IN_FLIGHT {
                pending.push_back(writer.submit(&[Draft::new(&stream, &[0; 128])])?);
            }
            pending.pop_front().expect("some are in flight").wait()?;
            acks_ms.push(now_ms());
        }
        killer.join().expect("it does not panic")
    })?;
    let acknowledged = (acks_ms.len() - 1 + pending.len()) as u64;
    writer.flush()?;
    let stored = client.check_tail(Some(&stream))?;
    ensure!(
        stored == acknowledged,
        "{acknowledged} appends were acknowledged, and {stored} are there"
    );
    Ok((killed_ms, acks_ms))
}
