//! When a primary writes a checkpoint, and what it then lets go of.

use std::collections::{BTreeMap, VecDeque};

use tailrace_flow_plan::{Logic, Origin, Source, Standby};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::record::Draft;
use tailrace_wire::{EntryNumber, Monotonic, Offset, StreamId};
use tracing::debug;

use super::runner::Runner;
use crate::checkpoint::{Mark, Saver};
use crate::output::Entry;
use crate::progress::InputPosition;
use crate::store::Store;
use crate::{Context, Script, Tuning};

const CANDIDATES_MAX: usize = 64;
/// Every commit repeats the determinants since the last checkpoint, so this many make one due.
const DETERMINANTS_MAX: u32 = 32;

/// Once the state stream is stored as far as `stored`, these streams are needed only from there on.
struct Release {
    stored: (StreamId, Offset),
    trims: Vec<(StreamId, Offset)>,
    cursors: BTreeMap<StreamId, Offset>,
    pause_ns: u64,
}

pub(super) struct Holds {
    saver: Saver,
    cursor: String,
    /// Where it was at the last checkpoint, and when the next may be.
    input_position: InputPosition,
    due: Monotonic,
    /// Where a replay from that checkpoint starts.
    needed_from: Offset,
    /// Without a saved store, a replay has to start before the oldest input of any open window. These
    /// are such places, each with the last window that was open there. The first is the one in force.
    candidates: VecDeque<(Mark, Option<i64>)>,
    /// Without a saved store, what it was left by a restart, and the input position for which that
    /// is the state.
    kept: (Store, InputPosition),
    /// That of the last checkpoint, until the log has it, with the writer's last entry since.
    unacknowledged: Option<(Release, Option<EntryNumber>)>,
    release: Option<Release>,
    releasing: Option<Script<()>>,
}

impl Holds {
    /// The runner has just been restored, if it keeps no store.
    pub fn new(runner: &Runner, state_tail: Offset) -> Self {
        Self {
            saver: Saver::new(state_tail),
            cursor: runner.cursors[0].clone(),
            input_position: runner.input_position(),
            due: Monotonic(0),
            needed_from: runner.input_position().offset,
            candidates: [(runner.place(), None)].into(),
            kept: (
                if runner.head().saves_state() {
                    Store::default()
                } else {
                    runner.state.store.clone()
                },
                runner.input_position(),
            ),
            unacknowledged: None,
            release: None,
            releasing: None,
        }
    }

    /// `next_commit` is the offset that the next will get.
    pub fn checkpoint(
        &mut self,
        runner: &mut Runner,
        next_commit: Offset,
        tuning: Tuning,
        context: &mut Context,
    ) {
        assert!(runner.output.sealed.is_empty(), "`next_commit` counts every earlier commit");
        let is_due = runner.input_position() != self.input_position
            && self.unacknowledged.is_none()
            && (runner.is_halted
                || runner.input_position().determinants
                    >= self.input_position.determinants.saturating_add(DETERMINANTS_MAX)
                || context.has_reached(self.due));
        let Some(mark) = is_due.then(|| runner.mark()).flatten() else {
            return self.release_passed(runner, tuning);
        };
        let (saves_state, streams) =
            (runner.head().saves_state(), runner.program.tasks[runner.number]);
        (self.input_position, self.due) =
            (mark.input_position, context.now.plus(runner.head().checkpoint.as_nanos() as u64));
        let mark =
            if runner.head().standby == Standby::Upstream && !saves_state && !runner.is_halted {
                self.choose(mark, runner)
            } else {
                mark
            };
        let output = &mut runner.output;
        let (kept, kept_at) = &mut self.kept;
        if mark.input_position != *kept_at {
            kept.clear();
        }
        if runner.is_halted && !saves_state {
            runner
                .state
                .store
                .all()
                .for_each(|(pane, entry)| kept.put(pane, entry.key(), entry.value()));
        }
        let store = if saves_state { &mut runner.state.store } else { kept };
        let mut saved = output.commit.facts.saved;
        let mut records = self.saver.save(&mark, store, &mut saved, tuning);
        output.commit.facts.counts.checkpoint_bytes +=
            records.iter().map(|record| record.len() as u64).sum::<u64>();
        // The mark is last, and goes with the commit that it must not be ahead of.
        let last = records.pop().expect("there is a mark");
        for record in records {
            output.sealed.push_back_mut(Entry::default()).push(Draft::new(
                streams.state,
                None,
                &record,
            ));
        }
        (output.commit.facts.saved, output.needs_commit) = (saved, true);
        output
            .commit
            .determinants
            .retain(|determinant| determinant.number() >= mark.input_position.determinants);
        output.seal();
        let entry = output.sealed.back_mut().expect("it is sealed");
        assert!(entry.commit.as_ref().is_some_and(|commit| commit.facts.saved == saved));
        entry.push(Draft::new(streams.state, None, &last));
        debug!(cursor = self.cursor, at = ?mark.input_position, base = %saved.base, bytes = saved.bytes, "writing a checkpoint");

        let commit = Offset(next_commit.since(Offset(1)));
        let mut trims = vec![(streams.state, saved.base), (streams.progress, commit)];
        let cursor = match runner.head().logic {
            // Whoever reads a tablet's stream from its start needs a checkpoint to start there.
            Logic::Source(Source { origin: Origin::Table(_), .. }) => {
                runner.tablet_base.filter(|&base| base <= mark.input_position.offset)
            }
            Logic::Source(_) => Some(mark.input_position.offset),
            _ => {
                trims.push((streams.input, mark.first_needed().offset));
                None
            }
        };
        let selection = runner.input.as_mut().and_then(|input| input.selection.as_mut());
        let cursors = match selection {
            Some(selection) => {
                selection.release(self.input_position.offset, mark.input_position.offset)
            }
            None => cursor.map(|offset| (streams.input, offset)).into_iter().collect(),
        };
        self.needed_from = mark.input_position.offset;
        let stored = (streams.state, self.saver.next);
        self.unacknowledged =
            Some((Release { stored, trims, cursors, pause_ns: tuning.release_ns }, None));
    }

    /// A prefix that has had no record since the last checkpoint needs none of the log that has gone by since.
    fn release_passed(&mut self, runner: &mut Runner, tuning: Tuning) {
        let (now, read_until, state) = (
            runner.input_position().offset,
            runner.read_until(),
            runner.program.tasks[runner.number].state,
        );
        let is_quiet = runner.selection().is_some()
            && now == self.needed_from
            && self.unacknowledged.is_none()
            && runner.is_at_rest();
        let Some(selection) =
            runner.input.as_mut().filter(|_| is_quiet).and_then(|input| input.selection.as_mut())
        else {
            return;
        };
        let cursors = selection.release(now, read_until);
        if !cursors.is_empty() {
            let release = Release {
                stored: (state, self.saver.next),
                trims: Vec::new(),
                cursors,
                pause_ns: tuning.release_ns,
            };
            self.unacknowledged = Some((release, None));
        }
    }

    /// The latest place from which a replay without state gives all that is not yet committed. It gets
    /// the windows wrong that were open there, but those have closed, and their output is suppressed.
    fn choose(&mut self, now: Mark, runner: &mut Runner) -> Mark {
        // With less in its store, a replay would take the records that were refused.
        if std::mem::take(&mut runner.state.store.has_refused) {
            self.candidates.truncate(1);
        }
        let (signal, open) = (now.signal, runner.due.last_window(&runner.state.store));
        let count = self.candidates.len();
        self.candidates.pop_back_if(|(_, last_open)| {
            count > 1 && (*last_open == open || count == CANDIDATES_MAX)
        });
        self.candidates.push_back((now, open));
        let has_closed =
            |(_, open): &(Mark, Option<i64>)| open.is_none_or(|end| end <= signal.watermark);
        let passed = self.candidates.iter().rposition(has_closed).unwrap_or(0);
        if passed > 0 && self.candidates[passed].1.is_some() {
            debug!(name: "HoldPassedWindow", "input is held for an open window");
        }
        self.candidates.drain(..passed);
        self.candidates[0].0.clone()
    }

    /// A trim outlives a gap, so it waits until the shards have the checkpoint on their disks.
    ///
    /// `last` is the writer's last entry, if that has been given all that is sealed.
    pub fn release(
        &mut self,
        last: Option<EntryNumber>,
        complete: EntryNumber,
        context: &mut Context,
    ) {
        // A successor's checkpoint may have the offsets that this one was to get.
        let is_acknowledged = |(_, entry): &mut (Release, Option<EntryNumber>)| {
            *entry = entry.or(last);
            entry.is_some_and(|entry| entry <= complete)
        };
        if let Some((mut release, _)) = self.unacknowledged.take_if(is_acknowledged) {
            if let Some(earlier) = self.release.as_mut().filter(|_| release.trims.is_empty()) {
                release.trims = std::mem::take(&mut earlier.trims);
            }
            for (stream, offset) in
                self.release.take().into_iter().flat_map(|earlier| earlier.cursors)
            {
                release.cursors.entry(stream).or_insert(offset);
            }
            self.release = Some(release);
        }
        // The next release makes up for one that has failed.
        _ = Script::poll_slot(&mut self.releasing, context);
        let Some(release) = self.release.take_if(|_| self.releasing.is_none()) else { return };
        debug!(cursor = self.cursor, trims = ?release.trims, holds = ?release.cursors, "releasing what a checkpoint has passed");
        let name = self.cursor.clone();
        self.releasing = Some(Script::new(async move |log| {
            log.stored(release.stored.0, release.stored.1).await?;
            for (stream, before) in release.trims {
                log.amend(stream, Amendment::Trim(before)).await?;
            }
            for (stream, offset) in release.cursors {
                // One stream's trouble is no cause to hold the others.
                _ = log.amend(stream, Amendment::SetCursor(&name, offset)).await;
            }
            log.pause(release.pause_ns).await;
            Ok(())
        }));
        _ = Script::poll_slot(&mut self.releasing, context);
    }

    pub fn close(&mut self, context: &mut Context) {
        self.releasing.take().into_iter().for_each(|script| script.cancel(context));
    }
}
