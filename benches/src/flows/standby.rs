//! What each kind of standby costs, against how soon it is back.
//!
//! One task counts 100,000 keys in windows of five seconds, and echoes every hundredth record. An echo
//! can come only once the task has its state again and has caught up.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use tailrace_client::{Client, Draft, Read, Transport};
use tailrace_harness::Fleet;

use super::run_through;
use crate::Options;
use crate::report::{Chart, Scale, Series, Sheet, Target};

const PER_SECOND: u64 = 100_000;
const WINDOW: u64 = 5 * PER_SECOND;
const BURST: u64 = 4 * WINDOW;
const PAUSE: &str = "From a kill to the first new output, ms";
const CPU: &str = "More CPU time than amnesia, %";

/// With the interval of its checkpoints, and its target in milliseconds.
const MODES: [(&str, Option<u32>, Option<f64>); 7] = [
    ("amnesia", None, None),
    ("upstream", None, None),
    ("passive", Some(200), Some(500.0)),
    ("passive", Some(100), None),
    ("passive", Some(50), None),
    ("passive", Some(25), None),
    ("active", None, Some(100.0)),
];

fn record(number: u64) -> String {
    let (key, time) =
        (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 100_000, number * 1000 / PER_SECOND);
    format!(r#"{{"number":{number},"time":{time},"key":{key},"note":"{:60}"}}"#, "")
}

fn file(stream: &str, standby: &str, checkpoint_ms: Option<u32>) -> String {
    let checkpoint = checkpoint_ms.map(|ms| format!("checkpoint = '{ms}ms'")).unwrap_or_default();
    format!(
        "name = 'f'\nstandby = '{standby}'\n{checkpoint}\n[operators]
         in = {{ kind = 'source', stream = '{stream}', time = 'record.time' }}
         n = {{ kind = 'aggregate', input = 'in', key = 'record.key', window = '5s', values = {{ n = 'count()' }} }}
         hot = {{ kind = 'filter', input = 'n', where = 'record.n > 12' }}
         out = {{ kind = 'sink', input = 'hot', stream = 'hot' }}
         some = {{ kind = 'filter', input = 'in', where = 'record.number % 100 == 0' }}
         number = {{ kind = 'map', input = 'some', to = 'record.number' }}
         echo = {{ kind = 'sink', input = 'number', stream = '{stream}.echo' }}"
    )
}

/// The first half of a window comes at once, and the rest on time.
fn feed(client: &Client, sent: &AtomicU64, is_over: &AtomicBool) -> Result<()> {
    let (stream, mut writer, mut pending) =
        (client.stream("live")?, client.writer()?, VecDeque::new());
    let began = Instant::now();
    while !is_over.load(Relaxed) {
        let due = WINDOW / 2 + (began.elapsed().as_secs_f64() * PER_SECOND as f64) as u64;
        let records = Vec::from_iter((sent.load(Relaxed)..due).take(1000).map(record));
        let drafts =
            Vec::from_iter(records.iter().map(|text| Draft::new(&stream, text.as_bytes())));
        sent.fetch_add(drafts.len() as u64, Relaxed);
        pending.extend((!drafts.is_empty()).then(|| writer.submit(&drafts)).transpose()?);
        while pending
            .pop_front_if(|pending| pending.is_done())
            .map(|pending| pending.wait())
            .transpose()?
            .is_some()
        {}
        if drafts.len() < 1000 {
            sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

/// Returns the milliseconds from a kill to the first echo of a record that was sent after it, and the
/// bytes of checkpoints for each record until then.
fn kill(fleet: &mut Fleet, file: &str, round: u64) -> Result<(f64, f64)> {
    fleet.start_flow(file)?;
    let (client, sent, is_over) =
        (fleet.client(Transport::Tcp)?, AtomicU64::new(0), AtomicBool::new(false));
    let (feeder, mut echoes) = (
        fleet.client(Transport::Tcp)?,
        client.read(Read::stream(&client.stream("live.echo")?).follow())?,
    );
    let mut await_echo = |least: u64| -> Result<()> {
        while let Some(echo) = echoes.receive()? {
            if str::from_utf8(echo.value())?.parse::<u64>()? >= least {
                return Ok(());
            }
        }
        bail!("the echoes have ended")
    };
    let (victim, result) = thread::scope(|scope| {
        let feeding = scope.spawn(|| feed(&feeder, &sent, &is_over));
        let mut measure = || -> Result<_> {
            await_echo(WINDOW / 2 + PER_SECOND / 2)?;
            let before = fleet.flow_status("f")?.tasks.remove(0);
            // Each round meets the checkpoints at another point.
            await_echo(WINDOW / 2 + 3 * PER_SECOND / 2 + round * 4300)?;
            let after = fleet.flow_status("f")?.tasks.remove(0);
            let (victim, struck) = (after.node.context("it runs nowhere")?, Instant::now());
            fleet.signal(&[victim], Signal::SIGKILL)?;
            // A dying process may go on for a moment.
            await_echo(sent.load(Relaxed) + PER_SECOND / 200)?;
            let bytes = (after.checkpoint_bytes - before.checkpoint_bytes) as f64
                / (after.records_in - before.records_in) as f64;
            Ok((victim, (struck.elapsed().as_secs_f64() * 1e3, bytes)))
        };
        let result = measure();
        is_over.store(true, Relaxed);
        feeding.join().expect("it does not panic").and(result)
    })?;
    for line in ["flow delete f", "stream delete live", "stream delete live.echo"] {
        fleet.done(line)?;
    }
    fleet.end(&[victim], Signal::SIGKILL).and_then(|()| fleet.start_nodes(&[victim]))?;
    fleet.await_whole().map(|_| result)
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let (mut sheet, mut round) = (Sheet::new("Standby", "Standby"), 0);
    let interval = |ms: Option<u32>| ms.map(|ms| format!(" {ms} ms")).unwrap_or_default();
    options.each_round(|| {
        let mut fleet = super::start(options)?;
        for (standby, ms, target) in MODES {
            let (pause_ms, bytes) = kill(&mut fleet, &file("live", standby, ms), round)?;
            sheet.put_row(
                format!("{standby}{}", interval(ms)),
                [(PAUSE, pause_ms), ("Checkpoint bytes a record", bytes)],
            );
            if let Some(most) = target {
                sheet.hold(
                    format!("First new output after a kill, {standby}, ms"),
                    Target::AtMost(most),
                    pause_ms,
                );
            }
        }
        fleet.append("burst", (0..BURST).map(record))?;
        let mut least = None;
        for (standby, ms, _) in MODES {
            let (_, cpu) = run_through(&fleet, "f", &file("burst", standby, ms))?;
            fleet.done("flow delete f")?;
            sheet.put(
                format!("{standby}{}", interval(ms)),
                CPU,
                100.0 * (cpu.div_duration_f64(*least.get_or_insert(cpu)) - 1.0),
            );
        }
        round += 1;
        Ok(())
    })?;
    let series = MODES.chunk_by(|one, next| one.0 == next.0).map(|modes| {
        let point = |&(standby, ms, _): &(&str, _, _)| {
            let median = |column| {
                Some(sheet.samples(&format!("{standby}{}", interval(ms)), column)?.median())
            };
            Some((median(PAUSE)?, median(CPU)?, interval(ms)))
        };
        Series { name: modes[0].0.into(), points: modes.iter().filter_map(point).collect() }
    });
    let chart = Chart::new("standby", [PAUSE, CPU], [Scale::Linear; 2], series.collect());
    sheet.charts.push(chart);
    Ok(vec![sheet])
}
