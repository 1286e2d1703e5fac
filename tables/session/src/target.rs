//! Whom a request is for, and where the state says that is.

use tailrace_wire::{Assignment, ClusterState, Epoch, Objection};

use crate::{IndexId, Indexlet, TableId, Tables};

#[derive(Clone, Debug)]
pub(crate) enum Target {
    /// The call fails with the index, unless that is 0.
    Tablet(TableId, usize, IndexId),
    /// The one that has this place.
    Indexlet(TableId, IndexId, Vec<u8>),
    /// The one that has the places just below this end of a range.
    IndexletBelow(TableId, IndexId, Vec<u8>),
    /// The call ends without an answer when the partition is gone.
    Partition(Assignment, Epoch),
    AnyTableHost,
}

pub(crate) enum Way {
    To(Assignment, Epoch),
    Unknown,
    Needless,
}

impl Target {
    #[inline]
    pub fn way(&self, cluster: &ClusterState) -> Result<Way, Objection> {
        let tables = Tables::of(cluster);
        let way_to = |found: Option<&Indexlet>| {
            found.map_or(Way::Unknown, |own| Way::To(own.assignment, own.epoch))
        };
        Ok(match *self {
            Self::Tablet(table, number, index) => {
                let table = tables.get(table)?;
                if index != IndexId(0) {
                    table.index(index)?;
                }
                table
                    .tablets
                    .get(number)
                    .map_or(Way::Unknown, |tablet| Way::To(tablet.assignment, tablet.epoch))
            }
            Self::Indexlet(table, index, ref at) => {
                way_to(tables.get(table)?.index(index)?.indexlet_at(at))
            }
            Self::IndexletBelow(table, index, ref until) => {
                way_to(tables.get(table)?.index(index)?.indexlet_below(until))
            }
            Self::Partition(assignment, epoch)
                if tables.partitions().any(|partition| partition == (assignment, epoch)) =>
            {
                Way::To(assignment, epoch)
            }
            Self::AnyTableHost => {
                Way::To(Assignment { node: cluster.view.leader(), core: 0 }, Epoch(0))
            }
            Self::Partition(..) => Way::Needless,
        })
    }
}
