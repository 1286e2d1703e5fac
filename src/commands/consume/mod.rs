//! `tailrace consume`

mod task;

use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitStatus};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tailrace_client::{Consume, Consumer, Error, ErrorKind, Job, Stream, Verdict, within};

use self::task::Task;
use super::stream::{await_creation, find};
use crate::connection::{Connection, stream_name};
use crate::output::{counted, note};
use crate::signals;
use crate::values::duration;

/// They end the worker, once its command has ended.
const STOPS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const OTHERS: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGCHLD];
/// How long a signal may wait while the worker waits for a job.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = stream_name)]
    stream: String,
    /// The workers of one group share the records. It is made if there is none
    #[arg(long, value_name = "NAME")]
    group: String,
    /// Run by `sh -c` for each record, with the value on standard input. Exit 0 acknowledges the record
    #[arg(long, value_name = "COMMAND")]
    exec: String,
    /// Go on past the tail, and through outages
    #[arg(long)]
    follow: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The group's settings, which it keeps")]
struct Settings {
    /// When a record goes to another worker, if its own has not answered [a new group: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ack_wait: Option<Duration>,
    /// After so many a record becomes a dead letter [a new group: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: Option<u32>,
    /// The delay after a first failure. It doubles with each further one [a new group: 1s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    backoff: Option<Duration>,
    /// [a new group: STREAM.GROUP.dead]
    #[arg(long, value_name = "STREAM", value_parser = stream_name)]
    dead_letter: Option<String>,
    /// A record waits until all earlier ones with its key are done or dead
    #[arg(long)]
    ordered_by_key: bool,
    /// Where a new group starts
    #[arg(long, value_name = "OFFSET|beginning|end", default_value = "beginning", value_parser = start)]
    from: Start,
}

#[derive(Clone, Copy)]
enum Start {
    Beginning,
    Offset(u64),
    End,
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text.to_lowercase().as_str() {
        "beginning" => Ok(Start::Beginning),
        "end" => Ok(Start::End),
        _ => text.parse().map(Start::Offset).or(Err("give an offset, `beginning` or `end`")),
    }
}

impl Arguments {
    fn consume(&self, stream: &Stream) -> Consume {
        let (settings, consume) = (&self.settings, Consume::new(stream, &self.group));
        let consume = settings.ack_wait.into_iter().fold(consume, Consume::ack_wait);
        let consume = settings.max_attempts.into_iter().fold(consume, Consume::max_attempts);
        let consume = settings.backoff.into_iter().fold(consume, Consume::backoff);
        let consume =
            settings.dead_letter.as_deref().into_iter().fold(consume, Consume::dead_letter);
        let consume = if settings.ordered_by_key { consume.ordered_by_key() } else { consume };
        let consume = if self.follow { consume.follow() } else { consume };
        match settings.from {
            Start::Beginning => consume,
            Start::Offset(offset) => consume.from(offset),
            Start::End => consume.from_tail(),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let heeded = STOPS
        .into_iter()
        .filter(|&signal| signal != Signal::SIGHUP || !signals::is_ignored(signal));
    let (_, signals) = signals::catch(heeded.chain(OTHERS))?;
    let client = arguments.connection.connect()?;
    // A name with a star is meant for a prefix, which no group can share.
    let stream = match arguments.follow && !arguments.stream.ends_with('*') {
        true => await_creation(&client, &arguments.stream, || {
            if let Some(signal) = signals.try_iter().find(|signal| STOPS.contains(signal)) {
                exit_by(signal)
            }
        })?,
        false => find(&client, &arguments.stream)?,
    };
    let consumer = client.consume(arguments.consume(&stream))?;
    let mut worker = Worker { arguments, consumer, signals, stop: None, done: 0, failed: 0 };
    let worked = worker.work();
    let closed = worker.consumer.close().context("cannot leave the group");
    note(format_args!(
        "{} done, {} failed",
        counted(worker.done, "record"),
        counted(worker.failed, "attempt")
    ));
    worked.and(closed)?;
    worker.stop.map_or(Ok(()), |signal| exit_by(signal))
}

fn exit_by(signal: Signal) -> ! {
    process::exit(128 + signal as i32)
}

struct Worker<'a> {
    arguments: &'a Arguments,
    consumer: Consumer,
    signals: Receiver<Signal>,
    stop: Option<Signal>,
    done: u64,
    failed: u64,
}

impl Worker<'_> {
    fn work(&mut self) -> Result<()> {
        loop {
            if self.is_stopped() {
                return Ok(());
            }
            match within(LOOK_INTERVAL, self.consumer.receive_async()) {
                Some(Ok(Some(job))) => self.attempt(&job)?,
                Some(Ok(None)) => return Ok(()),
                Some(Err(error)) => self.get_over(error)?,
                None => {}
            }
        }
    }

    fn is_stopped(&mut self) -> bool {
        self.stop =
            self.stop.or_else(|| self.signals.try_iter().find(|signal| STOPS.contains(signal)));
        self.stop.is_some()
    }

    fn get_over(&self, error: Error) -> Result<()> {
        match error.kind() {
            ErrorKind::TooLate | ErrorKind::Lost | ErrorKind::Trimmed => note(error),
            ErrorKind::TimedOut | ErrorKind::DiskFull if self.arguments.follow => {
                note(format_args!("{error}; trying again"))
            }
            _ => return Err(error.into()),
        }
        Ok(())
    }

    fn attempt(&mut self, job: &Job) -> Result<()> {
        let task = Task::start(&self.arguments.exec, &self.arguments.group, job);
        let status = task.and_then(|task| self.watch(task, job));
        let status = status.inspect_err(|_| _ = job.settle(Verdict::Release).wait())?;
        let settled = if status.success() {
            job.ack().inspect(|()| self.done += 1)
        } else if self.is_stopped() {
            job.settle(Verdict::Release).wait()
        } else {
            let reason = match status.code() {
                Some(code) => format!("the command exited with {code}"),
                None => format!(
                    "the command was ended by signal {}",
                    status.signal().unwrap_or_default()
                ),
            };
            note(format_args!("offset {}, attempt {}: {reason}", job.offset(), job.attempt()));
            self.failed += 1;
            job.refuse(&reason)
        };
        settled.or_else(|error| self.get_over(error))
    }

    /// Keeps the job and passes signals on, until the command ends.
    fn watch(&mut self, mut task: Task, job: &Job) -> Result<ExitStatus> {
        let (mut extended_at, mut extension, mut is_lost) = (Instant::now(), None, false);
        loop {
            if let Some(status) = task.try_wait()? {
                return Ok(status);
            }
            let interval = self.consumer.ack_wait().map_or(LOOK_INTERVAL, |wait| wait / 3);
            match extension.as_mut().map(|extension| within(Duration::ZERO, extension)) {
                Some(Some(Err::<(), Error>(error)))
                    if error.kind() == ErrorKind::TooLate && error.fate().is_none() =>
                {
                    note(format_args!(
                        "offset {} has gone to another attempt: ending its command",
                        job.offset()
                    ));
                    task.signal(Signal::SIGTERM);
                    (extension, is_lost) = (None, true);
                }
                Some(Some(_)) => extension = None,
                None if !is_lost && extended_at.elapsed() >= interval => {
                    (extended_at, extension) =
                        (Instant::now(), Some(job.settle(Verdict::Extend(None))));
                }
                Some(None) | None => {}
            }
            match self
                .signals
                .recv_timeout((interval / 2).clamp(Duration::from_millis(1), LOOK_INTERVAL))
            {
                Ok(Signal::SIGCHLD) | Err(_) => {}
                Ok(signal) => {
                    self.stop = self.stop.or(STOPS.contains(&signal).then_some(signal));
                    task.signal(signal);
                }
            }
        }
    }
}
