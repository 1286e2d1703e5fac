//! What the cluster holds: its streams, their consumers, its tables and its flows.

use axum::Json;
use serde_json::{Value, json};
use tailrace_client::{Client, Error, Read, Stream, StreamInfo};
use tailrace_text::tables::{Listed, survey};

use crate::gate::Admitted;
use crate::parameters::{Names, Query};
use crate::problem::{Problem, Result};

/// Each takes a read, so only those that are furthest behind get their lag in time.
const TIMED_CONSUMERS_MAX: usize = 100;

async fn answer(
    Admitted { caller, .. }: Admitted,
    query: Query,
    ask: impl FnOnce(&Client) -> Result<Value> + Send + 'static,
) -> Result<Json<Value>> {
    query.finish()?;
    caller.run(|caller| ask(caller.client()?)).await.map(Json)
}

pub async fn streams(admitted: Admitted, query: Query) -> Result<Json<Value>> {
    let describe = |info: &StreamInfo| {
        json!({
            "name": info.stream().name(),
            "first_offset": info.first_offset(),
            "next_offset": info.next_offset(),
            "bytes": info.bytes(),
            "max_age_seconds": info.retention().max_age().map(|age| age.as_secs_f64()),
            "max_bytes": info.retention().max_bytes(),
            "held_by": info.held_by(),
        })
    };
    answer(admitted, query, move |client| Ok(client.streams()?.iter().map(describe).collect()))
        .await
}

/// For how long the first record from this offset on has been in the log.
fn age_seconds(client: &Client, stream: Option<&Stream>, offset: u64) -> Option<f64> {
    let mut reader =
        client.read(stream.map_or(Read::log(), Read::stream).from(offset).count(1)).ok()?;
    let time = reader.receive().ok()??.timestamp();
    Some(time.elapsed().unwrap_or_default().as_secs_f64())
}

fn list_consumers(client: &Client) -> std::result::Result<Value, Error> {
    let mut all = Vec::new();
    for cursor in client.cursors()?.iter().filter(|cursor| !cursor.is_managed()) {
        let shown = json!({"kind": "cursor", "name": cursor.name(), "stream": cursor.stream().map(Stream::name)});
        all.push((cursor.lag(), Some((cursor.stream().cloned(), cursor.offset())), shown));
    }
    for group in client.groups()? {
        let shown = json!({
            "kind": "group", "name": group.name, "stream": group.stream.name(),
            "workers": group.workers, "in_flight": group.in_flight, "dead_letters": group.dead_letters,
        });
        all.push((group.lag, Some((Some(group.stream), group.offset)), shown));
    }
    for group in client.kafka_groups()? {
        all.push((group.lag, None, json!({"kind": "kafka", "name": group.name, "stream": group.topic, "workers": group.members})));
    }
    all.sort_by_key(|(lag, ..)| std::cmp::Reverse(*lag));
    let with_lag = all.into_iter().enumerate().map(|(rank, (lag, place, mut shown))| {
        let timed = place.filter(|_| rank < TIMED_CONSUMERS_MAX);
        let seconds = if lag == 0 {
            Some(0.0)
        } else {
            timed.and_then(|(stream, offset)| age_seconds(client, stream.as_ref(), offset))
        };
        (shown["lag_records"], shown["lag_seconds"]) = (lag.into(), seconds.into());
        shown
    });
    Ok(with_lag.collect())
}

pub async fn consumers(admitted: Admitted, query: Query) -> Result<Json<Value>> {
    answer(admitted, query, |client| Ok(list_consumers(client)?)).await
}

pub async fn tables(admitted: Admitted, query: Query) -> Result<Json<Value>> {
    let list = |client: &Client| {
        let all = survey(client.tables()?)?;
        let described = all.iter().map(|table| {
            let indexes = table.1.indexes.iter().map(|stats| {
                let fields = stats.index.fields().map(|(path, kind)| json!({"path": path, "type": format!("{kind:?}").to_lowercase()}));
                json!({
                    "name": stats.index.name(), "fields": Vec::from_iter(fields), "unique": stats.index.is_unique(),
                    "ready": stats.is_ready, "failure": stats.failure, "entries": stats.parts.iter().map(|part| part.items).sum::<u64>(),
                })
            });
            let mut shown = json!(Listed::from(table));
            shown["indexes"] = indexes.collect();
            shown
        });
        Ok(described.collect())
    };
    answer(admitted, query, list).await
}

pub async fn flows(admitted: Admitted, query: Query) -> Result<Json<Value>> {
    answer(admitted, query, |client| Ok(json!(client.flows()?))).await
}

pub async fn flow(
    admitted: Admitted,
    Names(name): Names<String>,
    query: Query,
) -> Result<Json<Value>> {
    let describe = move |client: &Client| {
        let flow = client.flow(&name).map_err(|error| match client.flows() {
            Ok(all) if all.iter().all(|flow| flow.name != name) => {
                Problem::not_found(error.to_string())
            }
            _ => error.into(),
        })?;
        let (mut shown, layout) = (json!(flow.status()?), flow.layout()?);
        (shown["operators"], shown["errors_stream"]) =
            (json!(layout.operators), layout.errors_stream.into());
        shown["versions"] = json!(flow.history()?);
        Ok(shown)
    };
    answer(admitted, query, describe).await
}
