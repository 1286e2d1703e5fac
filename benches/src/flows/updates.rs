//! How long `tailrace flow update` takes behind a backlog, and what that does for latency in a surge.
//!
//! A source feeds a costly operator in other tasks, and the update changes that operator.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tailrace_client::{Draft, Read, Transport};
use tailrace_harness::Fleet;

use super::plot::{Chart, Series};
use crate::Options;
use crate::measure::{median, ranged};
use crate::ratios::Target;

const METHODS: [&str; 3] = ["fries", "epoch", "restart"];
/// Seconds of backlog, and tasks of the costly operator.
const CASES: [(f64, usize); 7] =
    [(10.0, 1), (5.0, 1), (0.5, 1), (2.0, 1), (2.0, 2), (2.0, 4), (2.0, 8)];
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
    fleet.await_flow("f", "the backlog", |its| its.task("in").records_in == records as u64)?;
    let ms = update(fleet, &file(COSTLY - 1, tasks), method)?;
    fleet.done("flow delete f").map(|_| ms)
}

/// The load goes from half the capacity to twice. Each record is the microsecond at which it was due.
fn surge(fleet: &Fleet, capacity: f64, method: &str) -> Result<Series> {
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
        [feeding, updating].into_iter().try_for_each(|its| its.join().expect("it does not panic"))
    })?;
    fleet.done("flow delete f")?;
    let relieved = worst
        .iter()
        .rfind(|its| *its.1 > 100.0)
        .map_or(SURGE[1], |its| f64::from(its.0 + 1) / 10.0);
    let peak = worst.values().copied().fold(0.0, f64::max);
    println!("| `{method}` | {peak:.0} | {:.1} |", relieved - SURGE[1]);
    let points = worst.into_iter().map(|(tenth, ms)| (f64::from(tenth) / 10.0, ms, String::new()));
    Ok(Series { name: method.into(), points: points.collect() })
}

pub fn run(options: &Options) -> Result<()> {
    let (fleet, mut rates) = (super::start(options)?, BTreeMap::new());
    for tasks in [1, 2, 4, 8] {
        rates.insert(tasks, capacity(&fleet, tasks)?);
    }
    let mut rounds = vec![Vec::new(); CASES.len()];
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for ((seconds, tasks), rounds) in CASES.into_iter().zip(&mut rounds) {
            let [a, b, c] = METHODS
                .map(|method| delay(&fleet, (seconds * rates[&tasks]) as usize, tasks, method));
            rounds.push([a?, b?, c?]);
        }
    }
    println!(
        "\n| Backlog, s | Tasks | `fries`, ms | `epoch` | `restart` | `epoch` to `fries` |\n|--:|--:|--:|--:|--:|--:|"
    );
    let ratio = |its: &[f64; 3]| its[1] / its[0];
    for ((seconds, tasks), rounds) in CASES.into_iter().zip(&rounds) {
        let [epoch, restart] = [1, 2].map(|at| median(rounds, |its| its[at]));
        println!(
            "| {seconds} | {tasks} | {} | {epoch:.0} | {restart:.0} | {:.0} |",
            ranged(rounds, |its| its[0]),
            median(rounds, ratio)
        );
    }
    println!("\n| Behind 10 s | Target | Verdict |\n|---|--:|---|");
    println!(
        "| `fries`, ms | {} |",
        Target::AtMost(50.0).verdict(median(&rounds[0], |its| its[0]))
    );
    println!(
        "| `epoch` to `fries` | {} |",
        Target::AtLeast(50.0).verdict(median(&rounds[0], ratio))
    );

    let plot = |name: &str, x, place: fn((f64, usize)) -> Option<f64>| {
        let series = METHODS.iter().enumerate().map(|(at, &method)| {
            let point = |(case, rounds): (_, &Vec<[f64; 3]>)| {
                Some((place(case)?, median(rounds, |its| its[at]), String::new()))
            };
            let mut points = Vec::from_iter(CASES.into_iter().zip(&rounds).filter_map(point));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Series { name: method.into(), points }
        });
        Chart { x, y: "The update's delay, ms", is_logarithmic: true, series: series.collect() }
            .save(&options.plots.join(name))
    };
    plot("update-backlog.svg", "Backlog, s", |(seconds, tasks)| (tasks == 1).then_some(seconds))?;
    plot("update-tasks.svg", "Tasks, behind 2 s of backlog", |(seconds, tasks)| {
        (seconds == 2.0).then_some(tasks as f64)
    })?;

    println!("\n| In a surge | Worst latency, ms | Under 100 ms after, s |\n|---|--:|--:|");
    let series =
        METHODS.iter().map(|method| surge(&fleet, rates[&1], method)).collect::<Result<_>>()?;
    let (x, y) =
        ("Seconds. The surge begins at 1, and the update at 3", "From append to output, ms");
    Chart { x, y, is_logarithmic: false, series }.save(&options.plots.join("update-surge.svg"))
}
