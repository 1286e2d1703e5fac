//! What a [restricted](Frame::is_restricted) client may not touch: the streams, writers and cursors of
//! the services on the log, and a restore. Only the sequencers know which those are.

use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::is_system_stream;
use tailrace_wire::message::{Amend, CloseWriter, FindStream, OpenWriter, ReopenWriter};
use tailrace_wire::record::{EntryRange, Records};
use tailrace_wire::{
    ClusterState, Frame, Malformed, Message, Refusal, Services, StreamId, WriterId,
};

use super::ledger::Ledger;

impl Ledger {
    #[inline]
    fn is_system(&self, stream: StreamId) -> bool {
        self.catalog.get(stream).is_some_and(|stream| is_system_stream(&stream.name))
    }

    /// While a backup is restored, any writer may be the one that does it.
    #[inline]
    fn vet_writer(&self, writer: WriterId, cluster: &ClusterState) -> Result<(), Refusal> {
        match self.writers.get(&writer) {
            _ if cluster.restoring.is_some() => Err(Refusal::Restoring),
            Some(writer) if self.is_system(writer.stream) => Err(Refusal::NeedsAdmin),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(super) fn vet_restricted_append(
        &self,
        writer: WriterId,
        range: EntryRange,
        cluster: &ClusterState,
    ) -> Result<(), Refusal> {
        let has_system = match range.lowest_stream == range.highest_stream {
            true => self.is_system(range.lowest_stream),
            false => {
                Records(range.bytes).flatten().any(|record| self.is_system(record.header.stream))
            }
        };
        if has_system || range.has_restored {
            Err(Refusal::NeedsAdmin)
        } else {
            self.vet_writer(writer, cluster)
        }
    }

    pub(super) fn vet_restricted_query(
        &self,
        frame: Frame,
        cluster: &ClusterState,
        services: Services,
    ) -> Result<Result<(), Refusal>, Malformed> {
        let unless = |is_barred: bool| if is_barred { Err(Refusal::NeedsAdmin) } else { Ok(()) };
        Ok(match frame.kind {
            OpenWriter::KIND => unless(self.is_system(frame.head::<OpenWriter>()?.stream)),
            ReopenWriter::KIND => {
                let ReopenWriter { writer, stream, .. } = frame.head()?;
                unless(self.is_system(stream)).and(self.vet_writer(writer, cluster))
            }
            CloseWriter::KIND => self.vet_writer(frame.head::<CloseWriter>()?.writer, cluster),
            FindStream::KIND => {
                let (FindStream { create, .. }, name) = frame.split()?;
                unless(create != 0 && str::from_utf8(name).is_ok_and(is_system_stream))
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
                    _ => unless(self.is_system(stream)),
                }
            }
            _ => Ok(()),
        })
    }
}
