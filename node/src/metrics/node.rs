//! The metrics that every node has.

use std::fs;
use std::path::Path;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeValLike;
use tailrace_dataplane_machines::vitals::{DiskVitals, SequencerVitals, Vitals};
use tailrace_tables::TableVitals;
use tailrace_wire::NodeStatus;
use tailrace_wire::memory::MemoryReport;

use super::page::Page;

pub fn add(page: &mut Page, directory: &NodeStatus, vitals: &Vitals) {
    add_standing(page, directory);
    add_sequencer(page, &vitals.sequencer);
    add_disk(page, &vitals.disk);
    for its in &vitals.replicas {
        let shard = &[("shard", &its.shard as _)];
        page.gauge(
            "shard_stored_bytes",
            "The size of the replica's records",
            shard,
            its.stored_bytes,
        );
        page.gauge("shard_dead_bytes", "What cleaning could give back", shard, its.dead_bytes);
        page.counter(
            "shard_cleaned_bytes_total",
            "What cleaning has given back",
            shard,
            its.cleaned_bytes,
        );
        page.gauge("shard_readers", "Reads that are open on the replica", shard, its.readers);
    }
    for (index, its) in vitals.cores.iter().enumerate() {
        let core = &[("core", &index as _)];
        page.gauge("core_up", "Whether the core has answered within a second", core, its.is_some());
        let Some(its) = its else { continue };
        page.histogram(
            "core_turn_seconds",
            "The turns of the core's loop that had work",
            core,
            &its.turns,
        );
        page.counter("core_stalls_total", "Turns that took 100 ms or more", core, its.stalls);
    }
    page.gauge("client_connections", "Clients' connections and rings", &[], vitals.clients);
    page.counter(
        "forbidden_total",
        "Connections and requests that lacked the rights",
        &[],
        vitals.forbidden,
    );
}

fn add_standing(page: &mut Page, directory: &NodeStatus) {
    let NodeStatus { node, release, standing, map, .. } = directory;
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
        directory.ailment().is_none(),
    );
    for (role, has) in [
        ("leader", view.leader() == *node),
        ("sequencer", view.sequencers.contains(node)),
        ("controller", standing.controller == Some(*node)),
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
        directory.rdma.is_used,
    );
    page.gauge("view", "The last view that was committed", &[], view.number.0);
    page.gauge("view_running", "Whether that view has not been sealed", &[], state.has_view());
    if let Some(last) = standing.last_change {
        let seconds = (last.seal_us + last.install_us + last.commit_us) as f64 / 1e6;
        page.gauge("view_change_seconds", "How long the last view change took", &[], seconds);
    }
    let replicas = state.layout.shards.iter().flat_map(|shard| &shard.replicas);
    page.gauge("members", "The nodes of the cluster", &[], state.members.len());
    page.gauge(
        "members_down",
        "Those that are down",
        &[],
        state.members.values().filter(|its| its.down).count(),
    );
    page.gauge(
        "replicas_catching_up",
        "Replicas that lack history",
        &[],
        replicas.filter(|its| !its.complete).count(),
    );
    page.gauge("gaps", "The gaps that the log has had", &[], state.gaps.len());
    page.gauge("disk_full", "Whether the node's disk is full", &[], standing.disk_full);
    page.gauge("disk_damaged_places", "Damage that is not yet repaired", &[], standing.damaged);
    page.gauge(
        "warnings",
        "The warnings that `tailrace status` shows",
        &[],
        standing.warnings.len(),
    );
    let skew_seconds = standing.clock_skew_ms.unwrap_or(0) as f64 / 1e3;
    page.gauge(
        "clock_skew_seconds",
        "How far its clock is ahead of the majority's",
        &[],
        skew_seconds,
    );
    let MemoryReport { budget_bytes, used_bytes, .. } = standing.memory;
    page.gauge(
        "memory_budget_bytes",
        "For tablets, indexlets and the state of flows",
        &[],
        budget_bytes,
    );
    page.gauge("memory_used_bytes", "What those have of it", &[], used_bytes);
}

fn add_sequencer(page: &mut Page, its: &SequencerVitals) {
    page.counter(
        "appended_records_total",
        "Records that its sequencer has admitted",
        &[],
        its.records,
    );
    page.counter("appended_bytes_total", "Their size, with headers", &[], its.bytes);
    page.histogram(
        "ack_seconds",
        "From an append's arrival until its acknowledgement has left",
        &[],
        &its.ack,
    );
    page.histogram(
        "ordering_seconds",
        "From a batch's first arrival until its order is final",
        &[],
        &its.ordering,
    );
    page.gauge("ordering_lag_records", "Records that wait for their position", &[], its.pending);
    page.gauge(
        "storing_lag_records",
        "Ordered records that some replica's disk lacks",
        &[],
        its.position.since(its.stored),
    );
    page.gauge("sequencer_held_bytes", "The memory that those two take", &[], its.held_bytes);
}

pub fn add_tables(page: &mut Page, its: &TableVitals) {
    page.counter("table_reads_total", "Requests for rows and for index entries", &[], its.reads);
    page.counter("table_writes_total", "Requests to put or delete a row", &[], its.writes);
    page.counter(
        "index_stale_met_total",
        "Stale index entries that lookups have met",
        &[],
        its.stale_met,
    );
    page.counter(
        "index_stale_swept_total",
        "Stale index entries that sweeps have removed",
        &[],
        its.stale_swept,
    );
    page.gauge("index_sweeps", "Indexlets whose sweep is not over", &[], its.sweeping);
}

fn add_disk(page: &mut Page, its: &DiskVitals) {
    page.histogram(
        "disk_write_seconds",
        "From a write's submission until it is synced",
        &[],
        &its.writes,
    );
    page.counter(
        "disk_written_bytes_total",
        "By the journal and the replicas",
        &[],
        its.written_bytes,
    );
    page.counter(
        "disk_read_bytes_total",
        "By readers, cleaning and the scrub",
        &[],
        its.read_bytes,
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
