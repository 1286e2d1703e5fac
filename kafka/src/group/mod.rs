//! Consumer groups, by Kafka's classic protocol.
//!
//! Members *join*, and when all have, a new *generation* begins. Its leader gives out the partitions, and each member
//! *syncs* to get its own. Assignors run in the clients, so eager and cooperative ones are alike here.

mod coordinator;
mod member;
mod rules;
#[cfg(test)]
mod tests;

pub(crate) use coordinator::Coordinator;
pub(crate) use member::Identity;
pub(crate) use rules::{Group, Join, Replies, Reply};
