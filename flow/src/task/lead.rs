//! A primary: it appends what its runner gives, with the commits that go with that.

use tailrace_client_machines::{Failure, Query, Terms};
use tailrace_flow_plan::Standby;
use tailrace_wire::record::Draft;
use tailrace_wire::{EntryNumber, Monotonic, Offset, Refusal, WriterId};
use tracing::{debug, trace};

use super::Orders;
use super::agreement::Agreement;
use super::decisions::Decisions;
use super::feed::Feed;
use super::follow::{Follower, Ownership};
use super::holds::Holds;
use super::rows::Rows;
use super::runner::Runner;
use crate::chain::gap;
use crate::output::Entry;
use crate::progress::{Commit, InputPlace};
use crate::state::State;
use crate::{Context, Program, Trouble, Tuning};

/// How often it commits without precise recovery, and how often it tries a full disk.
const LOOSELY_NS: u64 = 100_000_000;
/// For how long it still tells of what ended its predecessor.
const MEMORY_NS: u64 = 3_000_000_000;

/// More writes to a table than a task can have made without a commit.
const UNCOMMITTED_ROWS_MAX: u64 = 1 << 16;

pub(super) struct Lead {
    writer: WriterId,
    /// The last that it has submitted, when that was, and the offset of the next.
    last: Commit,
    last_at: Monotonic,
    next: Offset,
    /// The progress streams of the tasks that it sends to.
    receivers: Vec<(usize, Feed)>,
    holds: Holds,
    decisions: Decisions,
    /// The entry whose timestamp is to tell the log's time.
    clock_entry: Option<EntryNumber>,
    agreement: Agreement,
    rows: Rows,
    old_trouble: Option<(String, Monotonic)>,
    resume_at: Monotonic,
    tuning: Tuning,
}

impl Runner {
    /// Goes on without the state and the input that a failure has cost it, and says so.
    fn forget(&mut self, tail: Offset, has_failed: bool) {
        let mut store = std::mem::take(&mut self.state.store);
        store.clear();
        self.state = State { store, ..State::default() };
        self.reindex();
        let facts = self.output.commit.facts;
        let committed = facts.progress.input_position.max(self.input_position());
        let tail = InputPlace { offset: if has_failed { tail } else { Offset(0) }, item: 0 };
        self.forgets = (committed, committed.place().max(tail));
        // A write that it skips must not pass for a later one with its id.
        let skipped = if has_failed { UNCOMMITTED_ROWS_MAX } else { 0 };
        self.output.next_request = facts.request_floor().plus(skipped);
        let offsets = committed.offset..self.forgets.1.offset;
        let reason = match (self.keeper, offsets.is_empty()) {
            (None, true) => None,
            (None, false) => Some("amnesia: its task has started again, and skips this input"),
            (Some(_), true) => Some("amnesia: its task has started again, without its state"),
            (Some(_), false) => {
                Some("amnesia: its task has started again without its state, and skips this input")
            }
        };
        if let Some(reason) = reason {
            debug!(name: "AmnesiaReported", "reporting what amnesia has lost");
            self.output.notice(self.wiring.errors, &gap(&self.head().name, reason, offsets));
        }
        // An inbox has to be read all the same for its signals, and a snapshot that goes on for its end.
        let until = self.forgets.1.offset;
        if self.is_source()
            && (has_failed || !self.source.has_copies)
            && until > self.input_position().offset
        {
            (self.output.progress.input_position.offset, self.source.has_copies) = (until, false);
        }
    }
}

/// Its senders read that in its commits. One that they have met already may stay there.
fn tell_demand(runner: &mut Runner) {
    if runner.is_source() {
        return;
    }
    let (new, told) = (runner.demand(), &mut runner.output.commit.facts.demand);
    if new.position > told.position || ![told.watermark, i64::MAX].contains(&new.watermark) {
        (*told, runner.output.needs_commit) = (new, true);
    }
}

impl Lead {
    pub fn new(
        runner: &mut Runner,
        (ownership, input_tail): (Ownership, Offset),
        follower: &Follower,
        (orders, old_trouble, tuning): (&Orders, Option<String>, Tuning),
        context: &mut Context,
    ) -> Self {
        if runner.is_second {
            debug!(name: "ActiveTookOver", "an active standby takes over");
        }
        debug!(task = %orders.id, epoch = ?orders.epoch, from = ?runner.input_position(), committed = ?runner.output.commit.facts.progress, has_lost_state = follower.has_lost_state, "taking a task over");
        context.session.add_writer(ownership.writer);
        context.session.writer(ownership.writer).fencing_token = ownership.fencing_token;
        let (holds, last) = (Holds::new(runner, ownership.state), runner.output.commit.clone());
        if follower.has_lost_state {
            let (reason, at) = (
                "its checkpoint is lost, with some or all of its state",
                runner.input_position().offset,
            );
            runner.output.notice(runner.wiring.errors, &gap(&runner.head().name, reason, at..at));
        }
        let has_ended =
            orders.flow.successors.is_some() && last.facts.has_ended_at(orders.flow.revision);
        if runner.head().standby == Standby::Amnesia && follower.has_committed && !has_ended {
            runner.forget(input_tail, last.facts.run == orders.flow.run);
        }
        (runner.output.commit.facts.run, runner.output.needs_commit) = (orders.flow.run, true);
        if runner.input.is_none() {
            runner.open_input(context);
        }
        let tasks = &runner.program.tasks;
        let mut receivers = Vec::from_iter(runner.output.pipes.iter().map(|pipe| pipe.task));
        receivers.sort_unstable();
        receivers.dedup();
        let follow = |task: usize| (task, Feed::open(tasks[task].progress, Offset(0), context));
        Self {
            writer: ownership.writer,
            last,
            next: ownership.progress,
            receivers: receivers.into_iter().map(follow).collect(),
            last_at: context.now,
            holds,
            decisions: Decisions::new(context.now),
            clock_entry: None,
            agreement: Agreement::default(),
            rows: Rows::new(runner, orders.id),
            old_trouble: old_trouble.map(|text| (text, context.now.plus(MEMORY_NS))),
            resume_at: Monotonic(0),
            tuning,
        }
    }

    /// `trouble` is its input's.
    pub fn exchange(
        &mut self,
        runner: &mut Runner,
        (orders, latest): (&Orders, &Program),
        trouble: Option<String>,
        context: &mut Context,
    ) -> Result<(), Trouble> {
        match context.session.writer(self.writer).failure().cloned() {
            Some(Failure::Refused(Refusal::DiskFull)) if context.has_reached(self.resume_at) => {
                debug!(task = %orders.id, "a task tries a full disk again");
                self.resume_at = context.now.plus(LOOSELY_NS);
                context.session.resume(self.writer);
            }
            Some(Failure::Refused(Refusal::DiskFull)) => return Ok(()),
            Some(failure) => {
                return Err(Trouble::Other(format!(
                    "it cannot append: {}",
                    Trouble::from(failure)
                )));
            }
            None => {}
        }
        self.hear_receivers(runner, context)?;
        self.hear_clock(context);
        self.agreement.exchange(runner, latest, context)?;
        self.decisions.exchange(runner, orders.flow.drains, context)?;
        tell_demand(runner);
        self.submit(runner, context)?;
        self.release(runner, context);
        if runner.output.sealed.is_empty() {
            self.holds.checkpoint(runner, self.next, self.tuning, context);
        }
        runner.output.needs_commit |= self.is_commit_due(runner, context);
        // What comes while an entry is in flight makes the next one larger.
        if runner.output.sealed.is_empty() && self.is_idle(context) && runner.output.has_news() {
            runner.output.seal();
        }
        self.submit(runner, context)?;

        self.release(runner, context);

        self.old_trouble.take_if(|(_, until)| context.has_reached(*until));
        let old = self.old_trouble.as_ref().map(|(text, _)| text.clone());
        let trouble = trouble.or_else(|| self.rows.trouble(context)).or(old).unwrap_or_default();
        let reads_clock = self.decisions.log_clock.wants_reading && self.clock_entry.is_none();
        if (trouble != self.last.trouble || reads_clock)
            && context.session.writer(self.writer).has_room()
        {
            if trouble != self.last.trouble {
                debug!(task = %orders.id, trouble, "what blocks a task has changed");
            }
            self.last.trouble = trouble;
            let mut entry = Entry::default();
            entry.commit = Some(self.last.clone());
            let number = self.append(
                entry,
                Terms { eager: reads_clock, ..Terms::default() },
                runner,
                context,
            )?;
            self.clock_entry = self.clock_entry.or(reads_clock.then_some(number));
        }
        Ok(())
    }

    fn hear_clock(&mut self, context: &mut Context) {
        let writer = context.session.writer(self.writer);
        let entry = self.clock_entry.take_if(|entry| *entry <= writer.complete());
        if let Some(outcome) = entry.and_then(|entry| writer.take_outcome(entry)) {
            self.decisions.log_clock.handle_reading(outcome.timestamp, context.now);
        }
    }

    fn release(&mut self, runner: &Runner, context: &mut Context) {
        let writer = context.session.writer(self.writer);
        let last = runner.output.sealed.is_empty().then(|| writer.last());
        self.holds.release(last, writer.complete(), context);
    }

    fn is_idle(&self, context: &mut Context) -> bool {
        let writer = context.session.writer(self.writer);
        writer.complete() == writer.last()
    }

    fn hear_receivers(
        &mut self,
        runner: &mut Runner,
        context: &mut Context,
    ) -> Result<(), Trouble> {
        for (task, feed) in &mut self.receivers {
            while let Some(commit) = feed.next_commit(context)? {
                for pipe in runner.output.pipes.iter_mut().filter(|pipe| pipe.task == *task) {
                    pipe.seen_bytes = commit.seen.get(pipe.channel).map_or(0, |seen| seen.bytes);
                    pipe.demand = commit.facts.demand;
                }
            }
        }
        Ok(())
    }

    /// Its senders and its standby wait for a commit, even if it has no output.
    fn is_commit_due(&self, runner: &Runner, context: &mut Context) -> bool {
        let (output, read) = (&runner.output, |commit: &Commit| {
            commit.seen.iter().map(|sent| sent.bytes).sum::<u64>()
        });
        output.progress > output.commit.facts.progress
            && (runner.program.plan.is_precise
                || output.has_turned()
                || read(&output.commit).abs_diff(read(&self.last)) >= self.tuning.window_bytes / 8
                || context.has_reached(self.last_at.plus(LOOSELY_NS)))
    }

    fn submit(&mut self, runner: &mut Runner, context: &mut Context) -> Result<(), Trouble> {
        while let Some(entry) = runner.output.sealed.front_mut() {
            let floor = self.is_idle(context).then(|| self.last.facts.request_floor());
            let Some(refused) = self.rows.write(entry, floor, runner.wiring.errors, context) else {
                break;
            };
            let later = runner.output.sealed.iter_mut().flat_map(|entry| &mut entry.commit);
            later
                .chain([&mut runner.output.commit])
                .for_each(|commit| commit.facts.counts.errors += refused);
            if !context.session.writer(self.writer).has_room() {
                break;
            }
            let entry = runner.output.sealed.pop_front().expect("it is the first");
            self.append(entry, Terms::default(), runner, context)?;
        }
        Ok(())
    }

    /// The writer must have room.
    fn append(
        &mut self,
        mut entry: Entry,
        terms: Terms,
        runner: &Runner,
        context: &mut Context,
    ) -> Result<EntryNumber, Trouble> {
        assert!(entry.rows.is_empty(), "a table has an entry's rows before the log has its commit");
        if let Some(commit) = entry.commit.take() {
            let (new, old) = (&commit.facts, &self.last.facts);
            assert!(new.watermark >= old.watermark, "a commit takes a watermark back");
            assert!(new.drains >= old.drains, "a commit takes a drain back");
            assert!(new.revision >= old.revision, "a commit takes a switch back");
            assert!(new.next_request >= old.next_request, "a commit takes a write's id back");
            trace!(flow = runner.program.plan.name, number = runner.number, offset = %self.next, progress = ?new.progress, "committing");
            self.last = Commit { trouble: std::mem::take(&mut self.last.trouble), ..commit };
            (self.last.facts.keys, self.last.facts.state_bytes) =
                (runner.state.store.keys, runner.state.store.bytes);
            let mut record = Vec::new();
            self.last.encode(&mut record);
            entry.push(Draft::new(runner.program.tasks[runner.number].progress, None, &record));
            (self.next, self.last_at) = (self.next.next(), context.now);
        }
        let submitted = context.session.submit(self.writer, entry.drafts(), terms);
        Ok(submitted.expect("it has room")?.entry)
    }

    pub fn close(&mut self, context: &mut Context) {
        self.receivers.iter().for_each(|(_, feed)| feed.close(context));
        self.holds.close(context);
        self.decisions.close(context);
        self.agreement.close(context);
        self.rows.close(context);
        let writer = context.session.remove_writer(self.writer, context.outbox);
        let request = context.session.ask(Query::CloseWriter(writer));
        context.session.abandon(request);
    }
}
