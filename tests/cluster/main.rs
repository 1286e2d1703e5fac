//! The binary and the client library, against real node processes.

mod backup;
mod bad_input;
mod commands;
mod concurrency;
#[cfg(feature = "jetstream")]
mod docs;
mod failover;
mod flows;
mod formats;
mod host;
mod input_files;
#[cfg(feature = "jetstream")]
mod jetstream;
mod library;
mod lifecycle;
mod members;
mod security;
mod shards;
mod split;
mod storage;
mod streams;
mod support;
mod tables;
mod watching;
