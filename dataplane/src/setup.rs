//! What a role is made from.

use tailrace_ssd::{StorageError, Volume};
use tailrace_wire::handshake::Service;
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::{Boot, ClusterMap, ClusterState, Durability, Incarnation, NodeId};

use crate::Machine;
use crate::agent::Agent;
use crate::herald::Herald;
use crate::sequencer::Sequencer;
use crate::shard::Shard;

/// Sizes and periods. The simulator shrinks them, to get to their edges in a short run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    /// The unfreed entries at which a leader stops admitting.
    pub window_bytes: usize,
    /// A writer that no link speaks for expires after about this long.
    pub writer_ticks: u32,
    /// For all of a node's replicas together.
    pub scrub_bytes_per_tick: usize,
    /// Between the end of one scrub and the start of the next.
    pub scrub_rest_ticks: u32,
}

impl Tuning {
    pub fn new(durability: Durability) -> Self {
        let journal_mib = if durability == Durability::Disk { 128 } else { 4 };
        Self {
            journal_bytes: journal_mib * MIB as u64,
            segment_bytes: 64 * MIB as u64,
            window_bytes: 32 * MIB,
            writer_ticks: 600,
            scrub_bytes_per_tick: 200 * KIB,
            scrub_rest_ticks: 600,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub node: NodeId,
    pub incarnation: Incarnation,
    pub boot: Boot,
    /// Its state is the founding one. Roles are idle until they are given a later one.
    pub map: ClusterMap,
    pub tuning: Tuning,
}

impl Setup {
    /// Every node has every role, and the cluster's state says which of them are at work.
    pub fn services(&self) -> impl Iterator<Item = Service> + use<> {
        let shards = self.map.state.layout.shard_ids().map(Service::Shard);
        [Service::Sequencer, Service::Agent, Service::Herald].into_iter().chain(shards)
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
            (Service::Agent, _) => Box::new(Agent::default()),
            (Service::Herald, _) => Box::new(Herald::default()),
            _ => unreachable!("the {service} is no role, or needs a volume"),
        })
    }

    pub fn keeps_files(service: Service) -> bool {
        matches!(service, Service::Sequencer | Service::Shard(_))
    }
}
