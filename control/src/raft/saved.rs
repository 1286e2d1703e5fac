//! All of Raft that is on the disk.

use std::sync::Arc;

use openraft::{Entry, EntryPayload, LogId, Snapshot, SnapshotMeta, StoredMembership, Vote};
use serde::{Deserialize, Serialize};
use tailrace_wire::{ClusterState, StateVersion};

use super::{Types, Voter};

pub(crate) type State = Option<Arc<ClusterState>>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(super) vote: Option<Vote<u64>>,
    pub(super) purged: Option<LogId<u64>>,
    pub(super) entries: Vec<Entry<Types>>,
    pub(super) applied: Option<LogId<u64>>,
    pub(super) membership: StoredMembership<u64, Voter>,
    pub state: State,
}

impl Saved {
    pub fn has_begun(&self) -> bool {
        self.applied.is_some() || !self.entries.is_empty()
    }

    /// The latest state that it has any word of, committed or not.
    pub fn latest_state(&self) -> State {
        let logged = self.entries.iter().filter_map(|entry| match &entry.payload {
            EntryPayload::Normal(state) => Some(state),
            _ => None,
        });
        logged.chain(&self.state).max_by_key(|state| state.version).cloned()
    }

    /// Returns whether the entry has become the state.
    pub(super) fn apply(&mut self, Entry { log_id, payload }: Entry<Types>) -> bool {
        self.applied = Some(log_id);
        let version = self.state.as_ref().map_or(StateVersion(0), |state| state.version);
        match payload {
            EntryPayload::Normal(next) if next.version == version.next() => {
                self.state = Some(next);
                return true;
            }
            EntryPayload::Membership(membership) => {
                self.membership = StoredMembership::new(Some(log_id), membership);
            }
            EntryPayload::Normal(_) | EntryPayload::Blank => {}
        }
        false
    }

    pub(super) fn snapshot(&self) -> Snapshot<Types> {
        let meta = SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
            snapshot_id: format!("{:?}", self.applied),
        };
        Snapshot { meta, snapshot: Box::new(self.state.clone()) }
    }
}
