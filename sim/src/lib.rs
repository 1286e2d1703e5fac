//! The deterministic simulator. Internal to Tailrace.
//!
//! A [`World`] runs the real roles, stores, client sessions, monitors and controller, on a network,
//! disks, clocks and a Raft that are modelled here. [`run`] draws a cluster, a workload and faults
//! from a seed, and judges what came of them. Nothing else goes in, so a seed replays exactly.

mod client;
mod dial;
mod disk;
mod external_store;
mod faults;
pub mod flows;
mod mail;
mod nemesis;
mod net;
mod node;
mod observer;
mod operator;
mod raft;
mod random;
mod rare;
mod tables;
mod trial;
mod workload;
mod world;

pub use external_store::{Pages, add_external_store};
pub use faults::{Crash, Fault};
pub use observer::Moment;
pub use rare::{Counts, Rare, take_counts};
pub use trial::{Failure, Outcome, run, run_flows, run_tables};
pub use world::{MS, Party, SERVICES, Shape, US, World};
