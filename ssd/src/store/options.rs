//! What all the runs of one replica have in common.

use tailrace_wire::{ClusterId, ShardId};

use crate::block::Salt;
use crate::block_writer::{Files, Shape};
use crate::disk::RunId;

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    pub cluster: ClusterId,
    pub shard: ShardId,
    /// Whole pages, with room for the largest record.
    pub segment_bytes: u64,
}

impl StoreOptions {
    pub(super) fn shape(&self, run: RunId) -> Shape {
        let salt = Salt::new(self.cluster, &format!("shard {} from {run}", self.shard));
        Shape { salt, lap_bytes: self.segment_bytes, files: Files::Run(run) }
    }
}
