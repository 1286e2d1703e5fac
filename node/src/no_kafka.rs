//! What a build without the feature `kafka` has in the broker's place.

use std::net::TcpListener;

use anyhow::{Result, bail};
use tailrace_client::Builder;
use tailrace_kafka_store::Listener;
use tailrace_nic::tls::Credentials;
use tailrace_wire::control::Directive;
use tailrace_wire::meter::Meters;
use tailrace_wire::{ClusterId, NodeId};

use crate::page::Page;

#[derive(Clone, Default)]
pub struct Counts {}

impl Counts {
    pub fn export(&self, _: &mut Page) {}
}

pub enum Kafka {}

impl Kafka {
    pub fn start(
        _: (ClusterId, NodeId, Listener),
        _: TcpListener,
        _: (Credentials, Builder),
        _: (Counts, Meters),
    ) -> Result<Self> {
        bail!("the config has `kafka`, and this build lacks it. Build with `--features kafka`")
    }

    pub fn direct(&self, _: &Directive) {
        match *self {}
    }
}
