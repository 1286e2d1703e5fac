//! How a tablet finds the outcome of a transaction whose client has not told it, and keeps that possible.
//!
//! Only one writer may append a transaction's decision. Once that is closed, the decision is in the log or never will be. So no
//! timer decides what is safe. The tablet has a cursor on the stream of decisions from before its first intent, and moves that
//! past a decision only when the outcome is on the shards' disks.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_client_machines::script::{Log, Script};
use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_tables_session::limits::TRANSACTION_BYTES_MAX;
use tailrace_tables_session::note::{IntentHead, Note};
use tailrace_tables_session::{DECISIONS_STREAM, EntryId, Tables, tablet_stream};
use tailrace_wire::catalog::{Amendment, Retention};
use tailrace_wire::limits::ENTRY_BYTES_MAX;
use tailrace_wire::record::Record;
use tailrace_wire::{Level, Monotonic, Offset, Refusal, StreamId};
use tracing::debug;

use super::Tablet;
use super::intents::{Intent, Stage};
use crate::partition::Context;

/// A client tells of an outcome well before this, unless it has gone.
const SEEK_AFTER_NS: u64 = 20_000_000;
/// A client whose token has a rate gets the time that the largest commit takes at that, up to a limit.
const COMMIT_BYTES_MAX: u64 = (TRANSACTION_BYTES_MAX + ENTRY_BYTES_MAX) as u64;
const SLOWED_NS_MAX: u64 = 30_000_000_000;

type Task<T> = Option<Script<Result<T, Failure>, ()>>;

#[derive(Clone, Copy)]
struct Hold {
    stream: StreamId,
    cursor: Offset,
    /// No later intent has its decision below this.
    tail: Offset,
}

#[derive(Default)]
pub(super) struct Decisions {
    hold: Option<Hold>,
    /// Whether it has looked for a predecessor's cursor, and whether a prepare waits for one.
    has_looked: bool,
    is_needed: bool,
    /// Why it could make none. It tries again once that is `due`.
    refusal: Option<Refusal>,
    due: Monotonic,
    /// Makes the hold, finds the tail or moves the cursor.
    holding: Task<Option<Hold>>,
    /// The cursor may move there once the tablet's own stream is safe up to the second offset.
    release: Option<(Offset, Offset)>,
    /// Whether each intent is committed.
    seeking: Task<Vec<(EntryId, bool)>>,
}

impl Decisions {
    /// Where a new intent's decision will be. `None` until that is held.
    pub fn lower_bound(&mut self) -> Option<Result<(StreamId, Offset), Refusal>> {
        self.is_needed = true;
        self.hold.map(|hold| Ok((hold.stream, hold.tail))).or(self.refusal.map(Err))
    }

    pub fn close(&mut self, context: &mut Context) {
        context.with_log(|context| {
            self.holding.take().into_iter().for_each(|script| script.cancel(context));
            self.seeking.take().into_iter().for_each(|script| script.cancel(context));
        });
    }
}

impl Tablet {
    pub(super) fn tick_decisions(&mut self, context: &mut Context) {
        if self.decisions.seeking.is_none() && self.log.is_open() {
            self.seek_decisions(context);
        }
        let own = &mut self.decisions;
        let is_due = own.holding.is_none() && own.release.is_none() && context.now >= own.due;
        if let Some(hold) = own.hold.filter(|_| is_due) {
            own.due = context.now.plus(context.shared.tuning.release_decisions_ns);
            own.holding = Some(Script::new(async move |log| {
                Ok(Some(Hold { tail: log.tail(hold.stream).await?.1.end, ..hold }))
            }));
        }
        own.refusal.take_if(|_| is_due);
    }

    /// Returns whether it has got further.
    #[inline]
    pub(super) fn poll_decisions(&mut self, context: &mut Context) -> bool {
        if self.decisions.holding.is_none() && self.log.is_open() {
            self.decisions.holding = self.next_holding(context);
        }
        let held = context
            .poll_script(&mut self.decisions.holding)
            .map(|held| self.take_hold(held, context));
        // After a failure, the intents are still there to be sought.
        let sought = context.poll_script(&mut self.decisions.seeking).map(|outcomes| {
            for (id, commits) in outcomes.unwrap_or_default() {
                debug!(name: "DecisionSought", table = %self.table.id, %id, commits, "found a transaction's outcome in the log");
                self.decide(id, commits, context);
            }
        });
        held.or(sought).is_some()
    }

    #[inline]
    fn next_holding(&mut self, context: &Context) -> Task<Option<Hold>> {
        let (own, cluster) = (&mut self.decisions, &context.shared.cluster);
        let name = || tablet_stream(self.table.id, self.number);
        let Some(hold) = own.hold else {
            let (makes, age_ns) = (own.is_needed, context.shared.tuning.release_decisions_ns);
            let is_due = (makes || !own.has_looked)
                && own.refusal.is_none()
                && cluster.level >= Level::TRANSACTIONS;
            let name = is_due.then(name)?;
            return Some(Script::new(async move |log| find_hold(log, name, makes, age_ns).await));
        };
        // Until then, a successor's records might be the ones that take the stream that far.
        let (cursor, end) = own.release.take_if(|(_, end)| *end <= self.log.committed())?;
        let (name, stream, gaps) = (name(), self.log.stream()?, cluster.gaps.len());
        Some(Script::new(async move |log| {
            log.stored(stream, end).await?;
            // A trim outlives a gap, and a gap takes the stream past `end` without the outcomes.
            if log.state().await?.gaps.len() != gaps {
                return Ok(None);
            }
            log.amend(hold.stream, Amendment::SetCursor(&name, cursor)).await?;
            debug!(name: "DecisionsReleased", name, %cursor, "a tablet lets decisions go");
            Ok(Some(Hold { cursor, ..hold }))
        }))
    }

    fn take_hold(&mut self, held: Result<Option<Hold>, Failure>, context: &Context) {
        let (serves, own) = (self.serves(context), &mut self.decisions);
        match held {
            Ok(None) => own.has_looked = true,
            Ok(Some(hold)) => {
                // Only a lease shows that no successor has had an intent whose decision is below that tail.
                if own.hold.replace(hold).is_some_and(|earlier| earlier.cursor == hold.cursor)
                    && serves
                {
                    let open =
                        self.intents.iter().filter(|intent| intent.head.decisions == hold.stream);
                    let needed = open.map(|intent| intent.head.from).fold(hold.tail, Offset::min);
                    own.release = (needed > hold.cursor).then_some((needed, self.log.next()));
                }
            }
            Err(failure) => {
                own.refusal = Some(if let Failure::Refused(refusal) = failure {
                    refusal
                } else {
                    Refusal::Damaged
                });
                own.due = context.now.plus(context.shared.tuning.release_decisions_ns);
            }
        }
    }

    fn seek_decisions(&mut self, context: &Context) {
        let (patience_ns, restored) = (
            context.shared.tuning.intent_patience_ns,
            Tables::of(&context.shared.cluster).restored,
        );
        let judge = |intent: &Intent| {
            let Stage::Prepared { is_inherited, is_sought } = intent.stage else { return None };
            let rate = context
                .shared
                .cluster
                .numbered_token(intent.head.token)
                .and_then(|token| token.rate_bytes_per_s);
            let patience_ns = patience_ns
                + rate.map_or(0, |rate| {
                    (COMMIT_BYTES_MAX * 1_000_000_000 / rate.max(1)).min(SLOWED_NS_MAX)
                });
            let closing = match context.now.since(intent.since) {
                _ if Some(intent.head.epoch) <= restored => Closing::Needless,
                age_ns if age_ns >= patience_ns => Closing::Due,
                age_ns if !is_sought && (is_inherited || age_ns >= SEEK_AFTER_NS) => Closing::Early,
                _ => return None,
            };
            Some((intent.head, closing))
        };
        let open = Vec::from_iter(self.intents.iter().filter_map(judge));
        for (head, _) in &open {
            if let Some(Stage::Prepared { is_sought, .. }) = self.intents.stage_mut(head.id) {
                *is_sought = true;
            }
        }
        self.decisions.seeking =
            (!open.is_empty()).then(|| Script::new(async move |log| seek(log, open).await));
    }
}

/// Of the writer that an intent names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    /// It may yet commit.
    Early,
    Due,
    /// It was of the cluster that a backup was taken from. Its id may be another's here.
    Needless,
}

async fn seek(
    log: &Log<()>,
    open: Vec<(IntentHead, Closing)>,
) -> Result<Vec<(EntryId, bool)>, Failure> {
    let due = open.iter().filter(|(_, closing)| *closing == Closing::Due);
    for (writer, token) in
        BTreeSet::from_iter(due.map(|(head, _)| (head.transaction.writer, head.token)))
    {
        debug!(name: "CommitWriterClosed", %writer, "closing the writer of a transaction that takes too long");
        match log.ask(Query::CloseClientWriter(writer, token)).await {
            Ok(_) | Err(Failure::Refused(Refusal::WriterClosed | Refusal::WriterLost)) => {}
            // The prepare was forged, and a service's or another token's writer appends no decision for it.
            Err(Failure::Refused(Refusal::NeedsAdmin | Refusal::ForeignWriter)) => {}
            Err(failure) => return Err(failure),
        }
    }
    let mut found = BTreeMap::from_iter(open.iter().map(|(head, _)| (head.transaction, false)));
    for stream in BTreeSet::from_iter(open.iter().map(|(head, _)| head.decisions)) {
        let (tail, offsets) = match log.tail(stream).await {
            Err(Failure::Refused(Refusal::NoSuchStream)) => continue,
            other => other?,
        };
        let from =
            open.iter().filter(|(head, _)| head.decisions == stream).map(|(head, _)| head.from);
        let take = |found: &mut BTreeMap<_, _>, record: Record| {
            if let Ok(Note::Decision(id)) = Note::decode(record.value()) {
                found.entry(id).and_modify(|is_there| *is_there = true);
            }
        };
        found = log
            .fold(stream, from.fold(offsets.end, Offset::min)..offsets.end, tail, found, take)
            .await?;
    }
    let known = open
        .iter()
        .filter(|(head, closing)| found[&head.transaction] || *closing != Closing::Early);
    Ok(known.map(|(head, _)| (head.id, found[&head.transaction])).collect())
}

/// Finds the cursor, or with `makes` makes it.
async fn find_hold(
    log: &Log<()>,
    name: String,
    makes: bool,
    age_ns: u64,
) -> Result<Option<Hold>, Failure> {
    let stream = match log.find_stream(DECISIONS_STREAM.into()).await? {
        Some(stream) => stream,
        None if makes => log.stream(DECISIONS_STREAM.into()).await?,
        None => return Ok(None),
    };
    let Answer::Cursors { page, .. } =
        log.ask(Query::ListCursors { stream, name: name.clone() }).await?
    else {
        return Err(Failure::UNEXPECTED);
    };
    let mut cursor = page
        .first()
        .filter(|own| own.facts.stream == stream && own.name == name)
        .map(|own| own.facts.offset);
    while cursor.is_none() && makes {
        let first = log.tail(stream).await?.1.start;
        match log.amend(stream, Amendment::SetCursor(&name, first)).await {
            Err(Failure::Refused(Refusal::BelowTrim)) => {}
            result => cursor = result.map(|()| Some(first))?,
        }
    }
    let Some(cursor) = cursor else { return Ok(None) };
    log.amend(stream, Amendment::Retain(Retention { age_ns, bytes: 0 })).await?;
    Ok(Some(Hold { stream, cursor, tail: log.tail(stream).await?.1.end }))
}
