//! One read after another: check the tail, then read up to it or follow past it for a while.

use std::ops::Range;

use tailrace_client_machines::{Absence, Answer, Failure, Merge, Query, ReadRange, Step};
use tailrace_history::{self as history, Item, Seen, Tail, identify};
use tailrace_tables_session::Session;
use tailrace_wire::{Offset, Position, RequestId, StreamId};

use super::Turn;
use crate::time::MS;

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Asking {
        request: RequestId,
        stream: StreamId,
        began: u64,
    },
    /// With its place in the history.
    Reading(RequestId, Merge, usize),
}

#[derive(Default)]
pub(super) struct Reading {
    stage: Stage,
    /// When the next read begins, or this one is given up.
    pub due: u64,
    pub missed: Vec<(StreamId, Offset)>,
}

impl Reading {
    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    pub fn forget(&mut self) {
        self.stage = Stage::Idle;
    }

    pub fn poll(&mut self, turn: &mut Turn, streams: &[StreamId]) {
        let is_due = turn.now >= self.due;
        match &mut self.stage {
            Stage::Idle if !is_due || turn.pace.is_ending => {}
            Stage::Idle => {
                let stream = streams
                    .get(turn.random.below(2 * streams.len() + 1))
                    .copied()
                    .unwrap_or(StreamId::LOG);
                let request = turn.session.ask(Query::CheckTail(stream));
                self.stage = Stage::Asking { request, stream, began: turn.now };
            }
            &mut Stage::Asking { request, stream, began } => {
                let Some(answer) = turn.session.take_answer(request) else { return };
                (self.stage, self.due) = (Stage::Idle, turn.after_pause());
                if let Ok(Answer::Tail(tail, Range { end: until, .. })) = answer {
                    turn.history.tails.push(Tail { began, ended: turn.now, position: tail.0 });
                    if turn.random.one_in(3) {
                        self.begin(turn, ReadRange { stream, from: until, until, tail });
                    }
                }
            }
            Stage::Reading(id, merge, index) => {
                let ended =
                    take_items(turn.session, *id, merge, &mut turn.history.readings[*index].items);
                if let Some(Err(Failure::Missing(offset))) = ended {
                    let stream = turn.history.readings[*index].stream.unwrap_or_default();
                    self.missed.push((StreamId(stream), offset));
                }
                let is_rushed = turn.now < turn.pace.rush_until;
                if ended.is_some() || is_due && !is_rushed || turn.pace.is_ending {
                    turn.session.remove_reader(*id, turn.outbox);
                    (self.stage, self.due) = (Stage::Idle, turn.after_pause());
                } else if is_due {
                    self.due = turn.now + turn.random.spread(MS..2000 * MS);
                }
            }
        }
    }

    fn begin(&mut self, turn: &mut Turn, mut range: ReadRange) {
        let back = if turn.random.one_in(12) { u64::MAX } else { turn.random.spread(1..100) };
        range.from = Offset(range.until.0.saturating_sub(back));
        if turn.random.one_in(3) {
            (range.until, range.tail) = (Offset::MAX, Position::MAX);
        }
        let (id, merge) = turn.session.add_reader(range);
        self.stage = Stage::Reading(id, merge, turn.history.readings.len());
        self.due = turn.now + turn.random.spread(10 * MS..2000 * MS);
        let stream = (range.stream != StreamId::LOG).then_some(range.stream.0);
        turn.history.readings.push(history::Reading {
            stream,
            from: range.from.0,
            ..Default::default()
        });
    }
}

/// Takes all that a reader has at hand. Returns how the read ended, if it has.
pub(crate) fn take_items(
    session: &mut Session,
    id: RequestId,
    merge: &mut Merge,
    items: &mut Vec<Item>,
) -> Option<Result<(), Failure>> {
    loop {
        match merge.step() {
            Step::Finished => return Some(Ok(())),
            Step::Starved => {
                if let Err(failure) = session.refill(id, merge)? {
                    return Some(Err(failure));
                }
            }
            Step::Skip(why, from, until) => {
                merge.take_skip();
                let item = if why == Absence::Lost { Item::Lost } else { Item::Trimmed };
                items.push(item(from.0..until.0));
            }
            Step::Ready(_) => {
                let record = merge.take();
                // A value or a header with wrong bytes gets a name that nobody appended.
                let is_own = |&((_, entry), _): &((u64, u64), _)| {
                    record
                        .extras()
                        .headers()
                        .all(|header| header == ("entry", Some(&entry.to_le_bytes())))
                };
                let (name, part) = identify(record.value()).filter(is_own).unwrap_or_default();
                let header = record.header;
                let (stream, position, offset) =
                    (header.stream.0, header.position.0, header.offset.0);
                items.push(Item::Record(Seen {
                    name,
                    part,
                    stream,
                    position,
                    offset,
                    timestamp: header.timestamp.0,
                }));
            }
        }
    }
}
