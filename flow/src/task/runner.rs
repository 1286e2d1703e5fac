//! What a task has in memory between two steps, and how that is marked and restored.

use std::rc::Rc;

use tailrace_flow_logic::Scope;
use tailrace_flow_plan::{Logic, Operator, Origin, Source};
use tailrace_wire::{Malformed, Offset, Position, Share, StreamId};
use tracing::{debug, trace};

use super::due::Due;
use super::feed::Feed;
use super::inbox::Inbox;
use super::open_batch::OpenBatch;
use super::selection::Selection;
use super::snapshot::Snapshot;
use crate::batch::{Head, Sent, Signal};
use crate::chain::Wiring;
use crate::checkpoint::{Mark, SourceMark};
use crate::envelope::LIVE;
use crate::output::Output;
use crate::progress::{Commit, Counts, Demand, Determinant, InputPlace, InputPosition};
use crate::state::State;
use crate::store::Store;
use crate::{Context, Program, Revision, Tuning, prefix};

/// Where the task will be when the step has given all that is due.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub input_position: InputPosition,
    pub signal: Signal,
    /// The batch that it finishes.
    pub batch: Option<Head>,
}

/// A checkpoint has only the places of the items that wait, so a task that starts from one reads
/// them again.
pub(super) struct Requeue {
    pub next: InputPlace,
    /// As its mark has them.
    pub first_places: Vec<InputPlace>,
}

pub(super) struct Runner {
    /// The logic that it runs, the next that it knows of, and the revision that it has to know to go on.
    pub program: Rc<Program>,
    pub next: Option<Rc<Program>>,
    pub wanted: Option<Revision>,
    /// The revision that it was made for. It halts at the next restart's.
    pub first_revision: Revision,
    pub is_halted: bool,
    /// It is a head. Its primary gives it the determinant to switch, once it rests at `switch_at`.
    pub awaits_switch: bool,
    pub switch_at: Option<Position>,
    pub has_stopped_for_switch: bool,
    /// Others wait for it to get to where it can switch, so it heeds no back-pressure.
    pub must_catch_up: bool,
    pub after_last_record: Position,
    pub number: usize,
    /// The name under which it holds its input, and then those of its stage's other tasks.
    pub cursors: Vec<String>,
    pub place_in_stage: usize,
    /// Its records of its input: all, unless that is a stream which its stage reads in turns.
    pub share: Share,
    pub head: usize,
    pub keeper: Option<usize>,
    pub wiring: Wiring,
    /// Once it has its state.
    pub input: Option<Feed>,
    pub inbox: Inbox,
    pub batch: OpenBatch,
    pub requeue: Option<Requeue>,
    pub source: SourceMark,
    pub snapshot: Option<Snapshot>,
    /// The start of the last checkpoint that it has seen a tablet end.
    pub tablet_base: Option<Offset>,
    /// With amnesia it takes only signals until it is at the first, and of the items from there to
    /// the second.
    pub forgets: (InputPosition, InputPlace),
    /// Whether it got its state as a standby, and so has had nothing hold its input.
    pub is_second: bool,
    pub state: State,
    pub output: Output,
    pub scope: Scope,
    pub scratch: Vec<u8>,
    pub due: Due,
    /// Of the step in hand, while it has more to give.
    pub ending: Option<Ending>,
}

/// Borrows what a step works with, and leaves the rest of the runner free.
macro_rules! chain {
    ($runner:ident, $watermark:expr) => {
        Chain {
            plan: &$runner.program.plan,
            wiring: &$runner.wiring,
            scope: &$runner.scope,
            watermark: $watermark,
            state: &mut $runner.state,
            output: &mut $runner.output,
            scratch: &mut $runner.scratch,
        }
    };
}
pub(super) use chain;

impl Runner {
    pub fn new(
        program: Rc<Program>,
        number: usize,
        cursor: impl Fn(usize) -> String,
        tuning: Tuning,
    ) -> Self {
        let (plan, (wiring, pipes)) = (&program.plan, Wiring::new(&program, number));
        let (stage, inbox) = (plan.stage_of(number), Inbox::new(plan, number));
        let mut output = Output::new(pipes, plan.is_precise, tuning);
        output.commit.sent = vec![Sent::default(); output.pipes.len()];
        output.commit.seen = vec![Sent::default(); inbox.count()];
        output.signal.revision = program.revision;
        let place_in_stage = number - stage.tasks.start;
        Self {
            next: None,
            wanted: None,
            first_revision: program.revision,
            is_halted: false,
            awaits_switch: false,
            switch_at: None,
            has_stopped_for_switch: false,
            must_catch_up: false,
            after_last_record: Position(0),
            number,
            cursors: [number]
                .into_iter()
                .chain(stage.tasks.clone().filter(|&other| other != number))
                .map(cursor)
                .collect(),
            place_in_stage,
            share: match &plan.head(stage).logic {
                Logic::Source(Source { origin: Origin::Stream(_), .. }) => {
                    Share { turn: place_in_stage as u32, turns: stage.tasks.len() as u32 }
                }
                _ => Share::default(),
            },
            head: stage.operators[0],
            keeper: plan.keeper(stage),
            wiring,
            input: None,
            inbox,
            batch: OpenBatch::default(),
            requeue: None,
            source: SourceMark::default(),
            snapshot: None,
            tablet_base: None,
            forgets: Default::default(),
            is_second: false,
            state: State::default(),
            output,
            scope: Scope::default(),
            scratch: Vec::new(),
            due: Due::new(plan, stage),
            ending: None,
            program,
        }
    }

    pub fn head(&self) -> &Operator {
        &self.program.plan.operators[self.head]
    }

    #[inline]
    pub fn is_source(&self) -> bool {
        self.inbox.count() == 0
    }

    #[inline]
    pub fn input_position(&self) -> InputPosition {
        self.output.progress.input_position
    }

    /// `None` in the middle of a step, of a change, of a replay, or of a wait for markers.
    pub fn mark(&self) -> Option<Mark> {
        let is_whole =
            self.state.touched.is_empty() && !self.inbox.has_marker(self.output.signal.revision);
        (self.is_at_rest() && is_whole).then(|| self.place())
    }

    pub fn place(&self) -> Mark {
        let requeued = self.requeue.as_ref().map(|requeue| requeue.first_places.clone());
        Mark {
            input_position: self.input_position(),
            signal: Signal {
                idle: if self.is_source() { 0 } else { self.output.signal.idle },
                ..self.output.signal
            },
            source: self.source.clone(),
            heard: self.inbox.heard().collect(),
            waiting: requeued.unwrap_or_else(|| self.inbox.first_places()),
            next_request: self.output.next_request,
            counts: self.output.commit.facts.counts,
        }
    }

    pub fn is_at_rest(&self) -> bool {
        // A commit may have come between a switch and the end of its step.
        let has_switched = self.wanted.is_none()
            && self.output.signal.revision >= self.output.commit.facts.revision;
        self.ending.is_none()
            && self.requeue.is_none()
            && !self.output.is_replaying()
            && self.next_determinant().is_none()
            && has_switched
    }

    pub fn restore(&mut self, mark: Option<Mark>, store: Store) -> Result<(), Malformed> {
        let streams = self.program.tasks[self.number];
        let input_position = InputPosition { offset: streams.start, ..InputPosition::default() };
        let mark = mark.unwrap_or_else(|| Mark {
            input_position,
            source: streams.source_mark(),
            ..self.place()
        });
        if [mark.heard.len(), mark.waiting.len()] != [self.inbox.count(); 2] {
            return Err(Malformed("a checkpoint of another task"));
        }
        let next = mark.first_needed();
        debug!(flow = self.program.plan.name, number = self.number, at = ?mark.input_position, revision = %mark.signal.revision, keys = store.keys, "restoring a task");
        self.requeue = (next < mark.input_position.place())
            .then_some(Requeue { next, first_places: mark.waiting });
        self.inbox.restore(&mark.heard);
        let is_source = self.is_source();
        let output = &mut self.output;
        (output.progress.input_position, output.signal, output.next_request) =
            (mark.input_position, mark.signal, mark.next_request);
        if is_source {
            output.signal.position =
                output.signal.position.max(mark.source.position_of(Position(0)));
        }
        if output.commit.facts.counts == Counts::default() {
            output.commit.facts.counts = mark.counts;
        }
        (self.source, self.after_last_record) = (mark.source, output.signal.position);
        self.wanted =
            Some(mark.signal.revision).filter(|&revision| revision != self.first_revision);
        self.state.store = store;
        // An index is made for the logic that its store was saved by.
        if self.wanted.is_none() {
            self.reindex();
        }
        Ok(())
    }

    pub fn reindex(&mut self) {
        self.state.reindex(self.keeper.map(|at| &self.program.plan.operators[at]));
    }

    pub fn open_input(&mut self, context: &mut Context) {
        let stream = self.program.tasks[self.number].input;
        let from = self
            .requeue
            .as_ref()
            .map_or(self.input_position().offset, |requeue| requeue.next.offset);
        self.input = Some(match prefix::of(self.head()).filter(|_| stream == StreamId::LOG) {
            None if matches!(&self.head().logic, Logic::Source(source) if source.gives_rows) => {
                Feed::of_rows(stream, from, context)
            }
            None => Feed::of_share(stream, from, self.share, context),
            Some(prefix) => Feed::open(stream, from, context).selecting(Selection::new(
                prefix,
                self.program.scope.clone(),
                self.cursors.clone(),
            )),
        });
    }

    pub fn selection(&self) -> Option<&Selection> {
        self.input.as_ref()?.selection.as_deref()
    }

    /// It has taken all its input below this offset. That of a prefix stays behind its last record while others' go by.
    pub fn read_until(&self) -> Offset {
        let input = self.input.as_ref().filter(|input| input.selection.is_some());
        input.map_or(self.input_position().offset, |input| input.merge.next_offset())
    }

    /// Takes a commit of its own, or of its primary.
    pub fn absorb(&mut self, commit: Commit) -> Result<(), Malformed> {
        let (taken, own) = (self.input_position().determinants, &mut self.output.commit);
        if (commit.sent.len(), commit.seen.len()) != (own.sent.len(), own.seen.len()) {
            return Err(Malformed("a commit of another task"));
        }
        // A standby may yet need determinants that its primary is done with.
        let listed =
            commit.determinants.first().map_or(u32::MAX, |determinant| determinant.number());
        own.determinants.retain(|determinant| (taken..listed).contains(&determinant.number()));
        *own = Commit {
            determinants: [&own.determinants[..], &commit.determinants].concat(),
            ..commit
        };
        Ok(())
    }

    #[inline]
    pub fn next_determinant(&self) -> Option<&Determinant> {
        let (determinants, taken) =
            (&self.output.commit.determinants, self.input_position().determinants);
        determinants
            .iter()
            .rev()
            .take_while(|determinant| determinant.number() >= taken)
            .find(|determinant| determinant.number() == taken)
    }

    pub fn add_determinant(&mut self, signal: Signal) {
        assert!(self.is_at_rest(), "a replay could not take it at the same place");
        trace!(
            flow = self.program.plan.name,
            number = self.number,
            ?signal,
            "adding a determinant"
        );
        self.output
            .commit
            .determinants
            .push(Determinant { input_position: self.input_position(), signal });
        self.output.needs_commit = true;
    }

    /// Of a source.
    pub fn set_idle(&mut self, is_idle: bool) {
        let idle = u64::from(is_idle) << self.head;
        self.output.needs_commit |= std::mem::replace(&mut self.output.signal.idle, idle) != idle;
    }

    /// What it and the tasks after it wait for, and it has not reached.
    pub fn demand(&self) -> Demand {
        let (signal, state) = (self.output.signal, &self.state);
        let positions = [
            self.switch_at,
            (!state.touched.is_empty()).then(|| signal.position.next().max(LIVE)),
            state.has_stale_rows.then_some(LIVE),
        ];
        let own = Demand {
            watermark: self.due.first_window(&state.store).unwrap_or(i64::MAX),
            position: positions.into_iter().flatten().fold(self.inbox.demand(), Position::max),
        };
        let all = self.output.pipes.iter().map(|pipe| pipe.demand).chain([own]);
        all.fold(Demand::NONE, |all, demand| all.and(demand, signal))
    }

    #[inline]
    pub fn has_forgotten(&self, place: InputPlace) -> bool {
        let (committed, until) = self.forgets;
        self.input_position() < committed || (committed.place()..until).contains(&place)
    }

    /// Whether it can take no step until it has been given a snapshot.
    #[inline]
    pub fn lacks_snapshot(&self) -> bool {
        self.output.signal.position < LIVE
            && self.snapshot.is_none()
            && self.is_source()
            && self.input.is_some()
    }
}
