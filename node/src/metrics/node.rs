//! The metrics that every node has.

use std::fs;
use std::path::Path;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeValLike;
use tailrace_dataplane::NodeMetrics;
use tailrace_dataplane_machines::metrics::{DiskMetrics, Metrics, SequencerMetrics};
use tailrace_tables::TableMetrics;
use tailrace_wire::memory::MemoryReport;
use tailrace_wire::{ClusterState, NodeStatus};

use crate::page::Page;

pub fn add(page: &mut Page, node_status: &NodeStatus, metrics: &Metrics) {
    add_control_status(page, node_status);
    add_sequencer(page, &metrics.sequencer);
    add_disk(page, &metrics.disk);
    for replica in &metrics.replicas {
        let shard = &[("shard", &replica.shard as _)];
        page.gauge(
            "shard_stored_bytes",
            "The size of the replica's records",
            shard,
            replica.stored_bytes,
        );
        page.gauge("shard_dead_bytes", "What cleaning could give back", shard, replica.dead_bytes);
        page.counter(
            "shard_cleaned_bytes_total",
            "What cleaning has given back",
            shard,
            replica.cleaned_bytes,
        );
        page.gauge("shard_readers", "Reads that are open on the replica", shard, replica.readers);
    }
    for (index, core_metrics) in metrics.cores.iter().enumerate() {
        let core = &[("core", &index as _)];
        page.gauge(
            "core_up",
            "Whether the core has answered within a second",
            core,
            core_metrics.is_some(),
        );
        let Some(other) = core_metrics else { continue };
        page.histogram(
            "core_turn_seconds",
            "The turns of the core's loop that had work",
            core,
            &other.turns,
        );
        page.counter("core_stalls_total", "Turns that took 100 ms or more", core, other.stalls);
    }
    page.gauge("client_connections", "Clients' connections and rings", &[], metrics.clients);
    page.counter(
        "forbidden_total",
        "Connections and requests that lacked the rights",
        &[],
        metrics.forbidden,
    );
}

fn add_control_status(page: &mut Page, node_status: &NodeStatus) {
    let NodeStatus { node, release, control_status, map, .. } = node_status;
    let (state, view) = (&map.state, &map.state.view);
    page.gauge(
        "node_info",
        "Always 1",
        &[("cluster", &map.cluster), ("node", node), ("release", release)],
        true,
    );
    page.gauge(
        "node_up",
        "Whether the node is at work in a running view",
        &[],
        node_status.problem().is_none(),
    );
    for (role, has) in [
        ("leader", view.leader() == *node),
        ("sequencer", view.sequencers.contains(node)),
        ("controller", control_status.controller == Some(*node)),
    ] {
        page.gauge("node_role", "Whether the node has the role", &[("role", &role)], has);
    }
    page.gauge(
        "node_draining",
        "Whether the node is drained or leaving",
        &[],
        state.is_draining(*node),
    );
    page.gauge(
        "node_rdma",
        "Whether its links to other nodes are by RDMA",
        &[],
        node_status.rdma.is_used,
    );
    page.gauge("view", "The last view that was committed", &[], view.number.0);
    page.gauge("view_running", "Whether that view has not been sealed", &[], state.has_view());
    if let Some(last) = control_status.last_change {
        let seconds = (last.seal_us + last.install_us + last.commit_us) as f64 / 1e6;
        page.gauge("view_change_seconds", "How long the last view change took", &[], seconds);
    }
    let replicas = state.layout.shards.iter().flat_map(|shard| &shard.replicas);
    page.gauge("members", "The nodes of the cluster", &[], state.members.len());
    page.gauge(
        "members_down",
        "Those that are down",
        &[],
        state.members.values().filter(|member| member.down).count(),
    );
    page.gauge(
        "replicas_catching_up",
        "Replicas that lack history",
        &[],
        replicas.filter(|replica| !replica.complete).count(),
    );
    page.gauge("gaps", "The gaps that the log has had", &[], state.gaps.len());
    page.gauge("disk_full", "Whether the node's disk is full", &[], control_status.disk_full);
    page.gauge(
        "disk_damaged_places",
        "Damage that is not yet repaired",
        &[],
        control_status.damaged,
    );
    page.gauge(
        "warnings",
        "The warnings that `tailrace status` shows",
        &[],
        control_status.warnings.len(),
    );
    let skew_seconds = control_status.clock_skew_ms.unwrap_or(0) as f64 / 1e3;
    page.gauge(
        "clock_skew_seconds",
        "How far its clock is ahead of the majority's",
        &[],
        skew_seconds,
    );
    let MemoryReport { budget_bytes, used_bytes, .. } = control_status.memory;
    page.gauge(
        "memory_budget_bytes",
        "For tablets, indexlets and the state of flows",
        &[],
        budget_bytes,
    );
    page.gauge("memory_used_bytes", "What those have of it", &[], used_bytes);
}

fn add_sequencer(page: &mut Page, sequencer_metrics: &SequencerMetrics) {
    page.counter(
        "appended_records_total",
        "Records that its sequencer has admitted",
        &[],
        sequencer_metrics.records,
    );
    page.counter("appended_bytes_total", "Their size, with headers", &[], sequencer_metrics.bytes);
    page.histogram(
        "ack_seconds",
        "From an append's arrival until its acknowledgement has left",
        &[],
        &sequencer_metrics.ack,
    );
    page.histogram(
        "ordering_seconds",
        "From a batch's first arrival until its order is final",
        &[],
        &sequencer_metrics.ordering,
    );
    page.gauge(
        "ordering_lag_records",
        "Records that wait for their position",
        &[],
        sequencer_metrics.pending,
    );
    page.gauge(
        "storing_lag_records",
        "Ordered records that some replica's disk lacks",
        &[],
        sequencer_metrics.position.since(sequencer_metrics.stored),
    );
    page.gauge(
        "sequencer_held_bytes",
        "The memory that those two take",
        &[],
        sequencer_metrics.held_bytes,
    );
}

pub fn add_tables(page: &mut Page, table_metrics: &TableMetrics) {
    page.counter(
        "table_reads_total",
        "Requests for rows and for index entries",
        &[],
        table_metrics.reads,
    );
    page.counter(
        "table_writes_total",
        "Requests to put or delete a row",
        &[],
        table_metrics.writes,
    );
    page.counter(
        "index_stale_met_total",
        "Stale index entries that lookups have met",
        &[],
        table_metrics.stale_met,
    );
    page.counter(
        "index_stale_swept_total",
        "Stale index entries that sweeps have removed",
        &[],
        table_metrics.stale_swept,
    );
    page.gauge("index_sweeps", "Indexlets whose sweep is not over", &[], table_metrics.sweeping);
    for (name, help, count) in [
        (
            "table_lock_waits_total",
            "Reads that have waited for a transaction's outcome",
            table_metrics.lock_waits,
        ),
        ("table_expired_rows_total", "Rows that have expired", table_metrics.expired),
        (
            "transaction_commits_total",
            "Transactions that its tablets have applied",
            table_metrics.commits,
        ),
        (
            "transaction_conflicts_total",
            "Transactions that its tablets have refused for a changed or locked row",
            table_metrics.conflicts,
        ),
        (
            "transaction_aborts_total",
            "Transactions that its tablets have prepared and then dropped",
            table_metrics.aborts,
        ),
    ] {
        page.counter(name, help, &[], count);
    }
}

pub fn add_tokens(page: &mut Page, state: &ClusterState, metrics: &NodeMetrics) {
    for token in state.tokens.iter() {
        let (labels, usage) = (
            &[("token", &token.name as _)],
            metrics.tokens.get(&token.name).copied().unwrap_or_default(),
        );
        page.counter(
            "token_sent_bytes_total",
            "What the token's clients have sent to this node",
            labels,
            usage.sent_bytes,
        );
        page.counter(
            "token_slowed_seconds_total",
            "How long their requests have waited for its rate",
            labels,
            usage.slowed_ns as f64 / 1e9,
        );
        if let Some(&bytes) = metrics.stored_bytes.get(&token.name) {
            page.gauge("token_storage_used_bytes", "What counts toward its storage", labels, bytes);
        }
        if let Some(bytes) = token.storage_bytes {
            page.gauge("token_storage_limit_bytes", "Its storage quota", labels, bytes);
            page.gauge(
                "token_storage_full",
                "Whether it has used up its storage",
                labels,
                state.full_tokens.contains(&token.number()),
            );
        }
    }
}

fn add_disk(page: &mut Page, disk_metrics: &DiskMetrics) {
    page.histogram(
        "disk_write_seconds",
        "From a write's submission until it is synced",
        &[],
        &disk_metrics.writes,
    );
    page.counter(
        "disk_written_bytes_total",
        "By the journal and the replicas",
        &[],
        disk_metrics.written_bytes,
    );
    page.counter(
        "disk_read_bytes_total",
        "By readers, cleaning and the scrub",
        &[],
        disk_metrics.read_bytes,
    );
}

pub fn add_process(page: &mut Page, dir: &Path, dropped_lines: usize) {
    page.counter(
        "log_lines_dropped_total",
        "Lines that standard error did not take in time",
        &[],
        dropped_lines,
    );
    if let Ok(disk) = statvfs(dir) {
        let bytes = disk.blocks_available().saturating_mul(disk.fragment_size());
        page.gauge("disk_free_bytes", "In the file system of the data directory", &[], bytes);
    }
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        page.counter("process_cpu_seconds_total", "Of all the node's threads", &[], seconds);
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = |field| {
        status.lines().find_map(|line| {
            line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok()
        })
    };
    if let Some(resident) = kib("VmRSS:") {
        page.gauge(
            "process_resident_bytes",
            "Its memory, without reserved huge pages",
            &[],
            resident << 10,
        );
    }
    if let Some(huge) = kib("HugetlbPages:") {
        page.gauge("process_huge_page_bytes", "Its reserved huge pages", &[], huge << 10);
    }
}
