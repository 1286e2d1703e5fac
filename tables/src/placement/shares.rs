//! Choosing a partition to move to another node.

use tailrace_control_machines::pick_share;
use tailrace_tables_session::{IndexId, Table, TableId, Tables};
use tailrace_wire::{Epoch, NodeId};

pub(super) enum Share {
    Tablet(TableId, usize),
    /// The one that starts at this key.
    Indexlet(TableId, IndexId, Vec<u8>),
    /// The indexlet with this epoch, which has none of its entries.
    Rebuild(TableId, IndexId, Epoch),
}

impl Share {
    /// For a node that has less than its share.
    pub fn pick(tables: &Tables, node: NodeId) -> Option<Self> {
        let tablets = |table: &Table| {
            let numbered = table.tablets.iter().enumerate();
            Vec::from_iter(
                numbered
                    .map(|(at, tablet)| (tablet.assignment.node, Some(Self::Tablet(table.id, at)))),
            )
        };
        let indexlets = tables.all.iter().flat_map(|table| {
            table.indexlets().map(|(index, indexlet)| {
                let share = Self::Indexlet(table.id, index.id, indexlet.range.from.clone());
                (indexlet.assignment.node, Some(share).filter(|_| tables.has_room_for(1)))
            })
        });
        // Each table is spread first, and then those that have too few tablets for that.
        (tables.all.iter().find_map(|table| pick_share(node, tablets(table).into_iter())))
            .or_else(|| pick_share(node, tables.all.iter().flat_map(|table| tablets(table))))
            .or_else(|| pick_share(node, indexlets))
            .map(|(_, share)| share)
    }

    /// The partition with this epoch, unless it has been replaced.
    pub fn locate(tables: &Tables, epoch: Epoch) -> Option<Self> {
        tables.all.iter().find_map(|table| {
            let tablet = table.tablets.iter().position(|tablet| tablet.epoch == epoch);
            let mut indexlets = table.indexlets().filter(|(_, indexlet)| !indexlet.is_leaving());
            let indexlet = indexlets.find(|(_, indexlet)| indexlet.epoch == epoch);
            let indexlet = indexlet.map(|(index, _)| Self::Rebuild(table.id, index.id, epoch));
            tablet.map(|number| Self::Tablet(table.id, number)).or(indexlet)
        })
    }

    pub fn describe(&self, tables: &Tables) -> Option<String> {
        Some(match *self {
            Self::Tablet(table, number) => {
                format!("tablet {number} of the table {:?}", tables.get(table).ok()?.spec.name)
            }
            Self::Indexlet(table, index, _) | Self::Rebuild(table, index, _) => {
                let table = tables.get(table).ok()?;
                let index = &table.index(index).ok()?.spec.name;
                format!("a part of the index {index:?} of the table {:?}", table.spec.name)
            }
        })
    }
}
