//! The steps of a source's task: each takes a record of a stream, or a change of a tablet.

use tailrace_client_machines::Step;
use tailrace_flow_logic::{Fault, Scope, Value};
use tailrace_flow_plan::{Logic, Origin, Plan, Source};
use tailrace_tables_session::hash;
use tailrace_tables_session::note::{Body, Note};
use tailrace_wire::time::corrected;
use tailrace_wire::{Offset, Position, Share, record};
use tracing::{debug, trace};

use super::event_clock::EventClock;
use super::feed::Feed;
use super::runner::{Ending, Runner, chain};
use super::snapshot::row_id;
use crate::Trouble;
use crate::batch::Signal;
use crate::chain::{Chain, Culprit, Record, evaluate};
use crate::checkpoint::SourceMark;
use crate::envelope::{Descent, Envelope, LIVE, Role};
use crate::progress::InputPosition;
use crate::store::Key;

/// A put or a delete, in a tablet's stream.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    version: u64,
    row: Option<&'a [u8]>,
}

impl SourceMark {
    /// What a position of the log is inside the flow.
    #[inline]
    pub(super) fn position_of(&self, position: Position) -> Position {
        if position < self.snapshot_until { position } else { position.plus(LIVE.0) }
    }

    #[inline]
    pub(super) fn clock(&self, watermark: i64, share: Share) -> EventClock {
        EventClock { watermark, held: self.held_time, shares_stream: share.turns > 1 }
    }

    /// Whether a tablet's change has been given already.
    #[inline]
    fn pass_over(&mut self, offset: Offset) -> bool {
        self.skips
            .iter()
            .position(|&own| own == offset)
            .map(|at| self.skips.swap_remove(at))
            .is_some()
    }

    /// The tasks of one stream take its records in turn, as did those before a restart.
    #[inline]
    fn is_own(&self, offset: Offset, share: Share) -> bool {
        let skips = &self.skips;
        share.has(offset)
            && (skips.is_empty() || offset >= skips[(offset.0 % skips.len() as u64) as usize])
    }
}

impl Runner {
    /// A determinant is about to raise its watermark to this.
    pub(super) fn raise_clock(&mut self, watermark: i64) {
        if let Logic::Source(source) = &self.program.plan.operators[self.head].logic {
            let mut clock = self.source.clock(self.output.signal.watermark, self.share);
            self.output.count_ahead(clock.raise(&source.timing, watermark));
            self.source.held_time = clock.held;
        }
    }

    /// Goes past the next records of its stream's other tasks. A step for each would come to the same, as one in a replay does.
    #[inline]
    pub(super) fn pass_others(&mut self) {
        let is_free =
            self.switch_at.is_none() && !self.is_halted && !self.awaits_switch && self.is_at_rest();
        let Some(Feed { merge, selection: None, .. }) = self.input.as_mut().filter(|_| is_free)
        else {
            return;
        };
        while !self.share.has(merge.next_offset()) && matches!(merge.step(), Step::Ready(_)) {
            let (after, signal) = (
                self.source.position_of(merge.take().header.position.next()),
                &mut self.output.signal,
            );
            (signal.position, signal.idle) = (signal.position.max(after), 0);
            self.output.progress.input_position.offset = merge.next_offset();
        }
    }

    /// Gives `None` if it has to switch first.
    #[inline]
    pub(super) fn take_record(&mut self) -> Result<Option<Ending>, Trouble> {
        if self.switch_at.is_some() {
            let next = self.input.as_ref().expect("it is not starved").merge.peek();
            if self.stops_at(self.source.position_of(next.position)) {
                return Ok(None);
            }
        }
        let input_position = self.input_position();
        let Feed { merge, selection, outcomes, .. } =
            self.input.as_mut().expect("it is not starved");
        let (offset, stored) = (merge.next_offset(), merge.take());
        selection.iter_mut().for_each(|selection| selection.handle_taken(&stored.header));
        let Logic::Source(source) = &self.program.plan.operators[self.head].logic else {
            unreachable!("a task without channels has a source")
        };
        let [position, after] =
            [0, 1].map(|number| self.source.position_of(stored.header.position.plus(number)));
        let signal = &mut self.output.signal;
        (signal.position, signal.idle) = (signal.position.max(position), 0);
        let mut ending = Ending {
            input_position: InputPosition { offset: offset.next(), ..input_position },
            signal: Signal { position: signal.position.max(after), ..*signal },
            batch: None,
        };
        let own = stored.header.offset.next().0;
        // Each task of a prefix sees the times of all its records, and the first counts for all.
        let counts_ahead = self.share.has(Offset(0));
        let clocks =
            selection.as_mut().filter(|_| source.timing.time.is_some()).map(|own| &mut own.clocks);
        let change = match source.origin {
            Origin::Stream(_) if !self.source.is_own(offset, self.share) => {
                if let Some(clocks) = clocks {
                    let plan = &self.program.plan;
                    let mut envelope = envelope_of(plan, self.head, stored, position);
                    let appended = envelope.time;
                    if read((plan, source), stored, None, &mut envelope, &self.scope).is_ok() {
                        let ahead = clocks.observe(
                            stored.header.stream,
                            &source.timing,
                            envelope.time,
                            appended,
                        );
                        self.output.count_ahead(if counts_ahead { ahead } else { 0 });
                    }
                }
                return Ok(Some(ending));
            }
            Origin::Stream(_) => None,
            Origin::Table(_) => Some(match Note::decode(stored.value())? {
                Note::Put(..) | Note::Delete(_) if self.source.pass_over(offset) => {
                    return Ok(Some(ending));
                }
                // A checkpoint's copy of the old row may yet come, and a snapshot has no use for the order.
                Note::Intent(head, effect)
                    if let Some(later) =
                        outcomes.as_ref().and_then(|own| own.change_of(head.id, stored.key()?))
                        && effect.writes()
                        && !self.source.has_copies
                        && later.position >= self.source.snapshot_until =>
                {
                    debug!(name: "RowGivenAtIntent", "giving a transaction's row in the place of its intent");
                    self.source.skips.push(later.offset);
                    let row = effect.put().map(Body::decode).transpose()?.map(|body| body.value);
                    Change { version: later.offset.next().0, row }
                }
                Note::Put(_, body) => Change { version: own, row: Some(Body::decode(body)?.value) },
                Note::Delete(_) => Change { version: own, row: None },
                Note::Copy(version, body) if self.source.has_copies => {
                    debug!(name: "SnapshotRead", "read a table's rows");
                    Change { version: version.0, row: Some(Body::decode(body)?.value) }
                }
                Note::End(start) => {
                    (self.source.has_copies, self.tablet_base) = (false, Some(start));
                    return Ok(Some(ending));
                }
                _ => return Ok(Some(ending)),
            }),
        };
        if self.output.is_replaying() {
            trace!(name: "InputReplayed", "replaying input");
        }
        self.output.count_input();
        self.after_last_record = after;
        let (at, mut envelope) =
            (self.head, envelope_of(&self.program.plan, self.head, stored, position));
        let (appended, mut chain) = (envelope.time, chain!(self, ending.signal.watermark));
        if let Some(Change { row, .. }) = change.filter(|_| source.gives_rows) {
            let (id, offset) = (row_id(stored), stored.header.offset);
            // Only a stream sink is told of what was gone before the source began.
            let is_history =
                self.snapshot.as_ref().is_some_and(|snapshot| snapshot.is_superseded(id, offset));
            if !is_history {
                chain.notify_next(
                    at,
                    &Envelope { role: Role::Withdrawal(id), key: None, ..envelope },
                );
            }
            envelope.role =
                if row.is_none() || is_history { Role::Tombstone } else { Role::Current(id) };
        }
        match read((chain.plan, source), stored, change, &mut envelope, chain.scope) {
            Ok(record) if source.gives_rows => chain.feed(at, 0, record, &envelope),
            Ok(record) if let Some(clocks) = clocks => {
                let ahead =
                    clocks.observe(stored.header.stream, &source.timing, envelope.time, appended);
                chain.output.count_ahead(if counts_ahead { ahead } else { 0 });
                chain.feed(at, 0, record, &envelope);
            }
            Ok(record) => {
                let mut clock = self.source.clock(chain.watermark, self.share);
                if offset < chain.output.commit.facts.believes_until {
                    clock.raise(&source.timing, envelope.time - source.timing.lateness_ms);
                } else {
                    chain.output.count_ahead(clock.observe(
                        &source.timing,
                        envelope.time,
                        appended,
                    ));
                }
                self.source.held_time = clock.held;
                (chain.watermark, ending.signal.watermark) = (clock.watermark, clock.watermark);
                chain.feed(at, 0, record, &envelope);
            }
            Err((culprit, fault)) => chain.reject(at, culprit, &envelope, &fault),
        }
        Ok(Some(ending))
    }
}

/// Its time is when the log ordered it.
#[inline]
pub(super) fn envelope_of<'a>(
    plan: &Plan,
    operator: usize,
    stored: record::Record<'a>,
    position: Position,
) -> Envelope<'a> {
    let (key, offset) = (stored.key(), stored.header.offset);
    let timestamp = corrected(&plan.time_resets, stored.header.position, stored.header.timestamp);
    Envelope {
        role: Role::Event,
        time: (timestamp.0 / 1_000_000) as i64,
        position,
        lane: key.map_or_else(|| hash(&offset.0.to_le_bytes()) as u32, |key| Key::new(key).lane()),
        key,
        extras: stored.extras(),
        descent: Some(Descent { operator: operator as u8, offset }),
    }
}

/// Gives the envelope the record's own time, if the source has one.
#[inline]
pub(super) fn read<'a>(
    (plan, source): (&'a Plan, &'a Source),
    stored: record::Record<'a>,
    change: Option<Change<'a>>,
    envelope: &mut Envelope<'a>,
    scope: &'a Scope,
) -> Result<Record<'a>, (Culprit<'a>, Fault)> {
    let bytes = change.map_or(stored.value(), |change| change.row.unwrap_or_default());
    let record =
        decode(source, stored, change, scope).map_err(|why| (Culprit::Bytes(bytes), why))?;
    if let Some(time) = source.timing.time.as_ref().filter(|_| envelope.role != Role::Tombstone) {
        let time = evaluate(time, (record.value, envelope), plan, scope);
        let time = time.and_then(|time| time.event_time(source.timing.unit));
        envelope.time = time.map_err(|why| (record.into(), format!("`time`: {why}")))?;
    }
    Ok(record)
}

#[inline]
fn decode<'a>(
    source: &Source,
    stored: record::Record<'a>,
    change: Option<Change<'a>>,
    scope: &'a Scope,
) -> Result<Record<'a>, Fault> {
    let text = |bytes| {
        str::from_utf8(bytes).map(Value::Text).map_err(|why| format!("it is not text: {why}"))
    };
    let Some(Change { version, row }) = change else {
        return Ok(match source.is_text {
            _ if stored.extras().is_null => Record::new(Value::Null),
            true => Record::new(text(stored.value())?),
            false => {
                Record { value: Value::parse(stored.value(), scope)?, packed: Some(stored.value()) }
            }
        });
    };
    let fields = [
        text(stored.key().unwrap_or_default()).map(|key| ("key", key)),
        Ok(("version", Value::Integer(version.into()))),
        row.map_or(Ok(Value::Null), |row| Value::parse(row, scope)).map(|row| ("row", row)),
    ];
    Ok(Record::new(Value::Map(scope.collect(fields.into_iter())?)))
}
