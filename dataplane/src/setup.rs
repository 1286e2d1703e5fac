//! What a role is made from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_ssd::{StorageError, Volume};
use tailrace_wire::handshake::Service;
use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::{Boot, ClusterMap, ClusterState, Incarnation, NodeId, ShardId};

use crate::agent::Agent;
use crate::gateway::Gateway;
use crate::herald::Herald;
use crate::sequencer::Sequencer;
use crate::shard::Shard;
use crate::steward::Steward;
use crate::{Machine, Tuning};

#[derive(Clone, Debug)]
pub struct Setup {
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub boot: Boot,
    /// Its state is the founding one. Roles are idle until they are given a later one.
    pub map: ClusterMap,
    pub tuning: Tuning,
    pub memory: Arc<MemoryBudget>,
    /// Whether whatever runs the roles can link a gateway to a JetStream stream.
    pub has_jetstream: bool,
}

impl Setup {
    /// The roles of a new cluster. Every node has every role, and the cluster's state says which
    /// of them are at work.
    pub fn services(&self, cores: usize) -> impl Iterator<Item = Service> + use<> {
        let shards = self.map.state.layout.shard_ids().map(Service::Shard);
        [Service::Sequencer, Service::Agent, Service::Herald]
            .into_iter()
            .chain(shards)
            .chain((0..cores as u16).map(Service::Steward))
    }

    /// Whether `state` means this node, and not an earlier one of the same id.
    pub(crate) fn is_member_of(&self, state: &ClusterState) -> bool {
        state.members.get(&self.node).is_some_and(|own| own.incarnation == Some(self.incarnation))
    }

    /// Makes a role, from its files if it keeps any.
    pub fn open(
        &self,
        service: Service,
        volume: Option<&mut dyn Volume>,
    ) -> Result<Box<dyn Machine>, StorageError> {
        Ok(match (service, volume) {
            (Service::Sequencer, Some(volume)) => Box::new(Sequencer::open(self.clone(), volume)?),
            (Service::Shard(shard), Some(volume)) => {
                Box::new(Shard::open(self.clone(), shard, volume)?)
            }
            (Service::Steward(core), _) => Box::new(Steward::new(self.clone(), core)),
            (Service::Agent, _) => Box::new(Agent::default()),
            (Service::Herald, _) => Box::new(Herald::default()),
            _ => unreachable!("the {service} is no role, or needs a volume"),
        })
    }

    /// The role for a shard that a black box keeps.
    pub fn gateway(&self, shard: ShardId) -> Box<dyn Machine> {
        Box::new(Gateway::new(self.clone(), shard))
    }

    pub fn keeps_files(service: Service) -> bool {
        matches!(service, Service::Sequencer | Service::Shard(_))
    }
}

/// Where in a node's directory a role keeps its files, if it has any.
pub fn role_path(dir: &Path, service: Service) -> PathBuf {
    dir.join(service.to_string().replace(' ', "-"))
}
