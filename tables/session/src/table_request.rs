//! Changes to the set of tables and indexes.

use serde::{Deserialize, Serialize};
use tailrace_wire::limits::stream_name;
use tailrace_wire::{
    Assignment, ClusterState, Epoch, Level, NodeId, Objection, Refusal, ServiceRequest,
};

use crate::limits::{
    FIELDS_MAX, INDEXES_MAX, PARTITIONS_MAX, SPLIT_KEY_BYTES_MAX, TABLES_MAX, TABLETS_MAX,
};
use crate::{Index, IndexId, IndexSpec, Stage, Table, TableId, TableSpec, Tables, refusal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableRequest {
    CreateTable(TableSpec),
    DropTable(TableId),
    CreateIndex(TableId, IndexSpec),
    DropIndex(TableId, IndexId),
    /// An indexlet is to start at this key.
    Split(TableId, IndexId, Vec<u8>),
    /// The indexlet that has this key is to be on this node.
    Move(TableId, IndexId, Vec<u8>, NodeId),
}

type Verdict = tailrace_wire::Verdict<<TableRequest as ServiceRequest>::Wait>;

fn require(is_so: bool, refusal: Refusal, text: impl FnOnce() -> String) -> Result<(), Objection> {
    if is_so { Ok(()) } else { Err(Objection(refusal, text())) }
}

pub(crate) fn check_level(state: &ClusterState, level: Level, what: &str) -> Result<(), Objection> {
    require(state.level >= level, Refusal::NeedsLevel, || {
        format!("the cluster's level has no {what} yet: run `tailrace cluster upgrade`")
    })
}

fn check_name(what: &str, name: Option<&String>) -> Result<(), Objection> {
    let is_valid = name.is_none_or(|name| stream_name(name.as_bytes()).is_ok());
    require(is_valid, Refusal::BadDefinition, || {
        format!("{what} must be 1 to 255 bytes without control characters")
    })
}

impl Tables {
    pub fn has_room_for(&self, partitions: usize) -> bool {
        self.partitions().count() + partitions <= PARTITIONS_MAX
    }

    fn open_with(&self, partitions: usize) -> Result<Verdict, Objection> {
        require(self.has_room_for(partitions), refusal::TOO_MANY_PARTITIONS, || {
            format!(
                "that would pass the limit of {PARTITIONS_MAX} tablets and indexlets in a cluster"
            )
        })?;
        Ok(Verdict::Open)
    }
}

impl TableSpec {
    /// Two for each node by default, so that those of a failed node go to several.
    pub fn tablets_in(&self, state: &ClusterState) -> usize {
        self.tablets.map_or(2 * state.members.len(), usize::from)
    }
}

impl ServiceRequest for TableRequest {
    type Section = Tables;
    /// An indexlet to be built, or else the next state.
    type Wait = Option<(Assignment, Epoch)>;

    fn judge(&self, state: &ClusterState) -> Result<Verdict, Objection> {
        require(state.restoring.is_none(), Refusal::Restoring, || Refusal::Restoring.to_string())?;
        let tables = Tables::of(state);
        let unless = |is_met| Ok(if is_met { Verdict::Met } else { Verdict::Open });
        match self {
            Self::CreateTable(spec) => judge_table(spec, state),
            Self::DropTable(id) => unless(tables.get(*id).is_err()),
            Self::CreateIndex(id, spec) => judge_index(spec, tables.get(*id)?, state),
            Self::DropIndex(id, index) => unless(
                !tables.get(*id).is_ok_and(|table| table.listed().any(|kept| kept.id == *index)),
            ),
            Self::Split(id, index, at) | Self::Move(id, index, at, _) => {
                let index = tables.get(*id)?.index(*index)?;
                require(index.spec.has_indexlets(), Refusal::BadDefinition, || {
                    "a local index has no indexlets: it lies beside the tablets".into()
                })?;
                let Some(indexlet) = index.indexlet_at(at).filter(|_| index.is_quiet()) else {
                    return Ok(awaiting(index));
                };
                match *self {
                    Self::Move(.., node) if indexlet.assignment.node == node => Ok(Verdict::Met),
                    Self::Move(.., node) => {
                        require(!state.is_down(node), Refusal::BadDefinition, || {
                            format!("the cluster has no node {node} that is up")
                        })?;
                        // The controller would move it off again, for ever.
                        require(!state.is_draining(node), Refusal::BadDefinition, || {
                            format!("node {node} is drained")
                        })?;
                        tables.open_with(1)
                    }
                    _ if indexlet.range.from == *at => Ok(Verdict::Met),
                    _ => {
                        require(at.len() <= SPLIT_KEY_BYTES_MAX, Refusal::BadDefinition, || {
                            format!("a split key has less than {SPLIT_KEY_BYTES_MAX} bytes")
                        })?;
                        tables.open_with(2)
                    }
                }
            }
        }
    }
}

fn awaiting(index: &Index) -> Verdict {
    let building = index.indexlets.iter().find(|indexlet| indexlet.stage == Stage::Building);
    Verdict::Waits(building.map(|indexlet| (indexlet.assignment, indexlet.epoch)))
}

fn judge_table(spec: &TableSpec, state: &ClusterState) -> Result<Verdict, Objection> {
    check_name("a table's name", Some(&spec.name))?;
    check_name("a key's field", spec.key_field.as_ref())?;
    if let Some(ttl_ns) = spec.ttl_ns {
        require(ttl_ns > 0, Refusal::BadDefinition, || "a time to live is more than 0".into())?;
        check_level(state, Level::EXPIRY, "rows that expire")?;
    }
    let count = spec.tablets_in(state);
    require((1..=TABLETS_MAX).contains(&count), Refusal::BadDefinition, || {
        format!("a table has 1 to {TABLETS_MAX} tablets")
    })?;
    if let Some(old) = Tables::of(state).named(&spec.name) {
        let is_same = (&old.spec.key_field, old.spec.tablet_bytes, old.spec.ttl_ns)
            == (&spec.key_field, spec.tablet_bytes, spec.ttl_ns)
            && (spec.tablets.is_none() || old.tablets.len() == count);
        require(is_same, Refusal::NameTaken, || {
            format!("there is a table named {:?} already, with other settings", spec.name)
        })?;
        return Ok(Verdict::Met);
    }
    require(Tables::of(state).all.len() < TABLES_MAX, refusal::TOO_MANY_PARTITIONS, || {
        format!("the cluster already has the limit of {TABLES_MAX} tables")
    })?;
    Tables::of(state).open_with(count)
}

fn judge_index(
    spec: &IndexSpec,
    table: &Table,
    state: &ClusterState,
) -> Result<Verdict, Objection> {
    check_name("an index's name", Some(&spec.name))?;
    check_name("an index's field", spec.field.as_ref())?;
    spec.more.iter().try_for_each(|own| check_name("an index's field", Some(&own.path)))?;
    require(
        spec.more.is_empty() || spec.field.is_some() && spec.more.len() < FIELDS_MAX,
        Refusal::BadDefinition,
        || format!("a composite index takes its keys from 2 to {FIELDS_MAX} fields"),
    )?;
    if spec.is_unique || !spec.more.is_empty() {
        check_level(state, Level::RICH_INDEXES, "composite or unique indexes")?;
    }
    if let Some(old) = table.named(&spec.name) {
        let old = table.index(old.id)?;
        require(old.spec == *spec, Refusal::NameTaken, || {
            format!("there is an index named {:?} already, with other settings", spec.name)
        })?;
        return Ok(if !spec.has_indexlets() || old.is_served() {
            Verdict::Met
        } else {
            awaiting(old)
        });
    }
    require(table.listed().count() < INDEXES_MAX, refusal::TOO_MANY_PARTITIONS, || {
        format!("the table already has the limit of {INDEXES_MAX} indexes")
    })?;
    if table.indexes.len() == INDEXES_MAX {
        return Ok(Verdict::Waits(None));
    }
    Tables::of(state).open_with(usize::from(spec.has_indexlets()))
}
