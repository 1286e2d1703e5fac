//! The deterministic simulator. Internal to Tailrace.
//!
//! A [`World`] runs the real roles, stores, client sessions, monitors and controller, on a network,
//! disks, clocks and a Raft that are modelled here. [`run`] draws a cluster, a workload and faults
//! from a seed, and judges what came of them. Nothing else goes in, so a seed replays exactly.
//!
//! The parts (`cluster`, `client`, `raft`, `external_store`, `net`, `observer`) know nothing of the
//! world that holds them. The `nemesis` and each `trial` stand above it, and use only its methods.

mod agenda;
mod client;
mod cluster;
mod dial;
mod disk;
mod environment;
mod external_store;
mod failure;
mod fault;
mod flow_host;
pub mod flows;
mod group_user;
mod kafka;
mod nemesis;
mod net;
mod node;
mod observer;
mod party;
mod process;
mod raft;
mod random;
mod rare;
mod shape;
mod tables;
mod time;
mod trial;
mod workload;
mod world;

pub use external_store::{Pages, add_external_store};
pub use failure::Failure;
pub use fault::{Crash, Fault};
pub use net::Traffic;
pub use observer::Moment;
pub use party::Party;
pub use rare::{Counts, Rare, take_counts};
pub use shape::{SERVICES, Shape};
pub use time::{MS, US};
pub use trial::{Outcome, run, run_flows, run_groups, run_kafka, run_tables, run_transactions};
pub use world::World;
