//! The answers to Kafka's requests, by subject.

pub(crate) mod commits;
mod config_names;
pub(crate) mod configs;
pub(crate) mod coordinators;
pub(crate) mod fetch;
pub(crate) mod fetches;
pub(crate) mod groups;
pub(crate) mod metadata;
pub(crate) mod offsets;
pub(crate) mod produce;
mod topic_config;
mod topic_ids;
pub(crate) mod topics;
