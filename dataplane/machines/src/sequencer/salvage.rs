//! What a sequencer's files still give when there is no cluster to run it in.

use std::ops::Range;

use tailrace_ssd::{Journal, JournalOptions, Location, StorageError, Volume};
use tailrace_wire::catalog::Retention;
use tailrace_wire::control::Holding;
use tailrace_wire::message::Span;
use tailrace_wire::record::Records;
use tailrace_wire::{Action, BatchNumber, CatalogVersion, Offset, Position, StreamId, ViewNumber};
use zerocopy::IntoBytes;

use super::checkpoint::Saved;
use super::ledger::Destination;

pub struct SalvagedJournal(Saved);

pub struct SalvagedStream<'a> {
    pub id: StreamId,
    pub name: &'a str,
    pub first: Offset,
    pub retention: Retention,
}

impl SalvagedJournal {
    /// Of a damaged journal it gives all before the damage.
    pub fn read(volume: &mut dyn Volume, options: JournalOptions) -> Result<Self, StorageError> {
        let mut saved = Saved::default();
        Journal::open(volume, options, |replayed| saved.restore(replayed)).map(|_| Self(saved))
    }

    /// Sorts the journal that knows the most last.
    pub fn progress(&self) -> (ViewNumber, bool, BatchNumber, CatalogVersion, usize) {
        let Saved { view, holding, ledger } = &self.0;
        (
            *view,
            *holding > Holding::Names,
            ledger.head().batch,
            self.catalog_version(),
            ledger.pending().count(),
        )
    }

    pub fn catalog_version(&self) -> CatalogVersion {
        self.0.ledger.catalog().versions.last
    }

    pub fn last_stream(&self) -> StreamId {
        self.0.ledger.catalog().versions.last_stream
    }

    pub fn streams(&self) -> impl Iterator<Item = SalvagedStream<'_>> {
        self.0.ledger.catalog().from(StreamId::LOG).map(|(id, stream)| SalvagedStream {
            id,
            name: &stream.name,
            first: stream.facts.first,
            retention: stream.facts.retention,
        })
    }

    pub fn cursors(&self) -> impl Iterator<Item = (StreamId, &str, Offset)> {
        let catalog = self.0.ledger.catalog();
        let ids = [StreamId::LOG].into_iter().chain(self.streams().map(|stream| stream.id));
        ids.flat_map(|id| {
            catalog
                .cursors(id)
                .into_iter()
                .flatten()
                .map(move |(name, cursor)| (id, &**name, cursor.offset))
        })
    }

    /// The records that the shards may lack, and their positions. Those that were acknowledged and
    /// not yet ordered come last, in the order of their arrival. It ends before the first split
    /// record that is not below `stored`, since only a payload buffer has that one's payload.
    ///
    /// It gives nothing unless it is of the last `view`, and has got at least as far as the shards.
    pub fn into_records(self, view: ViewNumber, stored: Position) -> (Vec<u8>, Range<Position>) {
        let (Saved { view: own, holding, mut ledger }, mut records) = (self.0, Vec::new());
        if own < view || holding == Holding::Names || ledger.head().position < stored {
            return (records, stored..stored);
        }
        let spans = Vec::from_iter(
            ledger.pending().map(|arrival| Span { writer: arrival.writer, last: arrival.last }),
        );
        let (head, mut payload) = (ledger.head(), Vec::new());
        let order = Action::Place(spans.as_bytes()).encode(
            head.batch.next(),
            head.position,
            head.timestamp,
            &mut payload,
        );
        ledger.apply(order, &payload, Location::default());

        let pieces = ledger.batches().iter().flat_map(|batch| &batch.pieces);
        let slices = pieces
            .filter(|piece| piece.destination != Destination::Nowhere)
            .flat_map(|piece| ledger.writers()[piece.writer].slices(piece.bytes.clone()));
        let mut positions = ledger.freed().position..ledger.head().position;
        for record in slices.flat_map(|slice| Records(slice).flatten()) {
            match (record.ticket(), record.header.position) {
                (None, _) => records.extend_from_slice(record.bytes()),
                (Some(_), position) if position < stored => positions.start = position.next(),
                (Some(_), position) => {
                    positions.end = position;
                    break;
                }
            }
        }
        (records, positions)
    }
}
