//! Writers, readers and checks of the tail that run beside a test, and record a history.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use tailrace_client::{Client, Draft, Error, Fate, Placement, Read, Reader, Stream, Writer};
use tailrace_history::{Append, Gap, History, Item, Reading, Seen, Tail, identify, value};

use crate::await_value;

const STREAMS: [&str; 3] = ["0", "1", "2"];
/// A load ends by itself after this, if its test has not ended it.
pub(crate) const LIFETIME: Duration = Duration::from_secs(240);
/// Between rounds. It keeps a history small, and leaves the other tests some CPU.
pub(crate) const PACE: Duration = Duration::from_micros(500);

struct Shared {
    began: Instant,
    is_ending: AtomicBool,
    /// By client.
    rounds: Vec<AtomicU64>,
    history: Mutex<History>,
    errors: Mutex<Vec<Error>>,
}

impl Shared {
    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    fn goes_on(&self) -> bool {
        !self.is_ending.load(SeqCst) && self.began.elapsed() < LIFETIME
    }

    fn record<T>(&self, change: impl FnOnce(&mut History) -> T) -> T {
        change(&mut self.history.lock().expect("no thread has panicked"))
    }

    fn check<T>(&self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.errors.lock().expect("no thread has panicked").push(error)).ok()
    }
}

pub struct Load {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    /// Each client gets a thread that writes, and one that checks the tail and reads up to it.
    pub fn start(clients: Vec<Client>) -> Result<Self> {
        let (is_ending, history, errors) = Default::default();
        let rounds = clients.iter().map(|_| AtomicU64::new(0)).collect();
        let shared = Arc::new(Shared { began: Instant::now(), is_ending, rounds, history, errors });
        let mut threads = Vec::new();
        for (index, client) in clients.into_iter().enumerate() {
            let streams = STREAMS
                .map(|name| client.create_stream(name))
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
            let (own, reader) = (shared.clone(), (shared.clone(), client.clone()));
            threads.push(thread::spawn(move || write(&own, &client, &streams, index)));
            threads.push(thread::spawn(move || follow(&reader.0, &reader.1)));
        }
        Ok(Self { shared, threads })
    }

    /// Until every client has had some appends acknowledged that began after this call.
    pub fn await_progress(&self) -> Result<()> {
        let counts = || self.shared.rounds.iter().map(|count| count.load(SeqCst));
        let goals: Vec<_> = counts().map(|count| count + 20).collect();
        await_value("appends", || {
            counts().zip(&goals).all(|(count, &goal)| count >= goal).then_some(())
        })
    }

    /// Excuses the loss of the log's end, for appends that began before now.
    pub fn allow_gap(&self, positions: std::ops::Range<u64>) {
        self.shared
            .record(|history| history.gaps.push(Gap { positions, recorded: self.shared.now() }));
    }

    /// Ends the load, reads the log through `client`, and runs the checkers. Returns the errors
    /// that the clients saw.
    pub fn judge(self, client: &Client) -> Result<Vec<Error>> {
        self.judge_after(client, |_| {})
    }

    /// The same, for a log that tables, flows or other writers have used too.
    pub fn judge_among_others(self, client: &Client) -> Result<Vec<Error>> {
        self.judge_after(client, leave_others_out)
    }

    fn judge_after(mut self, client: &Client, sift: fn(&mut Reading)) -> Result<Vec<Error>> {
        self.shared.is_ending.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            ensure!(thread.join().is_ok(), "a client panicked");
        }
        let mut history = self.shared.record(std::mem::take);
        take(client.read(Read::log())?, &mut history.log)?;
        history.readings.iter_mut().chain([&mut history.log]).for_each(sift);
        for (stream, name) in (0..).zip(STREAMS) {
            let mut reading =
                Reading { stream: Some(stream), is_whole: true, ..Reading::default() };
            take(client.read(Read::stream(&client.stream(name)?))?, &mut reading)?;
            history.readings.push(reading);
        }
        let violations = history.violations();
        ensure!(violations.is_empty(), "{violations:#?}");
        ensure!(history.acknowledged() >= 200, "the load did next to nothing");
        Ok(self.shared.errors.lock().expect("no thread has panicked").clone())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, SeqCst);
    }
}

/// One writer after another, each until it fails.
fn write(shared: &Shared, client: &Client, streams: &[Stream], index: usize) {
    for name in (1_000_000 * index as u64..).take_while(|_| shared.goes_on()) {
        let Some(mut writer) = shared.check(client.writer()) else { continue };
        let mut entries = 0;
        while shared.goes_on() && round(shared, &mut writer, streams, name, &mut entries, index) {
            shared.rounds[index].fetch_add(1, SeqCst);
            thread::sleep(PACE);
        }
        let Some(last) = shared.check(writer.close()) else { continue };
        shared.record(|history| {
            let later = history.appends.range_mut((name, last + 1)..(name + 1, 0));
            later.for_each(|(_, append)| append.not_written = true);
        });
    }
}

/// Some entries in flight, and last an eager one. Returns whether all were acknowledged.
fn round(
    shared: &Shared,
    writer: &mut Writer,
    streams: &[Stream],
    name: u64,
    entries: &mut u64,
    index: usize,
) -> bool {
    // The first client is inline, the second splits, and the others take turns.
    let splits = index == 1 || index > 1 && *entries % 7 < 3;
    writer.set_placement(if splits { Placement::Split } else { Placement::Inline });
    let (mut lazy, mut eager, count) = (Vec::new(), None, [1, 12, 3, 40][index % 4]);
    let end = |entry, result: Result<Option<u64>, Error>| {
        let now = shared.now();
        shared.record(|history| {
            let append = history.appends.get_mut(&(name, entry)).expect("it was recorded");
            match &result {
                Ok(position) => (append.acknowledged, append.position) = (Some(now), *position),
                Err(error) => append.not_written = error.fate() == Some(Fate::NotWritten),
            }
        });
        shared.check(result).is_some()
    };
    let mut is_sound = true;
    for entry in (*entries + 1..).take(count) {
        let parts =
            (0..if entry % 7 == 0 { 3 } else { 1 }).map(|part| (part, (entry * entry + part) % 3));
        let values: Vec<_> =
            parts.map(|(part, stream)| (stream, value((name, entry), part, 128))).collect();
        let drafts: Vec<_> = values
            .iter()
            .map(|(stream, value)| Draft::new(&streams[*stream as usize], value))
            .collect();
        let append = Append {
            streams: values.iter().map(|pair| pair.0).collect(),
            began: shared.now(),
            ..Append::default()
        };
        shared.record(|history| history.appends.insert((name, entry), append));
        let submitted = match entry == *entries + count as u64 && entry % 5 == 0 {
            true => writer.submit_eager(&drafts).map(|pending| eager = Some((entry, pending))),
            false => writer.submit(&drafts).map(|pending| lazy.push((entry, pending))),
        };
        is_sound &= submitted.err().is_none_or(|error| end(entry, Err(error)));
    }
    *entries += count as u64;
    for (entry, pending) in lazy {
        is_sound &= end(entry, pending.wait().map(|()| None));
    }
    is_sound
        & eager.is_none_or(|(entry, pending)| {
            end(entry, pending.wait().map(|place| Some(place.position())))
        })
}

fn follow(shared: &Shared, client: &Client) {
    let mut from = 0;
    while shared.goes_on() {
        let began = shared.now();
        let Some(position) = shared.check(client.check_tail(None)) else { continue };
        let (tail, mut reading) =
            (Tail { began, ended: shared.now(), position }, Reading { from, ..Reading::default() });
        shared.check(
            client.read(Read::log().from(from)).and_then(|reader| take(reader, &mut reading)),
        );
        shared.record(|history| {
            history.tails.push(tail);
            history.readings.push(reading);
        });
        from = position;
        thread::sleep(20 * PACE);
    }
}

/// Calls all between the load's own records trimmed. The checkers then prove that none of its own is there.
fn leave_others_out(reading: &mut Reading) {
    let mut next = reading.from;
    for item in std::mem::take(&mut reading.items) {
        let positions = match &item {
            Item::Record(seen) if seen.stream != u64::MAX => seen.position..seen.position + 1,
            Item::Lost(lost) => lost.clone(),
            _ => continue,
        };
        reading
            .items
            .extend((next < positions.start).then_some(Item::Trimmed(next..positions.start)));
        reading.items.push(item);
        next = positions.end;
    }
}

fn take(mut reader: Reader, reading: &mut Reading) -> Result<(), Error> {
    loop {
        reading.items.push(match reader.receive() {
            Ok(None) => return Ok(()),
            Err(error) => (error.lost().map(Item::Lost))
                .or(error.trimmed().map(Item::Trimmed))
                .ok_or(error)?,
            Ok(Some(record)) => {
                let (name, part) = identify(record.value()).unwrap_or_default();
                let timestamp =
                    record.timestamp().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
                        as u64;
                let stream = record.stream().name().parse().unwrap_or(u64::MAX);
                Item::Record(Seen {
                    name,
                    part,
                    stream,
                    position: record.position(),
                    offset: record.offset(),
                    timestamp,
                })
            }
        });
    }
}
