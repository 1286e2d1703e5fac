//! How long `tailrace flow update` takes behind a backlog, and what that does for latency in a surge.
//!
//! A source feeds a costly operator in other tasks, and the update changes that operator.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tailrace_client::{Draft, Read, Transport};
use tailrace_harness::Fleet;

use crate::Options;
use crate::report::Scale::{Linear, Logarithmic};
use crate::report::{Chart, Series, Sheet, Target};

const METHODS: [&str; 3] = ["fries", "epoch", "restart"];
const BACKLOGS_S: [f64; 3] = [0.5, 2.0, 10.0];
/// Of the costly operator, behind the second of the backlogs.
const TASKS: [usize; 3] = [2, 4, 8];
const COSTLY: usize = 80;
/// The seconds at which the surge begins, the update is asked for, and all ends.
const SURGE: [f64; 3] = [1.0, 3.0, 8.0];

/// The operator's cost is the square of `side`.
fn file(side: usize, tasks: usize) -> String {
    let list = format!("{:?}", Vec::from_iter(0..side));
    format!(
        "name = 'f'\n[operators]
         in = {{ kind = 'source', stream = 'in', from = 'end' }}
         check = {{ kind = 'filter', input = 'in', where = '{list}.all(i, {list}.all(j, i + j + record >= 0))', parallelism = {tasks}, chain = false }}
         out = {{ kind = 'sink', input = 'check', stream = 'out' }}"
    )
}

fn feed(fleet: &Fleet, records: usize) -> Result<()> {
    fleet.append("in", (0..records).map(|number| number.to_string()))
}

/// In records a second.
fn capacity(fleet: &Fleet, tasks: usize) -> Result<f64> {
    const RECORDS: usize = 4000;
    fleet.start_flow(&file(COSTLY, tasks)).and_then(|()| fleet.drain("f"))?;
    let began = Instant::now();
    feed(fleet, RECORDS).and_then(|()| fleet.drain("f"))?;
    let rate = RECORDS as f64 / began.elapsed().as_secs_f64();
    fleet.done("flow delete f").map(|_| rate)
}

/// Returns the milliseconds of the whole command.
fn update(fleet: &Fleet, file: &str, method: &str) -> Result<f64> {
    let (line, began) =
        (format!("flow update {} --method {method}", fleet.flow_file(file)?), Instant::now());
    fleet.done(&line).map(|_| began.elapsed().as_secs_f64() * 1e3)
}

fn delay(fleet: &Fleet, records: usize, tasks: usize, method: &str) -> Result<f64> {
    fleet.start_flow(&file(COSTLY, tasks)).and_then(|()| fleet.drain("f"))?;
    feed(fleet, records)?;
    fleet.await_flow("f", "the backlog", |flow_status| {
        flow_status.task("in").records_in == records as u64
    })?;
    let ms = update(fleet, &file(COSTLY - 1, tasks), method)?;
    fleet.done("flow delete f").map(|_| ms)
}

/// The load goes from half the capacity to twice. Each record is the microsecond at which it was due.
fn surge(fleet: &Fleet, capacity: f64, method: &str, sheet: &mut Sheet) -> Result<Series> {
    fleet.done("stream delete out")?;
    fleet.start_flow(&file(COSTLY, 1)).and_then(|()| fleet.drain("f"))?;
    let step = |at: &f64| Some(at + if *at < SURGE[0] { 2.0 } else { 0.5 } / capacity);
    let times =
        Vec::from_iter(std::iter::successors(Some(0.0), step).take_while(|&at| at < SURGE[2]));
    let (client, feeder) = (fleet.client(Transport::Tcp)?, fleet.client(Transport::Tcp)?);
    let mut output = client.read(Read::stream(&client.stream("out")?).follow())?;
    let (began, mut worst) = (Instant::now(), BTreeMap::<u32, f64>::new());
    let wait = |at: f64| sleep(Duration::from_secs_f64(at).saturating_sub(began.elapsed()));
    thread::scope(|scope| {
        let feeding = scope.spawn(|| -> Result<()> {
            let (stream, mut writer) = (feeder.stream("in")?, feeder.writer()?);
            for batch in times.chunks(10) {
                wait(batch[batch.len() - 1]);
                let texts = Vec::from_iter(batch.iter().map(|at| format!("{:.0}", at * 1e6)));
                let drafts =
                    Vec::from_iter(texts.iter().map(|text| Draft::new(&stream, text.as_bytes())));
                writer.submit(&drafts)?.wait()?;
            }
            Ok(())
        });
        let updating = scope.spawn(|| {
            wait(SURGE[1]);
            update(fleet, &file(1, 1), method).map(drop)
        });
        for _ in &times {
            let record = output.receive()?.context("the output has ended")?;
            let (due, now) = (
                str::from_utf8(record.value())?.parse::<f64>()? / 1e6,
                began.elapsed().as_secs_f64(),
            );
            let worst = worst.entry((now * 10.0) as u32).or_default();
            *worst = worst.max((now - due) * 1e3);
        }
        [feeding, updating]
            .into_iter()
            .try_for_each(|thread| thread.join().expect("it does not panic"))
    })?;
    fleet.done("flow delete f")?;
    let relieved = worst
        .iter()
        .rfind(|pair| *pair.1 > 100.0)
        .map_or(SURGE[1], |pair| f64::from(pair.0 + 1) / 10.0);
    let peak = worst.values().copied().fold(0.0, f64::max);
    sheet.put_row(
        method,
        [("Worst latency, ms", peak), ("Under 100 ms after, s", relieved - SURGE[1])],
    );
    let points = worst.into_iter().map(|(tenth, ms)| (f64::from(tenth) / 10.0, ms, String::new()));
    Ok(Series { name: method.into(), points: points.collect() })
}

pub fn run(options: &Options) -> Result<Vec<Sheet>> {
    let (fleet, mut rates) = (super::start(options)?, BTreeMap::new());
    for tasks in std::iter::once(1).chain(TASKS) {
        rates.insert(tasks, capacity(&fleet, tasks)?);
    }
    let delays = |seconds: f64, tasks: usize| {
        let each = METHODS.map(|method| {
            Ok((method, delay(&fleet, (seconds * rates[&tasks]) as usize, tasks, method)?))
        });
        each.into_iter().collect::<Result<Vec<_>>>()
    };
    let mut by_backlog = Sheet::new("An update behind a backlog, ms", "Backlog, s");
    let mut by_tasks =
        Sheet::new(format!("An update behind {} s of backlog, ms", BACKLOGS_S[1]), "Tasks");
    options.each_round(|| {
        for seconds in BACKLOGS_S {
            let delays = delays(seconds, 1)?;
            if seconds == BACKLOGS_S[2] {
                let (fries_ms, epoch_ms) = (delays[0].1, delays[1].1);
                by_backlog.hold("Update behind 10 s by fries, ms", Target::AtMost(50.0), fries_ms);
                by_backlog.hold(
                    "Update behind 10 s by epoch ÷ by fries",
                    Target::AtLeast(50.0),
                    epoch_ms / fries_ms,
                );
            }
            by_backlog.put_row(seconds, delays);
        }
        TASKS.into_iter().try_for_each(|tasks| {
            delays(BACKLOGS_S[1], tasks).map(|items| by_tasks.put_row(tasks, items))
        })
    })?;
    for (sheet, name) in [(&mut by_backlog, "update-backlog"), (&mut by_tasks, "update-tasks")] {
        sheet.plot(name, "The update's delay, ms", [Linear, Logarithmic], |_| true);
    }

    let mut in_surge = Sheet::new("An update in a surge", "Method");
    let series = METHODS
        .iter()
        .map(|method| surge(&fleet, rates[&1], method, &mut in_surge))
        .collect::<Result<_>>()?;
    let axes = ["Seconds. The surge begins at 1, and the update at 3", "From append to output, ms"];
    in_surge.charts.push(Chart::new("update-surge", axes, [Linear; 2], series));
    Ok(vec![by_backlog, by_tasks, in_surge])
}
