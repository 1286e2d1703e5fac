//! What a table's tablets and indexlets hold.

use tailrace_tables_session::message::Tally;
use tailrace_tables_session::{Ending, Stage, Tallies};
use tailrace_wire::Assignment;

use super::{Index, Table};
use crate::Error;
use crate::driver::{Mode, blocking};
use crate::running::Running;

/// A tablet, an indexlet, or one tablet's share of a local index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartStats {
    /// The node that has it.
    pub node: u32,
    /// False while it is loaded or built. Its counts are then still rising.
    pub is_ready: bool,
    /// Its rows, or its entries. Those include the stale ones that have yet to be removed.
    pub items: u64,
    /// Its memory.
    pub bytes: u64,
    /// The read requests that it has had since it was seated. A local index's count as its tablet's.
    pub reads: u64,
    /// For an indexlet other than the first, about the key that it starts at.
    pub start: Option<String>,
}

/// An index, as [`Table::stats`] found it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IndexStats {
    /// The index itself.
    pub index: Index,
    /// Whether lookups are answered without a wait.
    pub is_ready: bool,
    /// Why it could not be built. It then only waits to be dropped.
    pub failure: Option<String>,
    /// Its indexlets by key, without those that are yet to take over from one that serves. For a
    /// local index, one for each tablet.
    pub parts: Vec<PartStats>,
}

/// A table, as [`Table::stats`] found it. Each part is counted at a moment of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableStats {
    /// By number.
    pub tablets: Vec<PartStats>,
    /// Oldest first.
    pub indexes: Vec<IndexStats>,
}

fn part(assignment: Assignment, tally: Option<&Tally>, start: Option<String>) -> PartStats {
    let Tally { is_ready, items, bytes, reads, .. } = tally.copied().unwrap_or_default();
    PartStats { node: assignment.node.0, is_ready: is_ready != 0, items, bytes, reads, start }
}

impl Table {
    /// Asks every tablet and indexlet what it holds.
    pub fn stats(&self) -> Result<TableStats, Error> {
        blocking(self.stats_in(Mode::Blocking))
    }

    /// Like [`stats`](Self::stats).
    pub async fn stats_async(&self) -> Result<TableStats, Error> {
        self.stats_in(Mode::Async).await
    }

    async fn stats_in(&self, mode: Mode) -> Result<TableStats, Error> {
        let table = self.renew(mode, None).await?;
        let asked = Tallies::start(&mut self.client.driver.lock().session, &table);
        let tallies =
            Running::new(&self.client, asked).finish(mode).await.map_err(Error::failed)?;
        let of_tablets = || table.tablets.iter().zip(&tallies);
        let of_indexlets = || table.indexlets().zip(&tallies[table.tablets.len()..]);
        let indexes = table.listed().map(|index| {
            let mut indexlets = Vec::from_iter(of_indexlets().filter(|((of, indexlet), _)| {
                let serves = |at| {
                    index.indexlet_at(at).is_some_and(|indexlet| indexlet.stage == Stage::Serving)
                };
                of.id == index.id
                    && !index.spec.is_local
                    && !indexlet.is_leaving()
                    && (indexlet.stage == Stage::Serving || !serves(&indexlet.range.from))
            }));
            indexlets.sort_by_key(|((_, indexlet), _)| &indexlet.range.from);
            let indexlets = indexlets.into_iter().map(|((_, indexlet), tally)| {
                let from = Some(&indexlet.range.from).filter(|from| !from.is_empty());
                part(
                    indexlet.assignment,
                    tally.first(),
                    from.map(|from| index.spec.key_type.describe(from)),
                )
            });
            let locals = of_tablets().filter(|_| index.spec.is_local).map(|(tablet, tallies)| {
                part(tablet.assignment, tallies.iter().find(|tally| tally.index == index.id), None)
            });
            let parts = Vec::from_iter(indexlets.chain(locals));
            let failure = match &index.ending {
                Some(Ending::Failed(why)) => Some(why.clone()),
                _ => None,
            };
            let is_ready = failure.is_none()
                && (!index.spec.has_indexlets() || index.is_served())
                && parts.iter().all(|part| part.is_ready);
            IndexStats { index: Index::new(self, index), is_ready, failure, parts }
        });
        let tablets =
            of_tablets().map(|(tablet, tally)| part(tablet.assignment, tally.first(), None));
        Ok(TableStats { tablets: tablets.collect(), indexes: indexes.collect() })
    }
}
