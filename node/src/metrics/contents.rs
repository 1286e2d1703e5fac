//! The metrics of streams, groups, tables and flows, which the leader asks for as a client would.

use anyhow::Result;
use tailrace_client::{Client, PartStats, Table};
use tailrace_flow::schema::Flows;
use tailrace_wire::ClusterState;

use crate::page::Page;

/// What cannot be asked about does not keep the other kinds off the page.
pub fn add(page: &mut Page, client: &Client, state: &ClusterState) -> Result<()> {
    add_streams(page, client)?;
    let groups = add_groups(page, client).and(add_kafka_groups(page, client));
    let tables = client.tables()?.iter().try_for_each(|table| add_table(page, table));
    let mut flows = Flows::of(state).all.iter().filter(|flow| flow.definitions.is_some());
    flows.try_for_each(|flow| add_flow(page, client, &flow.name)).and(tables).and(groups)
}

fn add_streams(page: &mut Page, client: &Client) -> Result<()> {
    page.gauge("log_position", "The log's next position", &[], client.check_tail(None)?);
    for info in client.streams()? {
        let stream = &[("stream", &info.stream().name() as _)];
        page.gauge("stream_first_offset", "Its trim point", stream, info.first_offset());
        page.gauge(
            "stream_next_offset",
            "The offset of its next record",
            stream,
            info.next_offset(),
        );
        page.gauge(
            "stream_bytes",
            "One copy of the records that it has left",
            stream,
            info.bytes(),
        );
    }
    for cursor in client.cursors()? {
        let stream = cursor.stream().map_or("", |stream| stream.name());
        page.gauge(
            "cursor_lag_records",
            "How far the tail is past it",
            &[("stream", &stream), ("cursor", &cursor.name())],
            cursor.lag(),
        );
    }
    Ok(())
}

fn add_groups(page: &mut Page, client: &Client) -> Result<()> {
    for info in client.groups()? {
        let group = &[("stream", &info.stream.name() as _), ("group", &info.name as _)];
        page.gauge(
            "group_lag_records",
            "The records that are neither done nor dead",
            group,
            info.lag,
        );
        page.gauge("group_in_flight_records", "Those that workers have now", group, info.in_flight);
        page.gauge("group_workers", "Its workers", group, info.workers);
        page.counter(
            "group_dead_letters_total",
            "The dead letters that it has written",
            group,
            info.dead_letters,
        );
        page.gauge("group_state_bytes", "What its state takes in the log", group, info.state_bytes);
    }
    Ok(())
}

fn add_kafka_groups(page: &mut Page, client: &Client) -> Result<()> {
    for info in client.kafka_groups()? {
        let group = &[("topic", &info.topic as _), ("group", &info.name as _)];
        page.gauge(
            "kafka_group_lag_records",
            "The records behind its committed offsets",
            group,
            info.lag,
        );
        page.gauge("kafka_group_members", "Those that subscribe to the topic", group, info.members);
    }
    Ok(())
}

fn add_table(page: &mut Page, table: &Table) -> Result<()> {
    let (stats, name) = (table.stats()?, table.name());
    let sum =
        |parts: &[PartStats], count: fn(&PartStats) -> u64| parts.iter().map(count).sum::<u64>();
    page.gauge(
        "table_rows",
        "Its rows",
        &[("table", &name)],
        sum(&stats.tablets, |part| part.items),
    );
    page.gauge(
        "table_bytes",
        "Its tablets' memory",
        &[("table", &name)],
        sum(&stats.tablets, |part| part.bytes),
    );
    for other in &stats.indexes {
        let index = &[("table", &name as _), ("index", &other.index.name() as _)];
        page.gauge(
            "index_ready",
            "Whether lookups are answered without a wait",
            index,
            other.is_ready,
        );
        page.gauge(
            "index_entries",
            "Its entries, stale ones included",
            index,
            sum(&other.parts, |part| part.items),
        );
        page.gauge("index_bytes", "Their memory", index, sum(&other.parts, |part| part.bytes));
    }
    Ok(())
}

fn add_flow(page: &mut Page, client: &Client, name: &str) -> Result<()> {
    let status = client.flow(name)?.status()?;
    page.gauge(
        "flow_running",
        "Whether the flow is not stopped",
        &[("flow", &name)],
        status.state != "stopped",
    );
    for (number, other) in status.tasks.iter().enumerate() {
        let task = &[("flow", &name as _), ("task", &number as _)];
        page.gauge(
            "flow_backlog_records",
            "The records that wait for the task",
            task,
            other.backlog,
        );
        page.counter(
            "flow_records_in_total",
            "The records that it has taken",
            task,
            other.records_in,
        );
        page.counter(
            "flow_errors_total",
            "Those that it has sent to the errors' stream",
            task,
            other.errors,
        );
        page.gauge("flow_state_bytes", "Its state's memory", task, other.state_bytes);
    }
    Ok(())
}
