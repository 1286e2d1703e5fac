//! Where each stream begins and ends, as far as the broker knows.
//!
//! While fetches come, one reader follows the whole log and gets only the records' headers. So an idle partition costs
//! nothing, and any writer's append ends a fetch's wait.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tailrace_client_machines::{Merge, ReadRange, Step};
use tailrace_wire::{Monotonic, Offset, Position, RequestId, Share, StreamId};

use crate::Context;
use crate::catalog::{Catalog, Depth, Refreshed};

/// No offset is in it.
const NO_RECORDS: Share = Share { turn: 2, turns: 2 };

#[derive(Default)]
pub(crate) struct Tails {
    /// Both ends only rise.
    offsets: FxHashMap<StreamId, Range<Offset>>,
    /// The streams whose ends have moved, or that have gone, until the fetches have heard of that.
    pub moved: Vec<StreamId>,
    /// The highest id that the last listing knew of.
    last_listed: StreamId,
    reader: Option<(RequestId, Merge)>,
    wanted_until: Monotonic,
}

impl Tails {
    pub fn get(&self, stream: StreamId) -> Option<Range<Offset>> {
        self.offsets.get(&stream).cloned()
    }

    pub fn is_deleted(&self, stream: StreamId) -> bool {
        stream <= self.last_listed && !self.offsets.contains_key(&stream)
    }

    /// Has it follow the log until then, from the next listing on. Returns whether it does so already.
    pub fn follow_until(&mut self, time: Monotonic) -> bool {
        self.wanted_until = self.wanted_until.max(time);
        self.reader.is_some()
    }

    pub fn advance(&mut self, stream: StreamId, offsets: Range<Offset>) {
        let own = self.offsets.entry(stream).or_default();
        if offsets.start > own.start || offsets.end > own.end {
            *own = own.start.max(offsets.start)..own.end.max(offsets.end);
            self.moved.push(stream);
        }
    }

    pub fn handle_listing(&mut self, refreshed: &Refreshed, context: &mut Context) {
        let streams = &refreshed.listing.streams;
        let is_listed =
            |id: &StreamId| streams.binary_search_by_key(id, |own| own.facts.stream).is_ok();
        let last = refreshed.listing.last_stream;
        self.last_listed = last;
        let mut gone = Vec::from_iter(
            self.offsets.keys().filter(|&id| *id <= last && !is_listed(id)).copied(),
        );
        gone.sort_unstable();
        gone.iter().for_each(|id| _ = self.offsets.remove(id));
        self.moved.append(&mut gone);
        streams
            .iter()
            .for_each(|own| self.advance(own.facts.stream, own.facts.first..own.facts.next));

        if self.reader.is_none() && context.now < self.wanted_until {
            let from = Offset(refreshed.position.0);
            let range =
                ReadRange { stream: StreamId::LOG, from, until: Offset::MAX, tail: Position::MAX };
            self.reader = Some(context.session.add_reader_of(range, NO_RECORDS));
        }
    }

    pub fn poll(&mut self, catalog: &mut Catalog, context: &mut Context) {
        let Some((reader, mut merge)) = self.reader.take() else { return };
        let mut last: Option<(StreamId, Offset)> = None;
        let has_failed = loop {
            match context.session.read(reader, &mut merge) {
                Some(Ok(Step::Ready(stream))) => {
                    let end = merge.take().header.offset.next();
                    if let Some((other, end)) =
                        last.replace((stream, end)).filter(|(other, _)| *other != stream)
                    {
                        self.advance(other, Offset(0)..end);
                    }
                }
                // A gap or a trim has moved some streams' ends, and it does not say whose.
                Some(Ok(Step::Skip(..))) => {
                    merge.take_skip();
                    catalog.request(Depth::Tails);
                }
                other => break other.is_some(),
            }
        };
        last.into_iter().for_each(|(stream, end)| self.advance(stream, Offset(0)..end));
        if has_failed || context.now >= self.wanted_until {
            context.session.remove_reader(reader, context.outbox);
        } else {
            self.reader = Some((reader, merge));
        }
    }
}
