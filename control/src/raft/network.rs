//! Raft's calls. They share each connection with the monitors' heartbeats.

use std::{io, iter};

use openraft::error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetwork, RaftNetworkFactory, Snapshot, Vote};
use tailrace_wire::{Incarnation, NodeId};

use super::{Answer, Call, Raft, Types, Voter};
use crate::links::{Links, RETRY};

type Called<T> = Result<T, RPCError<u64, Voter, RaftError<u64>>>;

/// There is none if Raft has ended.
pub(crate) async fn answer(raft: &Raft, call: Call) -> Option<Answer> {
    match call {
        Call::Append(request) => raft.append_entries(request).await.ok().map(Answer::Append),
        Call::Vote(request) => raft.vote(request).await.ok().map(Answer::Vote),
        Call::Snapshot(vote, meta, state) => {
            let snapshot = Snapshot { meta, snapshot: Box::new(state) };
            raft.install_full_snapshot(vote, snapshot).await.ok().map(Answer::Snapshot)
        }
    }
}

pub(crate) struct Callee {
    links: Links,
    node: NodeId,
    incarnation: Incarnation,
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Callee;

    async fn new_client(&mut self, id: u64, &Voter(node): &Voter) -> Callee {
        Callee { links: self.clone(), node, incarnation: Incarnation(id) }
    }
}

impl Callee {
    async fn call(&self, call: Call) -> Option<Answer> {
        self.links.call(self.node, self.incarnation, call)?.await.ok()
    }
}

fn unreachable() -> Unreachable {
    Unreachable::new(&io::Error::from(io::ErrorKind::NotConnected))
}

impl RaftNetwork<Types> for Callee {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Called<AppendEntriesResponse<u64>> {
        match self.call(Call::Append(request)).await {
            Some(Answer::Append(response)) => Ok(response),
            _ => Err(unreachable().into()),
        }
    }

    async fn vote(&mut self, request: VoteRequest<u64>, _: RPCOption) -> Called<VoteResponse<u64>> {
        match self.call(Call::Vote(request)).await {
            Some(Answer::Vote(response)) => Ok(response),
            _ => Err(unreachable().into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<u64>,
        Snapshot { meta, snapshot }: Snapshot<Types>,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<u64>, StreamingError<Types, Fatal<u64>>> {
        let call = self.call(Call::Snapshot(vote, meta, *snapshot));
        match tokio::time::timeout(option.hard_ttl(), call).await {
            Ok(Some(Answer::Snapshot(response))) => Ok(response),
            _ => Err(unreachable().into()),
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(iter::repeat(RETRY))
    }
}
