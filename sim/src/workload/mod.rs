//! What a simulated client does: it writes and reads at once, and records all that it is told.

mod reading;
mod writing;

use std::fmt;

use tailrace_client_machines::Session;
use tailrace_history::History;
use tailrace_wire::Outbox;

use self::reading::Reading;
pub(crate) use self::reading::take_items;
use self::writing::Writing;
use crate::random::Random;
use crate::world::{MS, US};

/// Upper bounds.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub value_bytes: u64,
    pub entry_records: u64,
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
}

impl Workload {
    /// `client` keeps its writers' names apart from those of others.
    pub fn new(client: usize, pause: u64, sizes: Sizes) -> Self {
        let pace = Pace { pause, rush_until: 0, is_ending: false };
        Self { pace, writing: Writing::new(client, sizes), reading: Reading::default() }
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
        self.writing.is_idle() && self.reading.is_idle()
    }

    /// When its last acknowledged append began.
    pub fn last_success(&self) -> u64 {
        self.writing.last_success
    }

    /// Whether a reader was told that no shard has a record.
    pub fn has_missed(&self) -> bool {
        self.reading.has_missed
    }

    /// Its session is gone.
    pub fn forget(&mut self) {
        self.writing.forget();
        self.reading.forget();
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
        [self.writing.due, self.reading.due]
            .into_iter()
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
