//! What a [restricted](Frame::is_restricted) client may not touch: the streams, writers and cursors
//! of the services on the log, and a restore. Only the sequencers know which those are.

use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::is_system_stream;
use tailrace_wire::message::{Amend, CloseWriter, FindStream, OpenWriter, ReopenWriter};
use tailrace_wire::record::{EntryRange, Records};
use tailrace_wire::{
    ClusterState, Frame, Malformed, Message, Refusal, Services, StreamId, WriterId,
};

use super::ledger::Ledger;

#[inline]
fn is_system(ledger: &Ledger, stream: StreamId) -> bool {
    ledger.catalog().get(stream).is_some_and(|stream| is_system_stream(&stream.name))
}

#[inline]
fn is_closed(name: &str, services: Services) -> bool {
    is_system_stream(name) && !services.share_stream(name)
}

/// While a backup is restored, any writer may be the one that does it.
#[inline]
fn vet_writer(ledger: &Ledger, writer: WriterId, cluster: &ClusterState) -> Result<(), Refusal> {
    match ledger.writers().get(writer) {
        _ if cluster.restoring.is_some() => Err(Refusal::Restoring),
        Some(writer) if is_system(ledger, writer.stream()) => Err(Refusal::NeedsAdmin),
        _ => Ok(()),
    }
}

#[inline]
pub(super) fn vet_append(
    ledger: &Ledger,
    writer: WriterId,
    entries: EntryRange,
    cluster: &ClusterState,
    services: Services,
) -> Result<(), Refusal> {
    let is_barred =
        |id| ledger.catalog().get(id).is_some_and(|stream| is_closed(&stream.name, services));
    let has_barred = match entries.lowest_stream == entries.highest_stream {
        true => is_barred(entries.lowest_stream),
        false => Records(entries.bytes).flatten().any(|record| is_barred(record.header.stream)),
    };
    if has_barred || entries.has_restored {
        Err(Refusal::NeedsAdmin)
    } else {
        vet_writer(ledger, writer, cluster)
    }
}

pub(super) fn vet_query(
    ledger: &Ledger,
    frame: Frame,
    cluster: &ClusterState,
    services: Services,
) -> Result<Result<(), Refusal>, Malformed> {
    let unless = |is_barred: bool| if is_barred { Err(Refusal::NeedsAdmin) } else { Ok(()) };
    Ok(match frame.kind {
        OpenWriter::KIND => unless(is_system(ledger, frame.head::<OpenWriter>()?.stream)),
        ReopenWriter::KIND => {
            let ReopenWriter { writer, stream, .. } = frame.head()?;
            unless(is_system(ledger, stream)).and(vet_writer(ledger, writer, cluster))
        }
        CloseWriter::KIND => vet_writer(ledger, frame.head::<CloseWriter>()?.writer, cluster),
        FindStream::KIND => {
            let (FindStream { create, .. }, name) = frame.split()?;
            unless(create != 0 && str::from_utf8(name).is_ok_and(|name| is_closed(name, services)))
        }
        Amend::KIND => {
            let (Amend { stream, .. }, amendment) = frame.split()?;
            match Amendment::decode(amendment)? {
                _ if cluster.restoring.is_some() => Err(Refusal::Restoring),
                Amendment::SetCursor(name, _) | Amendment::DeleteCursor(name)
                    if services.own_cursor(name) =>
                {
                    Err(Refusal::CursorReserved)
                }
                Amendment::Trim(_) => {
                    let stream = ledger.catalog().get(stream);
                    unless(stream.is_none_or(|stream| !services.share_stream(&stream.name)))
                }
                _ => unless(is_system(ledger, stream)),
            }
        }
        _ => Ok(()),
    })
}
