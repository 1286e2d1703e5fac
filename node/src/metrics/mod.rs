//! The page at `/metrics`. Every node tells of itself, and the leader also of what the log holds.

mod contents;
mod node;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_client::{Builder, Client, Transport};
use tailrace_dataplane::NodeMetrics;
use tailrace_kafka_store::Brokers;
use tailrace_wire::{ClusterState, NodeStatus};

use crate::kafka;
use crate::page::Page;

/// For each query, so that a page comes within Prometheus's patience though the log stands still.
const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Exporter {
    builder: Builder,
    /// Only the leader has one. Scrapes take turns at it.
    client: Mutex<Option<Client>>,
    dir: PathBuf,
    dropped_lines: Arc<dyn Fn() -> usize + Send + Sync>,
    kafka: kafka::Counts,
}

impl Exporter {
    pub fn new(
        builder: Builder,
        dir: PathBuf,
        dropped_lines: Arc<dyn Fn() -> usize + Send + Sync>,
        kafka: kafka::Counts,
    ) -> Self {
        let builder = builder.transport(Transport::Tcp).timeout(TIMEOUT);
        Self { builder, client: Mutex::new(None), dir, dropped_lines, kafka }
    }

    /// A token with a scope asks as itself.
    fn add_contents(
        &self,
        page: &mut Page,
        state: &ClusterState,
        scoped: Option<Builder>,
    ) -> Result<()> {
        if let Some(builder) = scoped {
            return contents::add(page, &builder.timeout(TIMEOUT).connect()?, state);
        }
        // It has been revoked just now.
        ensure!(state.shown_scope.is_none(), "the token is unknown");
        let mut kept = self.client.lock().expect("a panic ends the process");
        let client = kept.take().map_or_else(|| self.builder.clone().connect(), Ok)?;
        contents::add(page, &client, state).map(|()| *kept = Some(client))
    }
}

impl tailrace_http::Exporter for Exporter {
    fn export(
        &self,
        node_status: &NodeStatus,
        metrics: &NodeMetrics,
        scoped: Option<Builder>,
    ) -> String {
        let mut page = Page::default();
        node::add(&mut page, node_status, &metrics.log);
        node::add_tables(&mut page, &metrics.tables);
        node::add_tokens(&mut page, &node_status.map.state, metrics);
        node::add_process(&mut page, &self.dir, (self.dropped_lines)());
        let slots = Brokers::of(&node_status.map.state).slot_count(node_status.node) as u64;
        page.gauge(
            "kafka_slots",
            "Its share of the 24 slots for Kafka's partitions and groups",
            &[],
            slots,
        );
        self.kafka.export(&mut page);
        let state = &node_status.map.state;
        if state.has_view() && state.view.leader() == node_status.node {
            let is_whole = self.add_contents(&mut page, state, scoped).is_ok();
            page.gauge(
                "contents_complete",
                "Whether the leader could ask about every stream, table and flow",
                &[],
                is_whole,
            );
        } else {
            *self.client.lock().expect("a panic ends the process") = None;
        }
        page.finish()
    }
}
