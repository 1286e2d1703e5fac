//! One attempt to commit a transaction.
//!
//! 1. Each tablet that has some of its rows checks and locks those, and appends an intent.
//! 2. The client appends one entry, with the transaction's records and a decision. That is the commit.
//! 3. It tells the tablets. One that is not told closes the client's writer, and then reads the decisions.
//!
//! A transaction within one tablet and without records is committed by that tablet, in the first step.

use std::collections::BTreeMap;

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Answer, Failure, Fate, Query, Terms, Topic};
use tailrace_wire::record::{Draft, Records, check_entry, encode_entry};
use tailrace_wire::{
    EntryNumber, Level, Monotonic, Objection, OpenFrame, Refusal, RequestId, StreamId, ViewNumber,
    WriterId,
};

use crate::answer::open;
use crate::commit_writers::CommitWriter;
use crate::limits::{ROW_BYTES_MAX, TRANSACTION_BYTES_MAX, TRANSACTION_ROWS_MAX};
use crate::message::{Changed, Finish, Prepare};
use crate::note::Note;
use crate::step::Step;
use crate::table_calls::tell;
use crate::table_request::check_level;
use crate::target::Target;
use crate::write::{check_key, failure_of};
use crate::{
    DECISIONS_STREAM, IndexId, RowVersion, Session, TableCalls, TableId, Tables, TransactionId,
    hash, refusal,
};

/// All that a transaction does.
#[derive(Default)]
pub struct Steps<'a> {
    /// By table and then by key, and no row twice.
    pub rows: Vec<(TableId, Step<'a>)>,
    pub records: Vec<Draft<'a>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Abort {
    /// The row of the step with this number is not at the version that it names.
    Unmet(usize),
    /// Another transaction has that row, or a unique key that it needs.
    Locked(usize),
    /// It is not written, and another attempt may well be: a tablet or a gap has closed its writer.
    Interrupted,
    /// With the step that is the cause, if one is.
    Failed(Failure, Fate, Option<usize>),
}

/// The steps in one tablet.
struct Share {
    table: TableId,
    tablet: usize,
    numbers: Vec<usize>,
    steps: Vec<u8>,
    asked: Option<RequestId>,
    may_be_locked: bool,
    /// Whether the tablet has been shown the steps in the table's other tablets too.
    has_seen_all: bool,
}

enum Stage {
    Opening(RequestId),
    Finding(RequestId),
    Preparing,
    Deciding(EntryNumber),
    /// The append of the decision has failed, and the writer's close will tell whether it is there.
    Settling(EntryNumber, RequestId, Failure),
    Ended(Result<(), Abort>),
}

pub struct Committing {
    topic: RequestId,
    shares: Vec<Share>,
    records: Vec<u8>,
    /// Its id is 0 until it has one.
    writer: CommitWriter,
    abort: Option<Abort>,
    stage: Stage,
}

fn unwritten(failure: Failure) -> Abort {
    Abort::Failed(failure, Fate::NotWritten, None)
}

impl Steps<'_> {
    fn check(&self) -> Result<(), Refusal> {
        let mut bytes = 0;
        for (_, Step { key, effect, given, .. }) in &self.rows {
            check_key(key)?;
            let value_bytes = effect.put().map_or(0, <[u8]>::len);
            if value_bytes > ROW_BYTES_MAX || given.len() > u16::MAX.into() {
                return Err(refusal::ROW_TOO_LARGE);
            }
            bytes += key.len() + value_bytes + given.len();
        }
        if self.rows.len() > TRANSACTION_ROWS_MAX || bytes > TRANSACTION_BYTES_MAX {
            return Err(refusal::TRANSACTION_TOO_LARGE);
        }
        let decision = Draft::new(StreamId::LOG, None, &[0; 2 + size_of::<TransactionId>()]);
        check_entry([&self.records[..], &[decision]].concat().into_iter())
    }

    fn divide(&self, tables: &Tables) -> Result<Vec<Share>, Refusal> {
        let mut shares = BTreeMap::new();
        for (number, &(table, step)) in self.rows.iter().enumerate() {
            let tablet = tables.get(table)?.tablet_of(hash(step.key));
            let (numbers, steps, asked, may_be_locked) = Default::default();
            let share = shares.entry((table, tablet)).or_insert(Share {
                table,
                tablet,
                numbers,
                steps,
                asked,
                may_be_locked,
                has_seen_all: false,
            });
            share.numbers.push(number);
            step.put(&mut share.steps);
        }
        Ok(shares.into_values().collect())
    }
}

impl Committing {
    /// `now` has to go on while the program is paused.
    pub fn start(session: &mut Session, steps: &Steps, now: Monotonic) -> Self {
        let writer = CommitWriter {
            id: WriterId(0),
            decisions: StreamId::LOG,
            gaps: session.cluster().gaps.len(),
            used: now,
        };
        let (topic, (shares, records, abort)) = (session.new_request(), Default::default());
        let mut own = Self { topic, shares, records, writer, abort, stage: Stage::Preparing };
        own.stage = own
            .begin(session, steps)
            .unwrap_or_else(|failure| Stage::Ended(Err(unwritten(failure))));
        own
    }

    fn begin(&mut self, session: &mut Session, steps: &Steps) -> Result<Stage, Failure> {
        check_level(session.cluster(), Level::TRANSACTIONS, "transactions")
            .map_err(Failure::Objected)?;
        let shares = steps.check().and_then(|()| steps.divide(Tables::of(session.cluster())));
        self.shares = shares.map_err(Failure::Refused)?;
        if !steps.records.is_empty() {
            encode_entry(&mut self.records, steps.records.iter().copied(), false);
        } else if self.shares.len() <= 1 {
            return Ok(self.prepare(session));
        }
        Ok(
            match session.extension.commit_writers.take_idle(
                self.topic,
                self.writer.gaps,
                self.writer.used,
            ) {
                None => Stage::Opening(session.ask_for(self.topic, Query::OpenWriter)),
                Some(writer) => {
                    self.writer = writer;
                    self.prepare(session)
                }
            },
        )
    }

    fn id(&self, session: &Session) -> TransactionId {
        TransactionId {
            writer: self.writer.id,
            client: session.extension.client,
            attempt: self.topic,
        }
    }

    fn prepare(&mut self, session: &mut Session) -> Stage {
        (0..self.shares.len()).for_each(|number| self.ask(number, session));
        Stage::Preparing
    }

    fn ask(&mut self, number: usize, session: &mut Session) {
        let (head, share) =
            (Prepare { transaction: self.id(session), ..Prepare::default() }, &self.shares[number]);
        let mut bytes = Vec::with_capacity(2 * size_of::<Prepare>() + share.steps.len());
        let frame = OpenFrame::begin(&mut bytes, ViewNumber(0), &head);
        bytes.extend_from_slice(&share.steps);
        if share.has_seen_all {
            self.beside(number).for_each(|other| bytes.extend_from_slice(&other.steps));
        }
        frame.finish(&mut bytes);
        let (request, target) =
            (session.new_request(), Target::Tablet(share.table, share.tablet, IndexId(0)));
        // It is applied once, like a write, and keeps no order with any.
        let once = Some((request.0, None, session.cluster().gaps.len()));
        session.extension.add((self.topic, request), target, bytes, once);
        self.shares[number].asked = Some(request);
    }

    /// The other shares in this one's table.
    fn beside(&self, number: usize) -> impl Iterator<Item = &Share> {
        let own = &self.shares[number];
        self.shares.iter().filter(|other| other.table == own.table && other.tablet != own.tablet)
    }

    /// Waits for all tablets also after a refusal, so that no abort overtakes its prepare.
    fn take_votes(&mut self, session: &mut Session) -> Option<Stage> {
        let id = self.id(session);
        for number in 0..self.shares.len() {
            let share = &mut self.shares[number];
            let Some(outcome) =
                share.asked.and_then(|asked| session.extension.take(self.topic, asked))
            else {
                continue;
            };
            let vote = outcome
                .map_err(|(failure, fate)| Abort::Failed(failure, fate, None))
                .and_then(|answer| share.vote_in(&answer));
            (share.asked, share.may_be_locked) =
                (None, matches!(vote, Ok(()) | Err(Abort::Failed(_, Fate::Unknown, _))));
            // The row that has the key may be one that gives it up in another tablet.
            if matches!(
                &vote,
                Err(Abort::Failed(
                    Failure::Objected(Objection(refusal::DUPLICATE, _))
                        | Failure::Refused(refusal::DUPLICATE),
                    ..
                ))
            ) && !std::mem::replace(&mut share.has_seen_all, true)
                && self.beside(number).next().is_some()
            {
                self.ask(number, session);
                continue;
            }
            // What it has read may be out of date, and so may be the cause of any other refusal.
            let is_unmet = matches!(vote, Err(Abort::Unmet(_)));
            if self.abort.is_none() || is_unmet {
                self.abort = vote.err();
            }
        }
        if self.shares.iter().any(|share| share.asked.is_some()) {
            return None;
        }
        let abort = match self.abort.take() {
            abort if !id.needs_decision() => return Some(Stage::Ended(abort.map_or(Ok(()), Err))),
            _ if session.cluster().gaps.len() != self.writer.gaps => Abort::Interrupted,
            Some(Abort::Failed(Failure::Refused(refusal::FORGOTTEN), ..)) => Abort::Interrupted,
            Some(Abort::Failed(failure, _, step)) => Abort::Failed(failure, Fate::NotWritten, step),
            Some(abort) => abort,
            None => match self.decide(session) {
                Ok(entry) => return Some(Stage::Deciding(entry)),
                Err(failure) => unwritten(failure),
            },
        };
        Some(self.finish(session, Err(abort)))
    }

    fn decide(&mut self, session: &mut Session) -> Result<EntryNumber, Failure> {
        let mut note = Vec::new();
        Note::Decision(self.id(session)).encode(&mut note);
        let records = Records(&self.records).flatten().map(|record| record.draft());
        // Without a tablet nobody would read it, or have it trimmed.
        let decision =
            (!self.shares.is_empty()).then(|| Draft::new(self.writer.decisions, None, &note));
        let drafts = Vec::from_iter(decision.into_iter().chain(records));
        session.writer(self.writer.id).topic = Topic::Call(self.topic);
        let submitted = session.submit(self.writer.id, drafts.into_iter(), Terms::default());
        Ok(submitted.expect("it has nothing else in flight")?.entry)
    }

    fn finish(&mut self, session: &mut Session, outcome: Result<(), Abort>) -> Stage {
        let head = Finish {
            transaction: self.id(session),
            commits: outcome.is_ok().into(),
            ..Finish::default()
        };
        for share in self.shares.iter().filter(|share| share.may_be_locked) {
            tell(session, Target::Tablet(share.table, share.tablet, IndexId(0)), &head);
        }
        if outcome != Err(Abort::Interrupted) && session.writer(self.writer.id).failure().is_none()
        {
            session.extension.commit_writers.give_back(self.topic, self.writer);
        }
        Stage::Ended(outcome)
    }

    fn advance(&mut self, session: &mut Session) -> Option<Stage> {
        let failed = |failure: Option<Failure>| {
            Stage::Ended(Err(unwritten(failure.unwrap_or(Failure::UNEXPECTED))))
        };
        Some(match self.stage {
            Stage::Opening(asked) => match session.take_answer(asked)? {
                Ok(Answer::WriterOpened(id, ..)) => {
                    self.writer.id = id;
                    session.add_writer(id);
                    session.writer(id).may_reopen = false;
                    session.extension.commit_writers.add_busy(self.topic, id);
                    let query = Query::FindStream { name: DECISIONS_STREAM.into(), create: true };
                    Stage::Finding(session.ask_for(self.topic, query))
                }
                other => failed(other.err()),
            },
            Stage::Finding(asked) => match session.take_answer(asked)? {
                Ok(Answer::StreamFound(stream)) => {
                    self.writer.decisions = stream;
                    self.prepare(session)
                }
                other => failed(other.err()),
            },
            Stage::Preparing => self.take_votes(session)?,
            Stage::Deciding(entry) => match session.writer(self.writer.id).result(entry)? {
                Ok(()) => self.finish(session, Ok(())),
                Err((failure, Fate::NotWritten)) => self.finish(session, Err(unwritten(failure))),
                Err((failure, Fate::Unknown)) => {
                    session.extension.commit_writers.drop_idle();
                    Stage::Settling(
                        entry,
                        session.ask_for(self.topic, Query::CloseWriter(self.writer.id)),
                        failure,
                    )
                }
            },
            Stage::Settling(entry, asked, ref failure) => {
                let outcome = match (session.take_answer(asked)?, failure.clone()) {
                    (Ok(Answer::WriterClosed(last)), _) if entry <= last => Ok(()),
                    (Ok(Answer::WriterClosed(_)), Failure::Refused(Refusal::WriterClosed)) => {
                        Err(Abort::Interrupted)
                    }
                    (Ok(Answer::WriterClosed(_)), failure) => Err(unwritten(failure)),
                    (_, failure) => {
                        return Some(Stage::Ended(Err(Abort::Failed(
                            failure,
                            Fate::Unknown,
                            None,
                        ))));
                    }
                };
                self.finish(session, outcome)
            }
            Stage::Ended(_) => unreachable!("it has no next"),
        })
    }
}

impl Share {
    fn vote_in(&self, answer: &[u8]) -> Result<(), Abort> {
        let (Changed { code, version: RowVersion(number), .. }, text) = open(answer)
            .map_err(|malformed| Abort::Failed(malformed.into(), Fate::Unknown, None))?;
        match (refusal::from_code(code), self.numbers.get(number as usize).copied()) {
            _ if code == 0 => Ok(()),
            (refusal::UNMET, Some(step)) => Err(Abort::Unmet(step)),
            (refusal::LOCKED, Some(step)) => Err(Abort::Locked(step)),
            (refusal, step) => {
                Err(Abort::Failed(failure_of(refusal, text), Fate::NotWritten, step))
            }
        }
    }
}

impl Job<TableCalls> for Committing {
    type Output = Result<(), Abort>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        loop {
            let Stage::Ended(outcome) = &self.stage else {
                self.stage = self.advance(session)?;
                continue;
            };
            session.extension.commit_writers.abandon(self.topic);
            while let Some(writer) = session.extension.commit_writers.spent.pop() {
                session.remove_writer_soon(writer);
                let closing = session.ask(Query::CloseWriter(writer));
                session.abandon(closing);
            }
            return Some(outcome.clone());
        }
    }
}
