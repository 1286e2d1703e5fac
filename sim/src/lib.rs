//! The deterministic simulator. Internal to Tailrace.
//!
//! A [`World`] runs the real roles, stores, client sessions, wardens and controller, on a network,
//! disks, clocks and a Raft that are modelled here. [`run`] draws a cluster, a workload and faults
//! from a seed, and judges what came of them. Nothing else goes in, so a seed replays exactly.

mod black_box;
mod client;
mod dial;
mod disk;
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

pub use black_box::{Pages, add_black_box};
pub use faults::{Crash, Fault};
pub use observer::Moment;
pub use rare::{Counts, Rare, take_counts};
pub use trial::{Failure, Outcome, run, run_flows, run_tables};
pub use world::{MS, Party, SERVICES, Shape, US, World};
