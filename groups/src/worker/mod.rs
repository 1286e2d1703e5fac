//! One worker of a group.
//!
//! It claims records only while its program asks for some, so none waits in one worker while another is idle, and no
//! attempt is spent on a record that no program has seen. [`Worker::poll`] has to be called whenever the session has
//! news, and several times a second.

mod commands;
mod inbox;
mod outcomes;
mod source;
mod window;

use std::ops::Range;

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{Absence, Extension, Failure};
use tailrace_wire::{Monotonic, Objection, Offset, Refusal};
use tracing::debug;

use self::commands::{Commands, Purpose, Queued};
pub use self::inbox::Delivery;
use self::inbox::Inbox;
use self::outcomes::Outcomes;
pub use self::outcomes::{Outcome, Receipt};
use self::source::Source;
use crate::command::{Command, Head, Span, Verdict};
use crate::dead_letter::DeadLetter;
use crate::ids::Lease;
use crate::limits::{CLAIM_MAX, HEARTBEAT_NS, MILLISECOND_NS, OPEN_MAX, REASON_BYTES_MAX};
use crate::membership::Membership;
use crate::replica::{Checkpoint, Event, Replica, checkpoint_parts};
use crate::settings::Settings;
use crate::state::State;

/// The pause after a failure.
const RETRY_NS: u64 = 100 * MILLISECOND_NS;
const STALE_CLAIMS_MAX: u32 = 20;
/// Keeps a command far below the limit of a value.
const SPANS_MAX: usize = 16_384;

#[derive(Debug)]
pub enum Taken {
    Records(Vec<Delivery>),
    /// The group has passed these offsets, which its source does not have.
    Absent(Absence, Range<Offset>),
    /// All up to the worker's end is done, dead, or with its program.
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Loading,
    Joining,
    Working,
    Closing,
    Leaving,
    Left,
}

pub struct Worker {
    membership: Membership,
    stage: Stage,
    replica: Replica,
    commands: Commands,
    source: Source,
    inbox: Inbox,
    outcomes: Outcomes,
    /// For the program's next call.
    failure: Option<Failure>,
    resting_until: Monotonic,
    next_heartbeat: Monotonic,
    /// When a program that waits should ask again, though the session has no news.
    alarm: Monotonic,
    /// The claims in a row whose records it has given back unused.
    stale_claims: u32,
    /// Its program may lack the records of earlier leases.
    first_lease: Lease,
    /// The stream may be trimmed up to this one.
    trim: Option<Checkpoint>,
}

impl Worker {
    pub(crate) fn new(membership: Membership) -> Self {
        Self {
            stage: Stage::Loading,
            replica: Replica::new(membership.commands),
            commands: Commands::new(membership.id, membership.commands),
            source: Source::new(membership.group.source),
            inbox: Inbox::default(),
            outcomes: Outcomes::default(),
            failure: None,
            resting_until: Monotonic(0),
            next_heartbeat: Monotonic(0),
            alarm: Monotonic::MAX,
            stale_claims: 0,
            first_lease: Lease::NONE,
            trim: None,
            membership,
        }
    }

    /// As the group has them. `None` while the worker loads its state.
    pub fn settings(&self) -> Option<&Settings> {
        self.replica.state().map(State::settings)
    }

    /// Whether the group counts it as a worker. `None` until it does, or has failed to.
    pub fn has_joined(&mut self) -> Option<Result<(), Failure>> {
        (self.stage >= Stage::Working).then_some(Ok(())).or_else(|| self.failure.take().map(Err))
    }

    /// Whether it has asked for records that its program has yet to get.
    pub fn is_claiming(&self) -> bool {
        !self.inbox.is_empty() || self.commands.has(|purpose| *purpose == Purpose::Claim)
    }

    /// Up to `count` records, for a program that waits. Unless it `may_claim`, it only finishes a claim that is under way.
    /// Returns `None` if it has to be asked again.
    pub fn take<X: Extension>(
        &mut self,
        context: &mut Context<X>,
        count: usize,
        may_claim: bool,
    ) -> Option<Result<Taken, Failure>> {
        self.poll(context);
        if self.stage > Stage::Working {
            return Some(Ok(Taken::Finished));
        }
        let count = count.clamp(1, CLAIM_MAX);
        if let Some(deliveries) = self.inbox.take(count, context.now) {
            self.stale_claims = 0;
            return Some(Ok(Taken::Records(deliveries)));
        }
        if !may_claim {
            return (!self.is_claiming()).then_some(Ok(Taken::Records(Vec::new())));
        }
        if self.stale_claims >= STALE_CLAIMS_MAX {
            self.stale_claims = 0;
            let text = "jobs reach this worker too late to be used: raise the group's ack-wait, or ask for them more often";
            return Some(Err(Failure::Objected(Objection(Refusal::Behind, text.into()))));
        }
        if self.failure.is_none()
            && self.stage == Stage::Working
            && context.now >= self.resting_until
        {
            match self.claim(context, count) {
                Ok(Some(taken)) => return Some(Ok(taken)),
                Ok(None) => {}
                Err(failure) => self.fail(context, failure),
            }
        }
        self.failure.take().map(Err)
    }

    /// Queues a verdict on some records, unless the worker is leaving. `reason` is for their dead letters.
    pub fn settle(
        &mut self,
        verdict: Verdict,
        records: impl IntoIterator<Item = (Lease, Offset)>,
        reason: Option<&str>,
    ) -> Option<Receipt> {
        if self.stage >= Stage::Leaving {
            return None;
        }
        let reason = reason.map(|reason| &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)]);
        let first = self.commands.next_sequence();
        self.push_verdict(verdict, records, reason);
        Some(self.outcomes.expect(first..self.commands.next_sequence()))
    }

    /// `None` until the worker knows.
    pub fn outcome(&self, receipt: &Receipt) -> Option<Outcome> {
        self.outcomes.get(receipt)
    }

    /// The verdict still takes effect.
    pub fn forget(&mut self, receipt: &Receipt) {
        self.outcomes.forget(receipt);
    }

    /// Gives back untried all that its program has. Verdicts that are under way come first.
    pub fn release_all(&mut self) {
        let held = self
            .replica
            .state()
            .filter(|_| self.stage < Stage::Leaving)
            .map(|state| state.held_by(self.membership.id));
        self.push_verdict(Verdict::Released, held.unwrap_or_default(), None);
    }

    /// Has it finish its verdicts and dead letters, and leave. What its program still holds is then overdue.
    pub fn close(&mut self) {
        if self.stage < Stage::Closing {
            let stage = if self.stage == Stage::Loading { Stage::Left } else { Stage::Closing };
            (self.stage, self.failure) = (stage, None);
        }
    }

    /// Returns whether a program that waits should ask again now.
    pub fn poll_alarm<X>(&mut self, context: &mut Context<X>) -> bool {
        let is_due = context.has_reached(self.alarm);
        if is_due {
            self.alarm = Monotonic::MAX;
        }
        is_due
    }

    /// Applies the commands that have come, and appends its own.
    pub fn poll<X: Extension>(&mut self, context: &mut Context<X>) {
        if self.stage != Stage::Left
            && context.has_reached(self.resting_until)
            && let Err(failure) = self.work(context)
        {
            self.fail(context, failure);
        }
    }

    fn work<X: Extension>(&mut self, context: &mut Context<X>) -> Result<(), Failure> {
        while let Some(event) = self.replica.poll(context).transpose()? {
            match event {
                Event::Applied(head, is_whole) => self.handle_applied(head, is_whole),
                Event::Restarted => {
                    self.commands.close(context);
                    self.commands.doubt_all();
                    self.source.close(context);
                    (self.first_lease, self.trim) = (Lease::MAX, None);
                }
            }
        }
        self.commands.clock_ns = self.replica.clock_ns(context.now);
        let mut absent = Vec::new();
        let unwanted = match self.stage {
            Stage::Closing => self.inbox.take_live(),
            _ => self.inbox.take_stale(context.now),
        };
        self.stale_claims += u32::from(!unwanted.is_empty());
        self.push_verdict(Verdict::Released, unwanted, None);
        let fetched = self.inbox.fetch(context, &mut self.source, &mut absent);
        self.push_verdict(Verdict::Absent, absent, None);
        fetched?;
        self.keep_membership(context)?;
        self.commands.submit(context)
    }

    fn keep_membership<X: Extension>(&mut self, context: &mut Context<X>) -> Result<(), Failure> {
        let Some(state) = self.replica.state() else {
            if self.replica.has_caught_up()
                && !self.commands.has(|purpose| *purpose == Purpose::Upkeep)
            {
                let state = self.membership.founding.encode();
                self.commands
                    .push(Purpose::Upkeep, checkpoint_parts(&state, self.replica.next_offset()));
            }
            return Ok(());
        };
        self.first_lease = self.first_lease.min(Lease(self.replica.next_offset().0));
        self.inbox.dead_letters.retain(|&offset, _| state.awaits_dead_letter(offset));
        let is_idle = || {
            self.inbox.is_empty()
                && self.inbox.dead_letters.is_empty()
                && !self.commands.has(|purpose| *purpose != Purpose::Upkeep)
        };
        match self.stage {
            Stage::Loading => {
                let chosen = self.membership.choices.applied_to(state.settings());
                let command = match chosen.map_err(Failure::Objected)? {
                    chosen if chosen == *state.settings() => Command::Heartbeat,
                    chosen => Command::Configure(chosen),
                };
                self.commands.push(Purpose::Membership, [command]);
                self.stage = Stage::Joining;
            }
            Stage::Closing if is_idle() => {
                self.commands.push(Purpose::Membership, [Command::Leave]);
                self.stage = Stage::Leaving;
            }
            Stage::Leaving | Stage::Left => {}
            _ if context.has_reached(self.next_heartbeat) && !self.commands.has_unsubmitted() => {
                self.commands.push(Purpose::Upkeep, [Command::Heartbeat]);
                self.next_heartbeat = context.now.plus(HEARTBEAT_NS);
                context.has_reached(self.next_heartbeat);
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_applied(&mut self, head: Head, is_whole: bool) {
        if !self.commands.handle_applied(head) {
            // A claim that a failed writer had may enter the log after later commands.
            let is_own = head.worker == self.membership.id;
            return self.release_granted(if is_own { self.first_lease } else { Lease::MAX });
        }
        self.failure.take_if(|failure| failure.is_outage());
        let mut is_asked = false;
        while let Some(Queued { sequence, purpose, is_in_doubt, .. }) = self.commands.pop_applied()
        {
            let is_this = sequence == head.sequence;
            is_asked |= is_this;
            let outcome = match (is_this, is_whole, is_in_doubt) {
                (true, true, _) => Outcome::Confirmed,
                (true, false, false) => Outcome::TooLate,
                _ => Outcome::Unknown,
            };
            self.outcomes.set(sequence, outcome);
            let (grants, limit) =
                (self.replica.grants.iter().copied(), self.replica.source_limit());
            match (purpose, self.stage) {
                (Purpose::Claim, _) if is_this => self.inbox.add(grants, None, limit),
                (Purpose::Settle(reason), _) if is_this => self.inbox.add(grants, reason, limit),
                (Purpose::Membership, Stage::Joining) => self.stage = Stage::Working,
                (Purpose::Membership, Stage::Leaving) => self.stage = Stage::Left,
                _ => {}
            }
        }
        if !is_asked {
            self.release_granted(Lease::NONE);
        }
        if self.stage < Stage::Leaving && self.commands.is_of_this_writer(head.sequence) {
            self.checkpoint_if_due();
        }
    }

    /// Gives back what the last command has won, if its lease is no earlier than `first`.
    fn release_granted(&mut self, first: Lease) {
        if self.replica.grants.first().is_none_or(|grant| grant.lease < first) {
            return;
        }
        let live = self.replica.grants.iter().filter(|grant| !grant.is_dead);
        let records = Vec::from_iter(live.map(|grant| (grant.lease, grant.offset)));
        self.push_verdict(Verdict::Released, records, None);
    }

    /// It falls to a worker whose command has just been applied, and which is therefore alive.
    fn checkpoint_if_due(&mut self) {
        let Some(state) = self.replica.state() else { return };
        let due_bytes = state.bytes().max(self.membership.tuning.checkpoint_bytes);
        if self.replica.bytes_since_checkpoint >= due_bytes {
            debug!(name: "GroupCheckpoint", open = state.open_count(), "a worker writes its group's state");
            let state = state.encode();
            self.commands
                .push(Purpose::Upkeep, checkpoint_parts(&state, self.replica.next_offset()));
            // Workers that lag a little still find the commands since the last one.
            (self.trim, self.replica.bytes_since_checkpoint) = (self.replica.checkpoint, 0);
        }
    }

    fn claim<X: Extension>(
        &mut self,
        context: &mut Context<X>,
        count: usize,
    ) -> Result<Option<Taken>, Failure> {
        let Some(state) = self.replica.state().filter(|_| !self.is_claiming()) else {
            return Ok(None);
        };
        let Membership { id, until, tuning, .. } = self.membership;
        if state.is_finished_but_for(until, id, self.first_lease) {
            let is_settled = !self.commands.has(|purpose| matches!(purpose, Purpose::Settle(_)));
            return Ok(is_settled.then_some(Taken::Finished));
        }
        // Other workers take from what this one admits.
        let wanted = match state.ready_count() < 2 * count as u64 {
            true => tuning.admission_records.max(4 * count as u64),
            false => 0,
        };
        let room = OPEN_MAX - state.open_count();
        let (admission, absence) =
            self.source.look_ahead(context, state, (wanted.min(room), until))?.unzip();
        let wait_ns =
            state.due_ns().map_or(u64::MAX, |due_ns| due_ns.saturating_sub(self.commands.clock_ns));
        if admission.is_none() && wait_ns > 0 {
            self.alarm = context.now.plus(wait_ns);
            return Ok(None);
        }
        let absent = absence.flatten().zip(admission.as_ref());
        let absent =
            absent.map(|(why, admission)| Taken::Absent(why, admission.after..admission.first));
        self.inbox.begin_grace(context.now, state.settings().grace_ns());
        let claim = Command::Claim(if absent.is_some() { 0 } else { count as u64 });
        self.commands
            .push(Purpose::Claim, admission.map(Command::Admit).into_iter().chain([claim]));
        self.commands.submit(context).map(|()| absent)
    }

    fn push_verdict(
        &mut self,
        verdict: Verdict,
        records: impl IntoIterator<Item = (Lease, Offset)>,
        reason: Option<&str>,
    ) {
        for spans in Span::covering(records).chunks(SPANS_MAX) {
            let purpose = Purpose::Settle(reason.map(String::from));
            self.commands.push(purpose, [Command::Settle(verdict, spans.into())]);
        }
    }

    /// Tells all who wait, and starts again after a pause. A worker that is closing gives up.
    fn fail<X: Extension>(&mut self, context: &mut Context<X>, failure: Failure) {
        debug!(name: "WorkerFailed", worker = %self.membership.id, ?failure, "a worker starts again");
        let failure = match failure {
            Failure::Refused(Refusal::NoSuchStream) => {
                Failure::Objected(self.membership.group.deleted())
            }
            failure => failure,
        };
        self.release(context);
        self.resting_until = context.now.plus(RETRY_NS);
        // After a gap a new writer does, and the source tells of the gap.
        if failure != Failure::Refused(Refusal::WriterLost) {
            self.outcomes.fail_all(&failure);
            self.report(failure);
        }
    }

    /// Has the program's next call fail.
    pub(crate) fn report(&mut self, failure: Failure) {
        if self.stage >= Stage::Closing {
            self.outcomes.fail_all(&failure);
            self.stage = Stage::Left;
        }
        (self.failure, self.alarm) = (Some(failure), Monotonic(0));
    }

    /// Gives up all that it has in the session.
    pub(crate) fn release<X: Extension>(&mut self, context: &mut Context<X>) {
        self.replica.close(context);
        self.commands.close(context);
        self.source.close(context);
    }

    /// Once it has left, whether that went well.
    pub(crate) fn has_left(&self) -> Option<Result<(), Failure>> {
        (self.stage == Stage::Left).then(|| self.failure.clone().map_or(Ok(()), Err))
    }

    pub(crate) fn membership(&self) -> &Membership {
        &self.membership
    }

    /// With the offset of the next command.
    pub(crate) fn state(&self) -> Option<(&State, Offset)> {
        self.replica.state().map(|state| (state, self.replica.next_offset()))
    }

    pub(crate) fn dead_letters(&self) -> impl Iterator<Item = &DeadLetter> {
        self.inbox.dead_letters.values()
    }

    pub(crate) fn take_trim(&mut self) -> Option<Checkpoint> {
        self.trim.take()
    }

    /// Whether its [`Chores`](crate::Chores) have work that a program may be waiting for.
    pub fn has_urgent_chores(&self) -> bool {
        !self.inbox.dead_letters.is_empty()
    }

    pub fn is_closing(&self) -> bool {
        self.stage >= Stage::Closing
    }
}
