//! `GET /v1/cluster`

use axum::Json;
use serde_json::{Value, json};
use tailrace_dataplane::NodeMetrics;
use tailrace_text::status::Status;
use tailrace_wire::{Boot, NodeId};

use crate::gate::Admitted;
use crate::parameters::Query;
use crate::problem::Result;

fn counters(
    (node, boot, NodeMetrics { log, tables, clients, .. }): (NodeId, Boot, NodeMetrics),
) -> Value {
    let clients = clients.iter().map(|client| {
        let (name, usage) = (&client.name, client.usage);
        json!({
            "token": name.token, "address": name.address, "transport": name.transport,
            "links": client.links, "sent_bytes": usage.sent_bytes, "slowed_ns": usage.slowed_ns,
        })
    });
    json!({
        "node": node,
        "boot": boot.0.to_string(),
        "appended_records": log.sequencer.records,
        "appended_bytes": log.sequencer.bytes,
        "table_reads": tables.reads,
        "table_writes": tables.writes,
        "ack_buckets": log.sequencer.ack.counts,
        "disk_write_buckets": log.disk.writes.counts,
        "clients": Vec::from_iter(clients),
    })
}

pub async fn show(Admitted { caller, .. }: Admitted, query: Query) -> Result<Json<Value>> {
    query.finish()?;
    let shown = caller.run(|caller| {
        caller.with_survey(|admin| {
            let mut shown = json!(Status::of(admin.survey()));
            shown["prefixes"] = json!(admin.survey().map.state.shown_scope);
            let (state, measured) = (&admin.survey().map.state, admin.measure::<NodeMetrics>());
            let quotas = state.tokens.iter().filter(|token| token.rate_bytes_per_s.or(token.storage_bytes).is_some()).map(|token| {
                json!({
                    "token": token.name, "rate_bytes_per_second": token.rate_bytes_per_s, "storage_bytes": token.storage_bytes,
                    "used_bytes": measured.iter().find_map(|(.., metrics)| metrics.stored_bytes.get(&token.name)),
                    "full": state.full_tokens.contains(&token.number()),
                })
            });
            shown["quotas"] = quotas.collect();
            shown["counters"] = measured.into_iter().map(counters).collect();
            shown
        })
    });
    shown.await.map(Json)
}
