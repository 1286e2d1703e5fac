//! What the sequencers do for a backup, and for its restore.
//!
//! A backup holds every trim back by a [cursor](BACKUP_CURSOR), and reads the log. A restore makes
//! the streams with their old ids, advances each to its first offset, and appends entries that keep
//! their positions and timestamps. Each of its steps may be taken twice.

use std::collections::BTreeMap;

use tailrace_wire::catalog::{Amendment, RESTORE_STOPGAP};
use tailrace_wire::limits::STREAMS_MAX;
use tailrace_wire::record::{EntryRange, Header};
use tailrace_wire::{CatalogVersion, ClusterState, Refusal, StreamId};

use super::ledger::Ledger;

/// A minute, with the default `failure_timeout`. Being counted in rounds, it outlasts any pause.
const STILL_ROUNDS_MAX: u32 = 240;

/// The leader's watch over backups. One that has died must not fill the disks.
#[derive(Default)]
pub(super) struct Backups {
    /// For how many rounds each backup's cursor has been as some version set it.
    still_rounds: BTreeMap<CatalogVersion, u32>,
}

impl Backups {
    /// Counts a round. Returns the name of a cursor that has stood still for too long.
    pub fn handle_round(&mut self, ledger: &Ledger) -> Option<String> {
        let (earlier, mut dead) = (std::mem::take(&mut self.still_rounds), None);
        for (name, cursor) in ledger.catalog().backups() {
            let rounds = earlier.get(&cursor.revision).map_or(0, |rounds| rounds + 1);
            self.still_rounds.insert(cursor.revision, rounds);
            dead = dead.or((rounds > STILL_ROUNDS_MAX).then(|| name.to_owned()));
        }
        dead
    }
}

/// During a restore the log takes its entries, and at no other time. They stay under the ceiling.
#[cold]
pub(super) fn vet(entries: EntryRange, cluster: &ClusterState) -> Result<(), Refusal> {
    let until = cluster.restoring.ok_or(Refusal::NotRestoring)?.until;
    let is_restored = |(entry, records): (&[u8], u64)| {
        Header::parse(entry)
            .is_ok_and(|header| header.is_restored() && header.position.plus(records) <= until)
    };
    (!entries.has_stubs && entries.each_entry().all(is_restored))
        .then_some(())
        .ok_or(Refusal::Restoring)
}

/// Returns whether an amendment that only a restore makes would change anything.
pub(super) fn judge_restored(
    ledger: &Ledger,
    stream: StreamId,
    amendment: Amendment,
    cluster: &ClusterState,
) -> Result<bool, Refusal> {
    let until = cluster.restoring.ok_or(Refusal::NotRestoring)?.until;
    match amendment {
        Amendment::Advance(offset) if offset.0 > until.0 => Err(Refusal::PastTail),
        Amendment::Advance(offset) => Ok(offset > ledger.offsets(stream)?.1),
        // A client may have made a stream just before the restore began.
        Amendment::Create(name) if stream <= ledger.catalog().versions.last_stream => {
            let is_own = ledger.catalog().names.get(name) == Some(&stream);
            let is_spent = name == RESTORE_STOPGAP && ledger.catalog().get(stream).is_none();
            (is_own || is_spent).then_some(false).ok_or(Refusal::NameTaken)
        }
        _ if ledger.catalog().names.len() >= STREAMS_MAX || stream == StreamId::MAX => {
            Err(Refusal::TooManyStreams)
        }
        _ => ledger.catalog().fits(stream, amendment).then_some(true).ok_or(Refusal::NameTaken),
    }
}
