//! openraft, as the register that a monitor expects.
//!
//! A command is a whole state, and applies only if its version is the next. Raft's id for a node is
//! the node's incarnation.

mod messages;
mod network;
mod runtime;
mod saved;
mod storage;

use std::sync::Arc;

use openraft::error::Fatal;
use openraft::{ChangeMembers, Config, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use tailrace_control_machines::{LogEnd, RaftStatus, Term, Voters};
use tailrace_wire::{ClusterState, Incarnation, NodeId};

pub(crate) use self::messages::{Answer, Call};
pub(crate) use self::network::answer;
pub(crate) use self::saved::{Saved, State};
pub(crate) use self::storage::Storage;
use crate::links::Links;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Voter(NodeId);

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Arc<ClusterState>,
        R = bool,
        NodeId = u64,
        Node = Voter,
        SnapshotData = Option<Arc<ClusterState>>,
        AsyncRuntime = runtime::Patient,
);

pub(crate) type Raft = openraft::Raft<Types>;

pub(crate) async fn start(store: Storage, links: Links) -> Result<Raft, Fatal<u64>> {
    // With its timers off, these only say how long it waits for answers and withholds votes.
    let wait_ms = runtime::WAIT_MIN.as_millis() as u64;
    let config = Config {
        heartbeat_interval: wait_ms,
        install_snapshot_timeout: wait_ms,
        election_timeout_min: 0,
        election_timeout_max: 1,
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(2),
        max_in_snapshot_log_to_keep: 2,
        ..Config::default()
    };
    Raft::new(store.incarnation().0, Arc::new(config), links, store.clone(), store).await
}

pub(crate) fn status(raft: &Raft) -> RaftStatus {
    let (server, last) =
        (raft.server_metrics().borrow().clone(), raft.data_metrics().borrow().last_log);
    let membership = server.membership_config.membership();
    let voter = |id: &u64| Some((membership.get_node(id)?.0, Incarnation(*id)));
    let electorates =
        membership.get_joint_config().iter().map(|ids| ids.iter().filter_map(voter).collect());
    let log = last.map(|last| LogEnd { term: Term(last.leader_id.term), entries: last.index + 1 });
    RaftStatus {
        term: Term(server.vote.leader_id.term),
        leads: server.state == ServerState::Leader,
        log: log.unwrap_or_default(),
        electorates: electorates.collect(),
    }
}

fn by_incarnation(voters: &Voters) -> std::collections::BTreeMap<u64, Voter> {
    voters.iter().map(|(&node, incarnation)| (incarnation.0, Voter(node))).collect()
}

/// Like the other requests, it is made again if it fails.
pub(crate) async fn found(raft: Raft, voters: Voters) {
    let _ = raft.initialize(by_incarnation(&voters)).await;
}

pub(crate) async fn set_voters(raft: Raft, voters: Voters) {
    let nodes = by_incarnation(&voters);
    let ids = nodes.keys().copied().collect();
    if raft.change_membership(ChangeMembers::AddNodes(nodes), false).await.is_ok() {
        let _ = raft.change_membership(ChangeMembers::ReplaceAllVoters(ids), false).await;
    }
}
