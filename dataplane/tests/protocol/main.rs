//! The real sequencer, shard, agent and client machines, on a network and disks that the test
//! controls.

mod rules;
mod schedules;
mod world;
