//! The binary and the client library, against real node processes.

mod bad_input;
mod commands;
mod concurrency;
mod failover;
mod flows;
#[cfg(feature = "jetstream")]
mod jetstream;
mod library;
mod lifecycle;
mod shards;
mod split;
mod storage;
mod streams;
mod support;
mod tables;
