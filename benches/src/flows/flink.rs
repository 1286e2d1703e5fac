//! Flink, as SQL, with a cluster inside one process.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_harness::text;

const SETTINGS: &str = include_str!("../../nexmark/settings.sql");
const RUNNER: &str = include_str!("../../nexmark/Run.java");
const LOGGING: &str = "rootLogger.level = OFF
logger.jobs.name = org.apache.flink.runtime.executiongraph.ExecutionGraph
logger.jobs.level = INFO
logger.jobs.appenderRef.out.ref = out
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %n%d{UNIX_MILLIS} %m%n";

/// Each view, with its event's name and fields. A `#` marks a number.
const VIEWS: [(&str, &str, &str); 3] = [
    ("persons", "Person", "#id name city state"),
    (
        "auctions",
        "Auction",
        "#id item_name description #initial_bid #reserve #date_time #expires #seller #category extra",
    ),
    ("bids", "Bid", "#auction #bidder #price channel url #date_time extra"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sink {
    Records,
    /// For a query whose results are updated: each change, as Debezium writes it.
    Changes,
    /// The same, gathered in mini-batches and then dropped, which is Flink's fastest way.
    Nowhere,
}

/// A database with the events and their views. It has only the fields that the query names, so that Flink parses no others.
fn declare(script: &mut String, dir: &Path, number: usize, query: &str) -> std::fmt::Result {
    let words =
        BTreeSet::from_iter(query.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    let (mut columns, mut views) = (String::new(), String::new());
    for (view, event, fields) in VIEWS.into_iter().filter(|(view, ..)| words.contains(view)) {
        let typed = fields.split(' ').map(|field| {
            field.strip_prefix('#').map_or((field, "STRING"), |name| (name, "BIGINT"))
        });
        let named = Vec::from_iter(typed.filter(|(name, _)| words.contains(name)));
        let row =
            Vec::from_iter(named.iter().map(|(name, kind)| format!("{name} {kind}"))).join(", ");
        let selected = String::from_iter(named.iter().map(|(name, _)| format!("{event}.{name}, ")));
        write!(columns, "{event} ROW<{row}>, ")?;
        writeln!(
            views,
            "CREATE VIEW {view} AS SELECT {selected}ts FROM events WHERE {event} IS NOT NULL;"
        )?;
    }
    writeln!(
        script,
        "CREATE DATABASE job{number}; USE job{number};
        CREATE TABLE events (`time` BIGINT, {columns}ts AS TO_TIMESTAMP_LTZ(`time`, 3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)
        WITH ('connector' = 'filesystem', 'path' = 'file://{}/events', 'format' = 'json');
        {views}",
        dir.display()
    )
}

/// Runs the queries in turn, on the files in `dir/events`, after a first run of the first that warms the JVM up. Returns each one's
/// time from when a task runs until the job has ended, and the directory of its output.
pub fn run(flink: &Path, dir: &Path, queries: &[(&str, Sink)]) -> Result<Vec<(Duration, PathBuf)>> {
    ensure!(flink.join("lib").is_dir(), "there is no Flink in {}. See --flink", flink.display());
    let (mut script, out) =
        (SETTINGS.replace("{dir}", &dir.display().to_string()), dir.join("out"));
    _ = fs::remove_dir_all(&out);
    for (number, &(query, sink)) in queries[..1].iter().chain(queries).enumerate() {
        let files = |format| {
            format!(
                "'filesystem', 'format' = '{format}', 'path' = 'file://{}/{number}'",
                out.display()
            )
        };
        let connector = match sink {
            Sink::Records => files("json"),
            Sink::Changes => files("debezium-json"),
            Sink::Nowhere => "'blackhole'".into(),
        };
        declare(&mut script, dir, number, query)?;
        writeln!(script, "SET 'table.exec.mini-batch.enabled' = '{}';", sink != Sink::Records)?;
        writeln!(script, "CREATE TABLE results WITH ('connector' = {connector}) AS {query};")?;
    }
    let files = [("script.sql", &*script), ("log4j.properties", LOGGING), ("Run.java", RUNNER)];
    files.iter().try_for_each(|(name, text)| fs::write(dir.join(name), text))?;
    let mut java = Command::new("java");
    for package in
        ["lang", "util", "util.concurrent", "util.concurrent.atomic", "net", "nio", "time"]
    {
        java.arg(format!("--add-opens=java.base/java.{package}=ALL-UNNAMED"));
    }
    java.args([
        "-Xms4g",
        "-Xmx4g",
        "-XX:+UseParallelGC",
        "-Dlog4j.configurationFile=log4j.properties",
        "-cp",
    ]);
    java.arg(flink.join("lib/*")).arg("Run.java").current_dir(dir);
    let output = java.output().context("cannot run java")?;

    let (log, mut began, mut times) = (text(&output.stdout), None, Vec::new());
    for (ms, event) in log.lines().filter_map(|line| line.split_once(' ')) {
        let Ok(ms) = ms.parse::<u64>() else { continue };
        if event.contains("from INITIALIZING to RUNNING") {
            began = began.or(Some(ms));
        } else if event.contains("from state RUNNING to FINISHED") {
            times.extend(began.take().map(|began| Duration::from_millis(ms - began)));
        }
    }
    let end = &log[log.floor_char_boundary(log.len().saturating_sub(2000))..];
    ensure!(times.len() == queries.len() + 1, "Flink has failed: {end}{}", text(&output.stderr));
    Ok((1..times.len()).map(|number| (times[number], out.join(number.to_string()))).collect())
}

pub fn read_output(dir: &Path, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    for file in fs::read_dir(dir)? {
        BufReader::new(File::open(file?.path())?).lines().try_for_each(|line| take(&line?))?;
    }
    Ok(())
}
