//! The cursor by which a group keeps its source from being trimmed.

use tailrace_client_machines::script::Log;
use tailrace_client_machines::{Answer, Extension, Failure, Query};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::{Offset, Refusal, StreamId};

use crate::names::Group;

/// Makes the cursor at `offset` if there is none, and returns where it is.
pub(crate) async fn make<X: Extension + 'static>(
    log: &Log<X>,
    group: &Group,
    offset: Offset,
) -> Result<Offset, Failure> {
    set(log, group, group.source, offset, |_| false).await
}

/// Moves the cursor up to `offset`, unless the group has lost its stream of `commands`.
pub(crate) async fn raise<X: Extension + 'static>(
    log: &Log<X>,
    group: &Group,
    commands: StreamId,
    offset: Offset,
) -> Result<(), Failure> {
    set(log, group, commands, offset, |old| old < offset).await.map(drop)
}

pub(crate) async fn find<X: Extension + 'static>(
    log: &Log<X>,
    group: &Group,
) -> Result<Option<Offset>, Failure> {
    let (stream, name) = (group.source, group.cursor());
    let Answer::Cursors { page, .. } =
        log.ask(Query::ListCursors { stream, name: name.clone() }).await?
    else {
        return Err(Failure::UNEXPECTED);
    };
    let found = page.first().filter(|cursor| cursor.facts.stream == stream && cursor.name == name);
    Ok(found.map(|cursor| cursor.facts.offset))
}

/// The leader refuses a change if the cursor has moved or gone since `needed` was seen. So a slow worker neither takes
/// the cursor back, nor makes it again for a group that has been deleted.
async fn set<X: Extension + 'static>(
    log: &Log<X>,
    group: &Group,
    needed: StreamId,
    offset: Offset,
    replaces: impl Fn(Offset) -> bool,
) -> Result<Offset, Failure> {
    loop {
        let listing =
            Query::ListStreams { after: StreamId(needed.since(StreamId(1))), through: needed };
        let seen = match log.ask(listing).await? {
            Answer::Streams { version, page, .. } if !page.is_empty() => version,
            Answer::Streams { .. } => return Err(Failure::Refused(Refusal::NoSuchStream)),
            _ => return Err(Failure::UNEXPECTED),
        };
        if let Some(old) = find(log, group).await?.filter(|&old| !replaces(old)) {
            return Ok(old);
        }
        let cursor = group.cursor();
        match log.ask(Query::amend(group.source, seen, Amendment::SetCursor(&cursor, offset))).await
        {
            Err(Failure::Refused(Refusal::Revised)) => {}
            outcome => return outcome.map(|_| offset),
        }
    }
}
