//! The leader's answers about streams and cursors.

use std::ops::Bound;

use tailrace_wire::catalog::{Amendment, Listed, ListedCursor, RESTORE_STOPGAP, put_name};
use tailrace_wire::limits::{CURSORS_MAX, KIB, STREAMS_MAX, stream_name};
use tailrace_wire::message::{
    Amend, AskTrims, CheckStored, CheckTail, Cursors, FindStream, ListCursors, ListStreams,
    StreamFound, Streams, Tail, TrimPoint, Trims,
};
use tailrace_wire::{Action, CatalogVersion, Now, Refusal, StreamId};
use tracing::debug;
use zerocopy::IntoBytes;

use super::order::Orderer;
use super::reply::{Reply, reply};
use crate::sequencer::backup;
use crate::sequencer::ledger::Ledger;
use crate::sequencer::scope::Scoped;
use crate::sequencer::state::State;

const PAGE_BYTES: usize = 16 * KIB;
/// Stands for a cursor whose name is outside the scope.
const HIDDEN_CURSOR: &str = "_hidden";

pub(super) fn find_stream(
    orderer: &mut Orderer,
    state: &mut State,
    (query, name): (FindStream, &[u8]),
    now: Now,
) -> Reply {
    let catalog = state.ledger.catalog();
    let (name, new) = (stream_name(name)?, catalog.versions.last_stream.next());
    let stream = match catalog.names.get(name) {
        Some(&stream) => stream,
        None if query.create == 0 => return Err(Refusal::NoSuchStream),
        None if orderer.cluster().restoring.is_some() => return Err(Refusal::Restoring),
        None if catalog.names.len() >= STREAMS_MAX || new == StreamId::MAX => {
            return Err(Refusal::TooManyStreams);
        }
        None => {
            orderer.order(state, Action::Amend(new, Amendment::Create(name)), now);
            new
        }
    };
    reply(state.view, StreamFound { request: query.request, stream }, &[])
}

pub(super) fn amend(
    orderer: &mut Orderer,
    state: &mut State,
    query: Amend,
    amendment: Amendment,
    now: Now,
) -> Result<(), Refusal> {
    let stream = query.stream;
    let is_change = match amendment {
        Amendment::Create(_) | Amendment::Advance(_) => {
            backup::judge_restored(&state.ledger, stream, amendment, orderer.cluster())
        }
        Amendment::Delete
            if orderer.cluster().restoring.is_some()
                && state.ledger.catalog().get(stream).is_some()
                && state.ledger.catalog().names.get(RESTORE_STOPGAP) != Some(&stream) =>
        {
            Err(Refusal::Restoring)
        }
        Amendment::DeleteCursor(name) if state.services.need_cursor(orderer.cluster(), name) => {
            Err(Refusal::CursorReserved)
        }
        _ => judge(&state.ledger, query, amendment),
    };
    if is_change? {
        debug!(%stream, ?amendment, "amending the catalog");
        orderer.order(state, Action::Amend(stream, amendment), now);
    }
    Ok(())
}

pub(super) fn check_tail(state: &State, CheckTail { request, stream }: CheckTail) -> Reply {
    let (first, next) = state.ledger.offsets(stream)?;
    reply(state.view, Tail { request, position: state.ledger.head().position, first, next }, &[])
}

pub(super) fn check_stored(state: &State, CheckStored { request, stream }: CheckStored) -> Reply {
    let (freed_catalog, freed) = (state.ledger.freed_catalog(), state.ledger.freed());
    let facts = freed_catalog.get(stream).map(|stream| stream.facts).unwrap_or_default();
    let (first, next) = (facts.first, facts.tail.offset);
    reply(state.view, Tail { request, position: freed.position, first, next }, &[])
}

pub(super) fn list_streams(
    state: &State,
    scoped: Scoped,
    ListStreams { request, after, through }: ListStreams,
) -> Reply {
    let (catalog, mut page, mut more) = (state.ledger.catalog(), Vec::new(), 0);
    let asked = catalog.from(after.next()).take_while(|&(id, _)| id <= through);
    for (id, stream) in asked.filter(|&(id, _)| scoped.shows_stream(id)) {
        if page.len() >= PAGE_BYTES {
            more = 1;
            break;
        }
        let facts = stream.facts;
        let listed = Listed {
            stream: id,
            first: facts.first,
            next: facts.tail.offset,
            bytes: state.ledger.bytes_of(id),
            retention: facts.retention,
        };
        page.extend_from_slice(listed.as_bytes());
        put_name(&mut page, Some(&stream.name));
        put_name(
            &mut page,
            stream
                .holder()
                .map(|(name, _)| if scoped.shows_cursor(name) { name } else { HIDDEN_CURSOR }),
        );
    }
    let (version, last_stream) = (catalog.versions.last, catalog.versions.last_stream);
    reply(state.view, Streams { request, version, last_stream, more }, &page)
}

pub(super) fn list_cursors(
    state: &State,
    scoped: Scoped,
    (query, first): (ListCursors, &[u8]),
) -> Reply {
    let (ledger, first) = (&state.ledger, str::from_utf8(first).or(Err(Refusal::BadCursorName))?);
    let later = ledger.catalog().from(query.stream.next()).map(|(id, _)| (id, ""));
    let cursors = [(query.stream, first)]
        .into_iter()
        .chain(later)
        .filter(|&(stream, _)| scoped.shows_stream(stream))
        .filter_map(|(stream, first)| {
            let (cursors, (_, next)) =
                (ledger.catalog().cursors(stream)?, ledger.offsets(stream).ok()?);
            let cursors = cursors.range::<str, _>((Bound::Included(first), Bound::Unbounded));
            Some(cursors.filter(move |(name, _)| scoped.shows_cursor(name)).map(
                move |(name, cursor)| (ListedCursor { stream, offset: cursor.offset, next }, name),
            ))
        });
    let (mut cursors, mut page) = (cursors.flatten().peekable(), Vec::new());
    while let Some((listed, name)) = cursors.next_if(|_| page.len() < PAGE_BYTES) {
        page.extend_from_slice(listed.as_bytes());
        put_name(&mut page, Some(name));
    }
    reply(
        state.view,
        Cursors { request: query.request, more: cursors.peek().is_some().into() },
        &page,
    )
}

pub(super) fn tell_trims(state: &State, AskTrims { request, since }: AskTrims) -> Reply {
    let (catalog, versions) = (state.ledger.catalog(), state.ledger.catalog().versions);
    let whole =
        since == CatalogVersion(0) || !(versions.deletions..=versions.trims).contains(&since);
    let streams =
        catalog.from(StreamId::LOG).filter(|(_, stream)| whole || stream.facts.trimmed > since);
    let points = Vec::from_iter(
        streams.map(|(id, stream)| TrimPoint { stream: id, before: stream.facts.first }),
    );
    let head = Trims {
        request,
        version: versions.trims,
        last_stream: versions.last_stream,
        whole: whole.into(),
    };
    reply(state.view, head, points.as_bytes())
}

/// Returns whether a client's amendment would change anything.
fn judge(
    ledger: &Ledger,
    Amend { stream, seen, .. }: Amend,
    amendment: Amendment,
) -> Result<bool, Refusal> {
    let (first, next) = ledger.offsets(stream)?;
    let cursors = ledger.catalog().cursors(stream).ok_or(Refusal::NoSuchStream)?;
    let facts =
        || ledger.catalog().get(stream).map(|stream| stream.facts).ok_or(Refusal::NoSuchStream);
    // What is left of an earlier call, on a broken link, must not undo a later one.
    let unless_since = |revision| if revision > seen { Err(Refusal::Revised) } else { Ok(true) };
    let cursor_deletions = ledger.catalog().versions.cursor_deletions;
    match amendment {
        Amendment::Create(_) | Amendment::Advance(_) => Err(Refusal::NotRestoring),
        Amendment::ResetTime(_) => Err(Refusal::NeedsAdmin),
        Amendment::Delete if ledger.catalog().backups().next().is_some() => Err(Refusal::BackingUp),
        Amendment::Delete if !cursors.is_empty() => Err(Refusal::StreamHeld),
        Amendment::Delete => facts().and_then(|_| unless_since(cursor_deletions)),
        Amendment::Trim(offset) | Amendment::SetCursor(_, offset) if offset > next => {
            Err(Refusal::PastTail)
        }
        Amendment::Trim(before) => Ok(before > facts()?.wanted),
        Amendment::Retain(retention) if retention == facts()?.retention => Ok(false),
        Amendment::Retain(_) => unless_since(facts()?.revision),
        Amendment::SetCursor(_, offset) if offset < first => Err(Refusal::BelowTrim),
        Amendment::SetCursor(name, offset) => match cursors.get(name) {
            None if ledger.catalog().cursor_count >= CURSORS_MAX => Err(Refusal::TooManyCursors),
            None => unless_since(cursor_deletions),
            Some(old) if old.offset == offset => Ok(false),
            Some(old) => unless_since(old.revision),
        },
        Amendment::DeleteCursor(name) => {
            cursors.get(name).map_or(Ok(false), |old| unless_since(old.revision))
        }
    }
}
