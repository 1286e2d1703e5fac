//! The page at `/metrics`. Every node tells of itself, and the leader also of what the log holds.

mod contents;
mod node;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tailrace_client::{Builder, Client, Transport};
use tailrace_dataplane::NodeMetrics;
use tailrace_kafka_store::Brokers;
use tailrace_wire::NodeStatus;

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

    fn add_contents(
        &self,
        page: &mut Page,
        node_status: &NodeStatus,
        kept: &mut Option<Client>,
    ) -> Result<()> {
        let client = kept.take().map_or_else(|| self.builder.clone().connect(), Ok)?;
        contents::add(page, &client, &node_status.map.state).map(|()| *kept = Some(client))
    }
}

impl tailrace_dataplane::Exporter for Exporter {
    fn export(&self, node_status: &NodeStatus, metrics: &NodeMetrics) -> String {
        let mut page = Page::default();
        node::add(&mut page, node_status, &metrics.log);
        node::add_tables(&mut page, &metrics.tables);
        node::add_process(&mut page, &self.dir, (self.dropped_lines)());
        let slots = Brokers::of(&node_status.map.state).slot_count(node_status.node) as u64;
        page.gauge(
            "kafka_slots",
            "Its share of the 24 slots for Kafka's partitions and groups",
            &[],
            slots,
        );
        self.kafka.export(&mut page);
        let (state, mut client) =
            (&node_status.map.state, self.client.lock().expect("a panic ends the process"));
        if state.has_view() && state.view.leader() == node_status.node {
            let is_whole = self.add_contents(&mut page, node_status, &mut client).is_ok();
            page.gauge(
                "contents_complete",
                "Whether the leader could ask about every stream, table and flow",
                &[],
                is_whole,
            );
        } else {
            *client = None;
        }
        page.finish()
    }
}
