//! A table host runs the tablets and indexlets that the cluster's state assigns to its core.
//!
//! | File               | Job                                                 |
//! |--------------------|-----------------------------------------------------|
//! | `requests`         | Hands each request to its partition, or puts it off |
//! | `parking`          | Keeps the requests that are put off                 |
//! | `return_addresses` | Finds the client of a forwarded lookup              |
//! | `lease`            | Knows for how long its partitions may answer reads  |
//! | `stream_collector` | Deletes the streams of services' work that is gone  |

mod lease;
mod parking;
mod requests;
mod return_addresses;
mod stream_collector;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_client_machines::{HostedSession, Topic};
use tailrace_tables_session::Tables;
use tailrace_wire::control::{Directive, RolesReport};
use tailrace_wire::memory::{Charge, MemoryBudget, Work};
use tailrace_wire::{
    Assignment, Boot, ClusterState, Endpoint, Epoch, Frame, LinkId, Malformed, Monotonic, Now,
    Opaque, Outbox, Services,
};
use tracing::debug;

use self::lease::Lease;
use self::parking::Parking;
use self::requests::LeaseWait;
use self::return_addresses::ReturnAddresses;
use self::stream_collector::StreamCollector;
use crate::indexlet::Indexlet;
use crate::partition::{Context, Partition, Peers, Shared, Wait};
use crate::tablet::Tablet;
use crate::{TableMetrics, Tuning, WORK_KIND};

pub struct TableHostSetup {
    pub assignment: Assignment,
    pub boot: Boot,
    /// The founding state. A table host is idle until it is given a later one.
    pub state: Arc<ClusterState>,
    pub services: Services,
    pub tuning: Tuning,
    pub memory: Arc<MemoryBudget>,
}

pub struct TableHost {
    boot: Boot,
    memory: Arc<MemoryBudget>,
    assignment: Assignment,
    shared: Shared,
    lease: Lease,
    stream_collector: StreamCollector,
    partitions: BTreeMap<Epoch, Box<dyn Partition>>,
    /// The partitions that may have work, or may now take what is parked for them.
    stirred: BTreeSet<Epoch>,
    last_polled: Epoch,
    parking: Parking,
    return_addresses: ReturnAddresses,
    lease_waits: Vec<LeaseWait>,
    /// The links that other table hosts have made.
    visitors: BTreeSet<LinkId>,
    has_relinked: bool,
    /// Its node has some service's work. Asking for a lease shows whether that can reach the log.
    has_work: bool,
    is_loading: bool,
}

impl TableHost {
    pub fn new(
        TableHostSetup { assignment, boot, state: cluster, services, tuning, memory }: TableHostSetup,
    ) -> Self {
        let log = HostedSession::new(cluster.clone());
        Self {
            boot,
            memory,
            assignment,
            shared: Shared {
                cluster,
                tuning,
                services,
                log,
                writers: Default::default(),
                peers: Peers::default(),
                has_news: false,
                metrics: TableMetrics::default(),
                is_log_full: false,
                time: None,
                remains: Vec::new(),
            },
            lease: Lease::default(),
            stream_collector: StreamCollector::default(),
            partitions: BTreeMap::new(),
            stirred: BTreeSet::new(),
            last_polled: Epoch(0),
            parking: Parking::default(),
            return_addresses: ReturnAddresses::default(),
            lease_waits: Vec::new(),
            visitors: BTreeSet::new(),
            has_relinked: false,
            has_work: false,
            is_loading: false,
        }
    }

    #[inline]
    fn with_partition<T>(
        &mut self,
        epoch: Epoch,
        now: Now,
        outbox: &mut dyn Outbox,
        act: impl FnOnce(&mut dyn Partition, &mut Context) -> T,
    ) -> Option<T> {
        let (partition, now) = (self.partitions.get_mut(&epoch)?, now.monotonic);
        let has_lease = self.lease.is_held(now);
        Some(act(
            &mut **partition,
            &mut Context {
                shared: &mut self.shared,
                outbox,
                now,
                has_lease,
                waited: None,
                is_over_quota: false,
            },
        ))
    }

    fn with_all(
        &mut self,
        now: Now,
        outbox: &mut dyn Outbox,
        mut act: impl FnMut(Epoch, &mut dyn Partition, &mut Context),
    ) {
        for epoch in Vec::from_iter(self.partitions.keys().copied()) {
            self.with_partition(epoch, now, outbox, |partition, context| {
                act(epoch, partition, context)
            });
            self.stirred.insert(epoch);
        }
    }

    fn handle_state(&mut self, cluster: &Arc<ClusterState>, now: Now, outbox: &mut dyn Outbox) {
        let earlier = std::mem::replace(&mut self.shared.cluster, cluster.clone());
        self.shared.log.session.adopt_state(cluster.clone());
        self.lease.handle_state(earlier.view.number != cluster.view.number);
        self.stream_collector.is_due |=
            earlier.sections != cluster.sections || earlier.view != cluster.view;
        self.has_work = self.assignment.core == 0
            && self.shared.services.work_of(cluster, self.assignment.node).is_some();
        // An epoch belongs to one process. One that has restarted waits for new ones.
        let is_known = cluster.knows(self.assignment.node, self.boot);
        let (mut kept, mut wanted) = (BTreeMap::new(), BTreeSet::new());
        let charge =
            |epoch: Epoch| Charge::new(&self.memory, Work { kind: WORK_KIND, id: epoch.0 });
        for table in Tables::of(cluster).all.iter().filter(|_| is_known) {
            for (number, tablet) in table
                .tablets
                .iter()
                .enumerate()
                .filter(|(_, tablet)| tablet.assignment == self.assignment)
            {
                self.partitions
                    .entry(tablet.epoch)
                    .or_insert_with(|| Box::new(Tablet::new(table, number, charge(tablet.epoch))));
                kept.insert(tablet.epoch, table);
                wanted.extend(table.indexlets().map(|(_, indexlet)| indexlet.assignment));
            }
            let own = table.indexlets().filter(|(_, indexlet)| {
                indexlet.assignment == self.assignment && !indexlet.is_leaving()
            });
            for (index, indexlet) in own {
                let make = || {
                    Box::new(Indexlet::new(table, index, indexlet, charge(indexlet.epoch)))
                        as Box<dyn Partition>
                };
                self.partitions.entry(indexlet.epoch).or_insert_with(make);
                kept.insert(indexlet.epoch, table);
                wanted.extend(table.tablets.iter().map(|tablet| tablet.assignment));
            }
        }
        self.shared.peers.want(wanted);
        if earlier.view != cluster.view || earlier.members != cluster.members {
            self.shared.peers.forgive();
        }
        self.with_all(now, outbox, |epoch, partition, context| match kept.get(&epoch) {
            Some(table) => partition.handle_table(table, context),
            None => {
                debug!(%epoch, "closing a partition that the state no longer has here");
                partition.close(context);
            }
        });
        let gone = self.partitions.extract_if(.., |epoch, _| !kept.contains_key(epoch));
        self.shared.remains.extend(gone.filter_map(|(_, partition)| partition.into_remains()));
        self.stirred.extend(self.parking.epochs());
    }

    fn handle_tick(&mut self, now: Now, outbox: &mut dyn Outbox) {
        self.shared.log.session.handle_tick();
        self.lease.handle_tick(self.shared.cluster.has_view());
        let collects_streams =
            self.assignment == Assignment { node: self.shared.cluster.view.leader(), core: 0 };
        self.stream_collector.handle_tick(collects_streams, &mut self.shared);
        self.shared.peers.handle_tick(outbox);
        let mut working = Vec::new();
        self.with_all(now, outbox, |epoch, partition, context| {
            working.extend(partition.handle_tick(context).then_some(epoch));
        });
        self.is_loading = !working.is_empty();
        working.into_iter().for_each(|epoch| self.parking.reassure(epoch, outbox));
    }

    /// Answers leave as soon as the log has acknowledged what they wait for.
    #[inline]
    fn take_news(&mut self, now: Now, outbox: &mut dyn Outbox) {
        while let Some(topic) = self.shared.log.session.poll_news() {
            let Topic::Writer(writer) = topic else {
                self.stirred.extend(self.partitions.keys());
                continue;
            };
            let Some(epoch) = self.shared.writers.get(&writer).copied() else { continue };
            self.with_partition(epoch, now, outbox, |partition, context| {
                partition.partition_log().into_iter().for_each(|log| log.settle(context))
            });
            self.stirred.insert(epoch);
        }
    }

    /// Polls the partitions in turn, as far as the first that has work.
    #[inline]
    fn poll_partitions(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        let mut any = false;
        while let Some(&epoch) =
            self.stirred.range(self.last_polled.next()..).next().or(self.stirred.first())
        {
            self.last_polled = epoch;
            while let Some((link, frame)) =
                self.partitions.get_mut(&epoch).and_then(|partition| partition.poll_redo())
            {
                self.parking.put((epoch, Wait::Link), link, frame);
            }
            any |= self.unpark(epoch, now, outbox);
            if self.with_partition(epoch, now, outbox, |partition, context| partition.poll(context))
                == Some(true)
            {
                return true;
            }
            self.stirred.remove(&epoch);
        }
        any
    }
}

/// Its core drives it as it does the log's machines.
impl TableHost {
    pub fn calls(&self, wanted: &mut Vec<Endpoint>) {
        wanted.extend(self.shared.peers.calls());
    }

    pub fn poll_dial(&mut self) -> Option<(Endpoint, LinkId)> {
        self.shared.log.poll_dial()
    }

    pub fn handle_undialled(&mut self, ticket: LinkId) {
        self.shared.log.handle_undialled(ticket);
    }

    pub fn handle_dialled(&mut self, link: LinkId, ticket: LinkId) {
        self.shared.log.handle_open(link, ticket);
    }

    pub fn handle_called(&mut self, link: LinkId, endpoint: Endpoint) {
        self.has_relinked |= self.shared.peers.handle_open(link, endpoint);
    }

    /// Another table host has made the link.
    pub fn handle_visitor(&mut self, link: LinkId) {
        self.visitors.insert(link);
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.shared.log.handle_close(link);
        self.has_relinked |= self.shared.peers.handle_close(link) | self.visitors.remove(&link);
        self.parking.handle_close(link);
        self.return_addresses.handle_close(link);
        self.lease_waits.retain(|wait| wait.link != link);
    }

    #[inline]
    pub fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        match self.shared.log.handle_frame(link, frame) {
            Some(result) => result.map(|()| self.take_news(now, outbox)),
            None => self.handle_request(link, frame, now, outbox),
        }
    }

    pub fn handle_directive(&mut self, directive: &Directive, now: Now, outbox: &mut dyn Outbox) {
        match directive {
            Directive::State(cluster) => self.handle_state(cluster, now, outbox),
            Directive::Tick => self.handle_tick(now, outbox),
            Directive::Collect(collect) => self.shared.is_log_full = collect.is_log_full,
            &Directive::Time(time) => self.shared.time = Some(time),
            Directive::Task(_) | Directive::Lease(_) => {}
        }
    }

    pub fn report(&self, report: &mut RolesReport) {
        if self.assignment.core == 0 {
            report.memory = self.memory.report();
        }
        let report = &mut report.services;
        (report.cores, report.settled) = (1, self.lease.settled);
        (report.is_cut_off, report.is_loading) = (self.lease.is_cut_off(), self.is_loading);
        report.unreached.extend(self.shared.peers.unreached());
        let mut findings = Vec::new();
        self.partitions.values().for_each(|partition| partition.report(&mut findings));
        report.findings.extend(findings.iter().map(Opaque::new));
    }

    pub fn metrics(&self) -> TableMetrics {
        let sweeping =
            self.partitions.values().filter(|partition| partition.is_sweeping()).count() as u64;
        TableMetrics { sweeping, ..self.shared.metrics }
    }

    #[inline]
    pub fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.shared.has_news)
    }

    #[inline]
    pub fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        self.take_news(now, outbox);
        let awaits_leases = !self.lease_waits.is_empty();
        let needs_lease = self.has_work || awaits_leases || !self.partitions.is_empty();
        if self.lease.poll(needs_lease, now.monotonic, &mut self.shared) {
            self.stirred.extend(self.partitions.keys());
        }
        if awaits_leases {
            self.answer_lease_waits(outbox);
        }
        if std::mem::take(&mut self.has_relinked) {
            self.shared.peers.ping_new(outbox);
            self.with_all(now, outbox, |_, partition, context| partition.handle_relink(context));
        }
        let mut worked =
            self.stream_collector.poll(&mut self.shared) | self.poll_partitions(now, outbox);
        if let Some(remains) = self.shared.remains.last_mut() {
            if remains.next().is_none() {
                self.shared.remains.pop();
            }
            worked = true;
        }
        worked | self.shared.log.transmit(outbox) | self.shared.has_news
    }

    pub fn deadline(&self) -> Option<Monotonic> {
        let awaits_leases = !self.lease_waits.is_empty();
        self.lease.deadline().filter(|_| awaits_leases || !self.partitions.is_empty())
    }
}
