//! What Kafka's brokers keep in the log and in the cluster's state. Internal to Tailrace, and without I/O, clock or
//! randomness.
//!
//! Partitions and groups are hashed to a fixed number of *slots*. [`Brokers`] is the section of the cluster's state that
//! gives each slot to a node. Each slot has a stream of [`Note`]s, which add up to its [`Contents`]. [`Topics`] follow from
//! the names of streams alone.

mod contents;
mod lag;
mod note;
mod placement;
mod producers;
mod schema;
mod service;
mod slots;
mod topics;

pub use contents::{Contents, Group};
pub use lag::{Lag, lags};
pub use note::{Committed, Generation, Member, Note, Protocol};
pub use placement::KafkaPlacement;
pub use producers::{Batch, Judgement, ProducerId, Producers, Sender, Stored};
pub use schema::{Assignment, Brokers, Listener, Registration};
pub use service::KafkaService;
pub use slots::{PartitionHash, SLOTS, SlotId};
pub use topics::{PARTITIONS_MAX, Topic, Topics, check_topic_name, partition_name};
