//! What a simulated client does: it writes and reads at once, and records all that it is told.

mod keeping;
mod reading;
mod writing;

use std::fmt;

use tailrace_history::History;
use tailrace_tables_session::Session;
use tailrace_wire::{Offset, Outbox, StreamId};

use self::keeping::Keeping;
pub(crate) use self::keeping::LASTING_AGE;
use self::reading::Reading;
pub(crate) use self::reading::take_items;
use self::writing::Writing;
use crate::random::Random;
use crate::time::{MS, US};

/// What a run's clients do. The sizes are upper bounds.
#[derive(Clone, Copy)]
pub(crate) struct Habits {
    pub value_bytes: u64,
    pub entry_records: u64,
    pub splits: bool,
    pub trims: bool,
    /// Conditions, and exclusive writers.
    pub contends: bool,
}

/// What one step of a workload works with.
struct Turn<'a> {
    session: &'a mut Session,
    outbox: &'a mut dyn Outbox,
    history: &'a mut History,
    random: &'a mut Random,
    now: u64,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Pace {
    /// The longest pause between two actions.
    pause: u64,
    /// Until then the pauses are very short.
    rush_until: u64,
    /// It begins nothing new.
    is_ending: bool,
}

impl Turn<'_> {
    fn after_pause(&mut self) -> u64 {
        let Pace { pause, rush_until, .. } = self.pace;
        self.now
            + self.random.spread(if self.now < rush_until { 20 * US..MS } else { pause / 8..pause })
    }
}

pub(crate) struct Workload {
    pace: Pace,
    writing: Writing,
    reading: Reading,
    keeping: Option<Keeping>,
}

impl Workload {
    /// `client` keeps its writers' names apart from those of others.
    pub fn new(client: usize, pause: u64, habits: Habits) -> Self {
        let pace = Pace { pause, rush_until: 0, is_ending: false };
        Self {
            pace,
            writing: Writing::new(client, habits),
            reading: Reading::default(),
            keeping: habits.trims.then(Keeping::default),
        }
    }

    pub fn set_pause(&mut self, pause: u64) {
        self.pace.pause = pause;
    }

    /// Has much in flight from now until `time`.
    pub fn rush(&mut self, time: u64) {
        (self.pace.rush_until, self.writing.due, self.reading.due) = (time, 0, 0);
    }

    pub fn end(&mut self) {
        self.pace.is_ending = true;
    }

    pub fn has_ended(&self) -> bool {
        self.writing.is_idle()
            && self.reading.is_idle()
            && self.keeping.iter().all(Keeping::is_idle)
    }

    /// When its last acknowledged append began.
    pub fn last_success(&self) -> u64 {
        self.writing.last_success
    }

    /// Whether one of its writers was told that it is closed, though nobody had closed it.
    pub fn was_stopped(&self) -> bool {
        self.writing.was_stopped
    }

    /// The streams and offsets of which a reader was told that no shard has them.
    pub fn missed(&self) -> &[(StreamId, Offset)] {
        &self.reading.missed
    }

    /// Its session is gone.
    pub fn forget(&mut self) {
        self.writing.forget();
        self.reading.forget();
        self.keeping.iter_mut().for_each(Keeping::forget);
    }

    /// Returns when it next has something to do.
    pub fn poll(
        &mut self,
        session: &mut Session,
        outbox: &mut dyn Outbox,
        history: &mut History,
        random: &mut Random,
        now: u64,
    ) -> u64 {
        let mut turn = Turn { session, outbox, history, random, now, pace: self.pace };
        let before = self.writing.last_success;
        self.writing.poll(&mut turn);
        // The hardest test of an acknowledgement is a check of the tail right after it.
        if self.writing.last_success > before && self.reading.is_idle() && turn.random.one_in(2) {
            self.reading.due = now;
        }
        self.reading.poll(&mut turn, &self.writing.streams);
        self.keeping.iter_mut().for_each(|keeping| keeping.poll(&mut turn));
        [self.writing.due, self.reading.due]
            .into_iter()
            .chain(self.keeping.as_ref().map(|keeping| keeping.due))
            .filter(|&due| due > now)
            .min()
            .unwrap_or(u64::MAX)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Writing { stage, last_failure, last_success, .. } = &self.writing;
        write!(
            formatter,
            "a client at {stage:?}; last success {last_success}, last failure {last_failure:?}"
        )
    }
}
