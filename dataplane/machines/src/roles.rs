//! Making each role.

use std::path::{Path, PathBuf};

use tailrace_ssd::{StorageError, Volume};
use tailrace_wire::{Service, ShardId};

use crate::agent::Agent;
use crate::external_shard::ExternalShard;
use crate::sequencer::Sequencer;
use crate::shard::Shard;
use crate::state_watch::StateWatch;
use crate::{Machine, Setup};

/// It needs a volume if it [keeps files](keeps_files).
pub fn open_role(
    setup: &Setup,
    service: Service,
    volume: Option<&mut dyn Volume>,
) -> Result<Box<dyn Machine>, StorageError> {
    Ok(match (service, volume) {
        (Service::Sequencer, Some(volume)) => Box::new(Sequencer::open(setup.clone(), volume)?),
        (Service::Shard(id), Some(volume)) => Box::new(Shard::open(setup.clone(), id, volume)?),
        (Service::Agent, _) => Box::new(Agent::default()),
        (Service::StateWatch, _) => Box::new(StateWatch::new(setup.services)),
        _ => unreachable!("the {service} is no role of the log, or needs a volume"),
    })
}

/// The role for a shard that an external store keeps.
pub fn open_external_shard(setup: &Setup, shard: ShardId) -> Box<dyn Machine> {
    Box::new(ExternalShard::new(setup.clone(), shard))
}

pub fn keeps_files(service: Service) -> bool {
    matches!(service, Service::Sequencer | Service::Shard(_))
}

/// Where in a node's directory a role keeps its files, if it has any.
pub fn role_path(dir: &Path, service: Service) -> PathBuf {
    dir.join(service.to_string().replace(' ', "-"))
}
