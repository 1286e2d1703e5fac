//! The binary and the client library, against real node processes.

mod access;
mod backup;
mod bad_input;
mod clocks;
mod commands;
mod concurrency;
mod dashboard;
mod directories;
#[cfg(feature = "jetstream")]
mod docs;
mod embedded;
mod extras;
mod failover;
mod flows;
mod formats;
mod groups;
mod host;
mod input_files;
#[cfg(feature = "jetstream")]
mod jetstream;
#[cfg(feature = "kafka")]
mod kafka;
mod library;
mod lifecycle;
mod members;
mod memory;
mod neighbours;
mod readers;
mod salvage;
mod security;
mod shards;
mod split;
mod storage;
mod streams;
mod support;
mod tables;
mod teams;
mod upgrades;
mod watching;
