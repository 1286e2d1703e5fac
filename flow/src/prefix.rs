//! A source that reads all streams with a prefix. Its input is the whole log, so its offsets are positions.
//!
//! A task has a cursor of its own name on each such stream before it takes any record of that. It takes none below the
//! cursor, and moves that only up to a stored checkpoint. So a replay meets the same records.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tailrace_client_machines::jobs::{CursorListing, StreamListing};
use tailrace_client_machines::prefix::{marker, takes};
use tailrace_client_machines::{Failure, ListedStream};
use tailrace_flow_plan::{Logic, Operator, Origin, Source};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::record::Header;
use tailrace_wire::scope::Scope;
use tailrace_wire::{Offset, Refusal, StreamId};

use crate::Log;

/// Of a source whose stream's name ends in a star. It is read as a prefix unless a stream has that very name.
pub(crate) fn of(operator: &Operator) -> Option<&str> {
    let Logic::Source(Source { origin: Origin::Stream(name), .. }) = &operator.logic else {
        return None;
    };
    name.strip_suffix('*')
}

/// The streams that a task holds, of all through `known`.
#[derive(Debug, Default)]
pub(crate) struct Held {
    pub known: StreamId,
    /// Where its cursors were.
    pub floors: BTreeMap<StreamId, Offset>,
    /// Every record below these offsets is below that position.
    pub ends: (Offset, Vec<(StreamId, Offset)>),
}

impl Held {
    #[inline]
    pub fn has(&self, header: &Header) -> bool {
        self.floors.get(&header.stream).is_some_and(|&floor| header.offset >= floor)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Start,
    /// It may have passed records of a stream that has been marked since, and a replay has to pass them too.
    Task,
}

/// Holds the streams past `after` that `prefix` takes, for all tasks of a stage at once. So no trim takes a part of a stream that only
/// some of them have read. The result is that of the first cursor, and has all streams that have that.
pub(crate) async fn hold_all(
    log: &Log,
    (cursors, after): (&[String], StreamId),
    (prefix, scope): (&str, Option<&Scope>),
    holder: Holder,
) -> Result<Held, Failure> {
    let listing = log.run(move |session| StreamListing::start(session, after)).await?;
    let (tail, _) = log.tail(StreamId::LOG).await?;
    let listed = log.run(CursorListing::start).await?;
    let mut offsets = BTreeMap::from_iter(
        listed.iter().map(|own| ((&own.name, own.facts.stream), own.facts.offset)),
    );
    let marker =
        match listing.streams.iter().find(|own| prefix.strip_suffix('/') == Some(&own.name)) {
            Some(first) => log.find_stream(marker(&first.name)).await?,
            None => None,
        };
    let is_wanted = |own: &&ListedStream| {
        let counts = |marker| holder == Holder::Start || marker < own.facts.stream;
        takes(prefix, &own.name, |_| marker.is_some_and(counts))
            && scope.is_none_or(|scope| scope.covers(&own.name))
    };
    for stream in listing.streams.iter().filter(is_wanted).map(|own| own.facts.stream) {
        for cursor in cursors {
            if let Entry::Vacant(vacant) = offsets.entry((cursor, stream)) {
                match hold(log, stream, Offset(0), cursor).await {
                    Err(Failure::Refused(Refusal::NoSuchStream)) => {}
                    first => _ = vacant.insert(first?),
                }
            }
        }
    }
    let own = offsets.into_iter().filter(|((name, _), _)| **name == cursors[0]);
    let floors = BTreeMap::from_iter(own.map(|((_, stream), offset)| (stream, offset)));
    let ends = listing.streams.iter().map(|own| (own.facts.stream, own.facts.next));
    let ends = ends.filter(|(stream, _)| floors.contains_key(stream)).collect();
    Ok(Held { known: listing.last_stream, floors, ends: (Offset(tail.0), ends) })
}

/// Returns the offset that it holds: the nearest to `from` that the stream has.
pub(crate) async fn hold(
    log: &Log,
    stream: StreamId,
    from: Offset,
    cursor: &str,
) -> Result<Offset, Failure> {
    loop {
        let (_, left) = log.tail(stream).await?;
        let offset = from.clamp(left.start, left.end);
        match log.amend(stream, Amendment::SetCursor(cursor, offset)).await {
            Err(Failure::Refused(Refusal::BelowTrim)) => {}
            result => return result.map(|()| offset),
        }
    }
}
