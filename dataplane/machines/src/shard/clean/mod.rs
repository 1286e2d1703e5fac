//! Giving back the space of dead records.
//!
//! The live records of some neighbouring runs are copied to a compaction output, which then takes
//! their place. One cleaning runs at a time, in slices, and each step is durable before the next:
//!
//! | Step   | On the disk                                             | After a crash, start-up       |
//! |--------|---------------------------------------------------------|-------------------------------|
//! | Mark   | The compaction output file is made                      | removes the compaction output |
//! | Copy   | The compaction output is written and sealed             | removes the compaction output |
//! | Switch | The compaction output file is removed, then the sources | removes the sources           |

mod file_queue;
#[cfg(test)]
mod rig;
mod survey;
#[cfg(test)]
mod tests;

use std::ops::Range;

use tailrace_ssd::{DiskMachine, Done, FileId, LiveBlocks, Progress, Request, StorageError, Store};
use tailrace_wire::control::Collect;
use tailrace_wire::limits::KIB;
use tailrace_wire::record::Records;
use tailrace_wire::{Malformed, Position};
use tracing::debug;

use self::file_queue::FileQueue;
use self::survey::{Choice, Survey};
use super::runs::Runs;
use crate::Tuning;
use crate::trims::Trims;

/// The least that a slice of copying is charged.
const SLICE_BYTES_MIN: usize = 8 * KIB;

enum Step {
    Mark,
    /// From the run that starts here. It has no live blocks until it is found to have live records.
    Copy(Position, Option<Box<LiveBlocks>>),
    Seal,
    Switch,
}

struct Job {
    compaction_output: Store,
    /// Those of its sources, without what a gap overrides.
    positions: Range<Position>,
    live_bytes: u64,
    step: Step,
    /// Whether space has been made since the disk last refused some.
    may_retry: bool,
}

/// Space that was made for a compaction output is not for the runs to take, and goes back to the
/// ballast.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loan {
    None,
    Open,
    Repaying,
}

pub(super) struct Cleaner {
    tuning: Tuning,
    survey: Survey,
    file_queue: FileQueue,
    job: Option<Job>,
    is_pressed: bool,
    loan: Loan,
    allowance_bytes: i64,
    records: Vec<u8>,
    /// All that it has given back.
    pub cleaned_bytes: u64,
}

impl Cleaner {
    /// `files` are those in the replica's directory.
    pub fn new(tuning: Tuning, files: &[FileId]) -> Self {
        let survey = Survey::new(tuning);
        Self {
            file_queue: FileQueue::new(files, survey.trifle_bytes().max(tuning.segment_bytes / 16)),
            survey,
            tuning,
            job: None,
            is_pressed: false,
            loan: Loan::None,
            allowance_bytes: 0,
            records: Vec::new(),
            cleaned_bytes: 0,
        }
    }

    pub fn dead_bytes(&self) -> u64 {
        self.survey.dead_bytes
    }

    pub fn handle_collect(&mut self, collect: &Collect, trims: &Trims) {
        self.is_pressed = collect.is_pressed;
        self.survey.handle_round((!trims.is_behind()).then_some(collect.trims));
    }

    /// The node's allowance is shared among its `shards`.
    pub fn handle_tick(&mut self, runs: &mut Runs, shards: usize) {
        let is_urgent = self.is_pressed || self.survey.is_behind();
        let share = self.tuning.clean_bytes_per_tick / shards / if is_urgent { 1 } else { 4 };
        self.allowance_bytes = self.allowance_bytes.min(0) + share as i64;
        if self.loan == Loan::None {
            runs.retry();
        }
    }

    /// Does a slice of work, and returns whether there was any. While `is_audited` the records have
    /// to stay as they are, unless a disk is full.
    #[inline]
    pub fn poll(&mut self, runs: &mut Runs, trims: &Trims, is_audited: bool) -> bool {
        let may_clean = !is_audited || self.is_pressed;
        match self.job.take() {
            Some(job) if may_clean || matches!(job.step, Step::Switch) => {
                self.advance(job, runs, trims)
            }
            Some(job) => self.abandon(job, runs),
            None if self.file_queue.is_idle() => self.poll_idle(runs, trims, may_clean),
            None => false,
        }
    }

    #[inline]
    fn poll_idle(&mut self, runs: &mut Runs, trims: &Trims, may_clean: bool) -> bool {
        if std::mem::replace(&mut self.loan, Loan::None) == Loan::Open {
            self.loan = Loan::Repaying;
            self.file_queue.fill_ballast();
            return true;
        }
        let Some(is_over) = self.survey.poll(runs, trims) else { return false };
        if !is_over {
            return true;
        }
        for overridden in runs.take_overridden() {
            self.file_queue.remove_run(overridden, None);
        }
        let gutted = runs.all().iter().filter(|run| run.may_have_been_razed());
        for start in Vec::from_iter(gutted.filter(|run| can_raze(run, trims)).map(Store::start)) {
            runs.raze(start).into_iter().for_each(|file| self.file_queue.remove(file));
        }
        match self.survey.choose(runs, self.is_pressed).filter(|_| may_clean) {
            Some(Choice::Rotate(start)) => runs.rotate(start, false),
            Some(Choice::Rewrite { runs: group, live_bytes }) => {
                self.begin(runs, group, live_bytes)
            }
            None if runs.written_bytes() >= self.survey.trifle_bytes() => {
                self.file_queue.fill_ballast();
            }
            None => while self.file_queue.drop_ballast() {},
        }
        true
    }

    fn begin(&mut self, runs: &Runs, group: Range<usize>, live_bytes: u64) {
        let (compaction_output, positions) =
            runs.compaction_output(group, live_bytes + live_bytes / 128);
        self.file_queue.make_empty(FileId::CompactionOutput(compaction_output.id()));
        let step = Step::Mark;
        self.job = Some(Job { compaction_output, positions, live_bytes, step, may_retry: false });
    }

    fn advance(&mut self, mut job: Job, runs: &mut Runs, trims: &Trims) -> bool {
        let is_starved = match job.step {
            Step::Mark => self.file_queue.was_refused,
            _ => job.compaction_output.is_starved(),
        };
        let worked = match job.step {
            _ if !self.file_queue.is_idle() => false,
            Step::Switch => return self.switch(job, runs),
            _ if is_starved => match self.find_space(&mut job, runs, trims) {
                true => true,
                false => return self.give_up(job, runs),
            },
            Step::Mark => {
                job.step = Step::Copy(job.positions.start, None);
                true
            }
            Step::Copy(..)
                if self.allowance_bytes <= 0 || !job.compaction_output.is_keeping_up() =>
            {
                false
            }
            Step::Copy(..) => match self.copy(&mut job, runs, trims) {
                Some(worked) => worked,
                None => return self.give_up(job, runs),
            },
            Step::Seal if job.compaction_output.is_sealed() => {
                self.file_queue.remove(FileId::CompactionOutput(job.compaction_output.id()));
                job.step = Step::Switch;
                true
            }
            Step::Seal => false,
        };
        self.job = Some(job);
        worked
    }

    /// Makes space for a compaction output that has found the disk full, and then has it try again.
    /// Returns whether there is any hope.
    fn find_space(&mut self, job: &mut Job, runs: &mut Runs, trims: &Trims) -> bool {
        if std::mem::take(&mut job.may_retry) {
            match job.step {
                Step::Mark => {
                    self.file_queue.make_empty(FileId::CompactionOutput(job.compaction_output.id()))
                }
                _ => job.compaction_output.retry(),
            }
            return true;
        }
        // Ballast that is given up in vain may never come back.
        let is_within_reach =
            self.loan == Loan::Open || job.live_bytes < self.file_queue.ballast_bytes();
        job.may_retry = is_within_reach && self.file_queue.drop_ballast();
        let dead = runs.sources(&job.positions).iter().find(|run| can_raze(run, trims));
        let dead = dead.map(Store::start);
        if !job.may_retry
            && let Some(start) = dead
        {
            runs.raze(start).into_iter().for_each(|file| self.file_queue.remove(file));
            job.may_retry = true;
        }
        if job.may_retry {
            self.loan = Loan::Open;
        }
        job.may_retry
    }

    /// Returns whether it did anything, or `None` if a source is damaged.
    fn copy(&mut self, job: &mut Job, runs: &mut Runs, trims: &Trims) -> Option<bool> {
        let Step::Copy(start, live_blocks) = &mut job.step else { return None };
        let (source, before) = (runs.run_mut(*start), |stream| trims.before(stream));
        if live_blocks.is_none() && !source.is_dead(before) {
            *live_blocks = Some(Box::new(LiveBlocks::new(job.positions.end)));
        }
        self.records.clear();
        let progress = live_blocks
            .as_mut()
            .map(|live_blocks| source.sift(live_blocks, before, &mut self.records));
        match progress.unwrap_or(Ok(Progress::CaughtUp)).ok()? {
            Progress::Waiting => return Some(false),
            Progress::Moved => {
                let mut moved_bytes = self.records.len();
                for_each_live(&self.records, trims, |live| {
                    moved_bytes += live.len();
                    job.compaction_output.append(live)
                })
                .ok()?;
                self.allowance_bytes -= moved_bytes.max(SLICE_BYTES_MIN) as i64;
            }
            Progress::CaughtUp => {
                live_blocks
                    .iter_mut()
                    .for_each(|live_blocks| source.release_live_blocks(live_blocks));
                job.step = Step::Copy(source.end(), None);
                if source.end() >= job.positions.end {
                    job.compaction_output.conclude(runs.sources(&job.positions), job.positions.end);
                    job.step = Step::Seal;
                }
            }
        }
        Some(true)
    }

    fn switch(&mut self, job: Job, runs: &mut Runs) -> bool {
        let before = runs.written_bytes();
        let sources = runs.replace(&job.positions, job.compaction_output);
        self.cleaned_bytes += before.saturating_sub(runs.written_bytes());
        debug!(name: "RunCleaned", "cleaned a run");
        if sources.len() > 1 {
            debug!(name: "RunsMerged", runs = sources.len(), "merged runs");
        }
        sources.into_iter().for_each(|source| self.file_queue.remove_run(source, None));
        self.records = Vec::new();
        self.survey.begin();
        true
    }

    fn give_up(&mut self, job: Job, runs: &mut Runs) -> bool {
        runs.sources(&job.positions).iter().for_each(|source| self.survey.shun(source.id()));
        self.abandon(job, runs)
    }

    fn abandon(&mut self, Job { compaction_output, mut step, .. }: Job, runs: &mut Runs) -> bool {
        debug!(name: "CleaningUndone", "dropped an unfinished compaction");
        if let Step::Copy(start, Some(live_blocks)) = &mut step {
            runs.run_mut(*start).release_live_blocks(live_blocks);
        }
        let file = FileId::CompactionOutput(compaction_output.id());
        self.file_queue.remove_run(compaction_output, Some(file));
        self.survey.begin();
        true
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.file_queue
            .poll_request()
            .or_else(|| self.job.as_mut()?.compaction_output.poll_request())
    }

    /// Takes what is done for the cleaner or for the runs.
    pub fn handle_done(&mut self, done: Done, runs: &mut Runs) -> Result<(), StorageError> {
        let Some(done) = self.file_queue.handle_done(done)? else { return Ok(()) };
        match self.job.as_mut().filter(|job| Some(job.compaction_output.id()) == done.file.run()) {
            Some(job) => job.compaction_output.handle_done(done),
            None => runs.handle_done(done),
        }
    }
}

/// A run that is all dead is known by its index alone.
fn can_raze(run: &Store, trims: &Trims) -> bool {
    run.is_sealed()
        && run.is_quiet()
        && !run.is_razed()
        && run.is_dead(|stream| trims.before(stream))
}

/// Calls `visit` with the records that are not trimmed, neighbours together.
pub(super) fn for_each_live(
    records: &[u8],
    trims: &Trims,
    mut visit: impl FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let mut live = 0..0;
    for record in Records(records) {
        let record = record?;
        let end = live.end + record.bytes().len();
        if record.header.offset < trims.before(record.header.stream) {
            visit(&records[std::mem::replace(&mut live, end..end)])?;
        }
        live.end = end;
    }
    visit(&records[live])
}
