//! Kafka's brokers, and clients that speak its protocol to them.

mod client;
mod consumer;
mod host;
mod producer;
mod wires;

pub(crate) use client::{Client, PARTITIONS, Run, TOPIC, value_of};
pub(crate) use consumer::consume;
pub(crate) use host::BrokerHost;
pub(crate) use producer::produce;
pub(crate) use wires::Wires;
