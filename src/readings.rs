//! The nodes' counters at one moment, and what each client has sent between two.

use std::collections::BTreeMap;
use std::time::Instant;

use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::admin::Admin;
use tailrace_node::NodeMetrics;
use tailrace_wire::meter::ClientName;
use tailrace_wire::{Boot, NodeId};

pub struct Reading {
    pub time: Instant,
    pub metrics: NodeMetrics,
}

/// Counters start again with each process.
pub type Readings = BTreeMap<(NodeId, Boot), Reading>;

pub fn read(admin: &Admin) -> Readings {
    admin
        .measure()
        .into_iter()
        .map(|(node, boot, metrics)| ((node, boot), Reading { time: Instant::now(), metrics }))
        .collect()
}

/// At one node.
#[derive(Serialize)]
pub struct ClientRates<'a> {
    #[serde(flatten)]
    name: &'a ClientName,
    pub node: NodeId,
    pub links: u64,
    pub bytes_per_second: u64,
    sent_bytes: u64,
    /// Whether it has had to wait for its token's rate.
    slowed: bool,
}

/// The busiest first.
pub fn client_rates<'a>(earlier: &Readings, later: &'a Readings) -> Vec<ClientRates<'a>> {
    let mut all = Vec::new();
    for (process, now) in later {
        let Some(was) = earlier.get(process) else { continue };
        let before = BTreeMap::from_iter(
            was.metrics.clients.iter().map(|client| (&client.name, client.usage)),
        );
        all.extend(now.metrics.clients.iter().map(|client| {
            let (before, usage) =
                (before.get(&client.name).copied().unwrap_or_default(), client.usage);
            ClientRates {
                name: &client.name,
                node: process.0,
                links: client.links,
                bytes_per_second: (usage.sent_bytes.saturating_sub(before.sent_bytes) as f64
                    / (now.time - was.time).as_secs_f64()) as u64,
                sent_bytes: usage.sent_bytes,
                slowed: usage.slowed_ns > before.slowed_ns,
            }
        }));
    }
    all.sort_by_key(|rates| std::cmp::Reverse((rates.bytes_per_second, rates.sent_bytes)));
    all
}

impl ClientRates<'_> {
    pub const HEADS: [&'static str; 8] =
        ["TOKEN", "CLIENT", "BY", "NODE", "LINKS", "SENDING", "SENT", "SLOWED"];

    pub fn cells(&self) -> [String; 8] {
        let ClientName { token, address, transport } = self.name.clone();
        [
            if token.is_empty() { "-".into() } else { token },
            address,
            transport,
            self.node.to_string(),
            self.links.to_string(),
            format!("{}/s", HumanBytes(self.bytes_per_second)),
            HumanBytes(self.sent_bytes).to_string(),
            if self.slowed { "yes" } else { "-" }.into(),
        ]
    }
}
