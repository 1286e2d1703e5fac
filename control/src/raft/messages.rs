//! Raft's calls and answers, and what makes one sound.

use std::sync::Arc;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{Entry, EntryPayload, LogId, Membership, SnapshotMeta, Vote};
use serde::{Deserialize, Serialize};
use tailrace_wire::limits::NODES_MAX;
use tailrace_wire::{ClusterState, Incarnation, Level, Services};

use super::{Types, Voter};

/// No term or index gets this far, and below it none overflows.
const COUNT_MAX: u64 = 1 << 60;

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<u64>),
    Snapshot(Vote<u64>, SnapshotMeta<u64, Voter>, Option<Arc<ClusterState>>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Append(AppendEntriesResponse<u64>),
    Vote(VoteResponse<u64>),
    Snapshot(SnapshotResponse<u64>),
}

impl Call {
    /// The highest of any state that it carries.
    pub fn level(&self) -> Option<Level> {
        let level_of = |entry: &Entry<Types>| match &entry.payload {
            EntryPayload::Normal(state) => Some(state.level),
            _ => None,
        };
        match self {
            Self::Vote(_) => None,
            Self::Append(request) => request.entries.iter().filter_map(level_of).max(),
            Self::Snapshot(_, _, state) => state.as_ref().map(|state| state.level),
        }
    }

    /// openraft believes what it is told, and saves it before it acts on it. So a call that would
    /// make it panic would do so again at every start.
    pub fn is_sound(&self, from: Incarnation, founding: &ClusterState, services: Services) -> bool {
        let is_own = |vote: &Vote<u64>| {
            vote.leader_id.voted_for == Some(from.0) && vote.leader_id.term < COUNT_MAX
        };
        let is_before = |id: &LogId<u64>, vote: &Vote<u64>| {
            id.leader_id.term <= vote.leader_id.term && id.index < COUNT_MAX
        };
        let are_members = |members: &Membership<u64, Voter>| {
            let configs = members.get_joint_config();
            (1..=2).contains(&configs.len())
                && configs.iter().all(|config| (1..=NODES_MAX).contains(&config.len()))
                && members.voter_ids().all(|id| members.get_node(&id).is_some())
        };
        match self {
            Self::Vote(request) => is_own(&request.vote) && !request.vote.committed,
            Self::Append(AppendEntriesRequest { vote, prev_log_id, entries, .. }) => {
                let ids = || prev_log_id.iter().chain(entries.iter().map(|entry| &entry.log_id));
                let first = prev_log_id.map_or(0, |id| id.index);
                let is_sound = |entry: &Entry<Types>| match &entry.payload {
                    EntryPayload::Blank => true,
                    EntryPayload::Normal(state) => services.check(state, founding).is_ok(),
                    EntryPayload::Membership(members) => are_members(members),
                };
                (is_own(vote) && vote.committed)
                    && ids().all(|id| is_before(id, vote))
                    && ids().is_sorted()
                    && ids().zip(first..).all(|(id, index)| id.index == index)
                    && entries.iter().all(is_sound)
            }
            Self::Snapshot(vote, meta, state) => {
                (is_own(vote) && vote.committed)
                    && meta.last_log_id.is_some_and(|id| is_before(&id, vote))
                    && are_members(meta.last_membership.membership())
                    && state.iter().all(|state| services.check(state, founding).is_ok())
            }
        }
    }
}

impl Answer {
    pub fn is_sound(&self) -> bool {
        let vote = match self {
            Self::Append(AppendEntriesResponse::PartialSuccess(_)) => return false,
            Self::Append(AppendEntriesResponse::Success | AppendEntriesResponse::Conflict) => {
                return true;
            }
            Self::Append(AppendEntriesResponse::HigherVote(vote))
            | Self::Vote(VoteResponse { vote, .. })
            | Self::Snapshot(SnapshotResponse { vote }) => vote,
        };
        vote.leader_id.term < COUNT_MAX && (vote.leader_id.voted_for.is_some() || !vote.committed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn founding() -> ClusterState {
        ClusterState::founding(
            &[tailrace_wire::NodeInfo { id: tailrace_wire::NodeId(1), ..Default::default() }],
            0,
            1,
        )
    }

    fn append() -> Value {
        let id = |index| json!({"leader_id": 3, "index": index});
        let entry = json!({"log_id": id(5), "payload": {"Normal": founding()}});
        let vote = json!({"leader_id": {"term": 3, "voted_for": 7}, "committed": true});
        json!({"Append": {"vote": vote, "prev_log_id": id(4), "entries": [entry], "leader_commit": null}})
    }

    fn is_taken(text: &[u8]) -> bool {
        serde_json::from_slice(text)
            .is_ok_and(|call: Call| call.is_sound(Incarnation(7), &founding(), Services::default()))
    }

    #[test]
    fn a_call_that_raft_would_save_and_then_choke_on_is_refused() {
        assert!(is_taken(append().to_string().as_bytes()));
        for (path, value) in [
            ("/vote/leader_id/voted_for", Value::Null),
            ("/vote/leader_id/voted_for", json!(8)),
            ("/vote/leader_id/term", json!(u64::MAX)),
            ("/vote/committed", json!(false)),
            ("/entries/0/log_id/index", json!(6)),
            ("/entries/0/log_id/leader_id", json!(2)),
            ("/entries/0/payload/Normal/view/sequencers", json!([])),
            ("/entries/0/payload", json!({"Membership": {"configs": [], "nodes": {}}})),
        ] {
            let mut call = append();
            *call["Append"].pointer_mut(path).unwrap() = value;
            serde_json::from_value::<Call>(call.clone()).unwrap();
            assert!(!is_taken(call.to_string().as_bytes()), "{path}");
        }
    }

    proptest! {
        #[test]
        fn a_changed_call_is_taken_only_if_its_state_is_still_sound(at: prop::sample::Index, byte in 32..127u8) {
            let mut text = append().to_string().into_bytes();
            *at.get_mut(&mut text) = byte;
            if is_taken(&text) {
                let call: Value = serde_json::from_slice(&text).unwrap();
                let state = call.pointer("/Append/entries/0/payload/Normal").unwrap();
                prop_assert!(ClusterState::decode(state.to_string().as_bytes(), &founding()).is_ok());
            }
        }
    }
}
