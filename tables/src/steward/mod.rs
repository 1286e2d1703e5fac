//! A steward runs the tablets and indexlets that the cluster's state seats on its core.
//!
//! | File      | Job                                                         |
//! |-----------|-------------------------------------------------------------|
//! | `requests`| Hands each request to its part, or puts it off              |
//! | `parking` | Keeps the requests that are put off                         |
//! | `lease`   | Knows for how long its parts may answer reads               |
//! | `janitor` | Deletes the streams of services' work that is gone         |

mod janitor;
mod lease;
mod parking;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_client_machines::{HostedSession, Topic};
use tailrace_tables_session::Tables;
use tailrace_wire::control::{Directive, RolesReport};
use tailrace_wire::memory::{Charge, MemoryBudget, Work};
use tailrace_wire::{
    Boot, ClusterState, Endpoint, Epoch, Frame, LinkId, Malformed, Monotonic, Now, Opaque, Outbox,
    Seat, Services,
};

use self::janitor::Janitor;
use self::lease::Lease;
use self::parking::Parking;
use self::requests::LeaseWait;
use crate::indexlet::Indexlet;
use crate::part::{Context, Part, Peers, Shared, Wait};
use crate::tablet::Tablet;
use crate::{TableVitals, Tuning, WORK_KIND};

pub struct StewardSetup {
    pub seat: Seat,
    pub boot: Boot,
    /// The founding state. A steward is idle until it is given a later one.
    pub state: Arc<ClusterState>,
    pub services: Services,
    pub tuning: Tuning,
    pub memory: Arc<MemoryBudget>,
}

pub struct Steward {
    boot: Boot,
    memory: Arc<MemoryBudget>,
    seat: Seat,
    shared: Shared,
    lease: Lease,
    janitor: Janitor,
    parts: BTreeMap<Epoch, Box<dyn Part>>,
    /// The parts that may have work, or may now take what is parked for them.
    stirred: BTreeSet<Epoch>,
    last_polled: Epoch,
    parking: Parking,
    lease_waits: Vec<LeaseWait>,
    /// The links that other stewards have made.
    visitors: BTreeSet<LinkId>,
    has_relinked: bool,
    /// Its node has some service's work. Asking for a lease shows whether that can reach the log.
    has_work: bool,
    is_loading: bool,
}

impl Steward {
    pub fn new(
        StewardSetup { seat, boot, state: cluster, services, tuning, memory }: StewardSetup,
    ) -> Self {
        let log = HostedSession::new(cluster.clone());
        Self {
            boot,
            memory,
            seat,
            shared: Shared {
                cluster,
                tuning,
                services,
                log,
                writers: Default::default(),
                peers: Peers::default(),
                has_news: false,
                vitals: TableVitals::default(),
                is_log_full: false,
                remains: Vec::new(),
            },
            lease: Lease::default(),
            janitor: Janitor::default(),
            parts: BTreeMap::new(),
            stirred: BTreeSet::new(),
            last_polled: Epoch(0),
            parking: Parking::default(),
            lease_waits: Vec::new(),
            visitors: BTreeSet::new(),
            has_relinked: false,
            has_work: false,
            is_loading: false,
        }
    }

    #[inline]
    fn with_part<T>(
        &mut self,
        epoch: Epoch,
        now: Now,
        outbox: &mut dyn Outbox,
        act: impl FnOnce(&mut dyn Part, &mut Context) -> T,
    ) -> Option<T> {
        let (part, now) = (self.parts.get_mut(&epoch)?, now.monotonic);
        let has_lease = self.lease.is_held(now);
        Some(act(&mut **part, &mut Context { shared: &mut self.shared, outbox, now, has_lease }))
    }

    fn with_all(
        &mut self,
        now: Now,
        outbox: &mut dyn Outbox,
        mut act: impl FnMut(Epoch, &mut dyn Part, &mut Context),
    ) {
        for epoch in Vec::from_iter(self.parts.keys().copied()) {
            self.with_part(epoch, now, outbox, |part, context| act(epoch, part, context));
            self.stirred.insert(epoch);
        }
    }

    fn handle_state(&mut self, cluster: &Arc<ClusterState>, now: Now, outbox: &mut dyn Outbox) {
        let earlier = std::mem::replace(&mut self.shared.cluster, cluster.clone());
        self.shared.log.session.adopt_state(cluster.clone());
        self.lease.handle_state(earlier.view.number != cluster.view.number);
        self.janitor.is_due |= earlier.sections != cluster.sections || earlier.view != cluster.view;
        self.has_work =
            self.seat.core == 0 && self.shared.services.work_of(cluster, self.seat.node).is_some();
        // An epoch belongs to one process. One that has restarted waits for new ones.
        let is_known = cluster.knows(self.seat.node, self.boot);
        let (mut kept, mut wanted) = (BTreeMap::new(), BTreeSet::new());
        let charge =
            |epoch: Epoch| Charge::new(&self.memory, Work { kind: WORK_KIND, id: epoch.0 });
        for table in Tables::of(&cluster).all.iter().filter(|_| is_known) {
            for (number, its) in
                table.tablets.iter().enumerate().filter(|it| it.1.seat == self.seat)
            {
                self.parts
                    .entry(its.epoch)
                    .or_insert_with(|| Box::new(Tablet::new(table, number, charge(its.epoch))));
                kept.insert(its.epoch, table);
                wanted.extend(table.indexlets().map(|(_, its)| its.seat));
            }
            let own =
                table.indexlets().filter(|(_, its)| its.seat == self.seat && !its.is_leaving());
            for (index, its) in own {
                let make = || {
                    Box::new(Indexlet::new(table, index, its, charge(its.epoch))) as Box<dyn Part>
                };
                self.parts.entry(its.epoch).or_insert_with(make);
                kept.insert(its.epoch, table);
                wanted.extend(table.tablets.iter().map(|its| its.seat));
            }
        }
        self.shared.peers.want(wanted);
        if earlier.view != cluster.view || earlier.members != cluster.members {
            self.shared.peers.forgive();
        }
        self.with_all(now, outbox, |epoch, part, context| match kept.get(&epoch) {
            Some(table) => part.handle_table(table, context),
            None => part.logbook().into_iter().for_each(|logbook| logbook.close(context)),
        });
        let gone = self.parts.extract_if(.., |epoch, _| !kept.contains_key(epoch));
        self.shared.remains.extend(gone.filter_map(|(_, part)| part.into_remains()));
        self.stirred.extend(self.parking.epochs());
    }

    fn handle_tick(&mut self, now: Now, outbox: &mut dyn Outbox) {
        self.shared.log.session.handle_tick();
        self.lease.handle_tick(self.shared.cluster.has_view());
        let is_janitor = self.seat == Seat { node: self.shared.cluster.view.leader(), core: 0 };
        self.janitor.handle_tick(is_janitor, &mut self.shared);
        self.shared.peers.handle_tick(outbox);
        let mut working = Vec::new();
        self.with_all(now, outbox, |epoch, part, context| {
            working.extend(part.handle_tick(context).then_some(epoch));
        });
        self.is_loading = !working.is_empty();
        working.into_iter().for_each(|epoch| self.parking.reassure(epoch, outbox));
    }

    /// Answers leave as soon as the log has acknowledged what they wait for.
    #[inline]
    fn take_news(&mut self, now: Now, outbox: &mut dyn Outbox) {
        while let Some(topic) = self.shared.log.session.poll_news() {
            let Topic::Writer(writer) = topic else {
                self.stirred.extend(self.parts.keys());
                continue;
            };
            let Some(epoch) = self.shared.writers.get(&writer).copied() else { continue };
            self.with_part(epoch, now, outbox, |part, context| {
                part.logbook().into_iter().for_each(|logbook| logbook.settle(context))
            });
            self.stirred.insert(epoch);
        }
    }

    /// Polls the parts in turn, as far as the first that has work.
    #[inline]
    fn poll_parts(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        let mut any = false;
        while let Some(&epoch) =
            self.stirred.range(self.last_polled.next()..).next().or(self.stirred.first())
        {
            self.last_polled = epoch;
            while let Some((link, frame)) = self.parts.get_mut(&epoch).and_then(|it| it.poll_redo())
            {
                self.parking.put((epoch, Wait::Link), link, frame);
            }
            any |= self.unpark(epoch, now, outbox);
            if self.with_part(epoch, now, outbox, |part, context| part.poll(context)) == Some(true)
            {
                return true;
            }
            self.stirred.remove(&epoch);
        }
        any
    }
}

/// Its core drives it as it does the log's machines.
impl Steward {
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

    /// Another steward has made the link.
    pub fn handle_visitor(&mut self, link: LinkId) {
        self.visitors.insert(link);
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.shared.log.handle_close(link);
        self.has_relinked |= self.shared.peers.handle_close(link) | self.visitors.remove(&link);
        self.parking.handle_close(link);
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
            Directive::Task(_) | Directive::Time(_) | Directive::Lease(_) => {}
        }
    }

    pub fn report(&self, report: &mut RolesReport) {
        if self.seat.core == 0 {
            report.memory = self.memory.report();
        }
        let report = &mut report.services;
        (report.cores, report.settled) = (1, self.lease.settled);
        (report.is_cut_off, report.is_loading) = (self.lease.is_cut_off(), self.is_loading);
        report.unreached.extend(self.shared.peers.unreached());
        let mut findings = Vec::new();
        self.parts.values().for_each(|part| part.report(&mut findings));
        report.findings.extend(findings.iter().map(Opaque::new));
    }

    pub fn vitals(&self) -> TableVitals {
        let sweeping = self.parts.values().filter(|part| part.is_sweeping()).count() as u64;
        TableVitals { sweeping, ..self.shared.vitals }
    }

    #[inline]
    pub fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.shared.has_news)
    }

    #[inline]
    pub fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        self.take_news(now, outbox);
        let awaits_leases = !self.lease_waits.is_empty();
        let needs_lease = self.has_work || awaits_leases || !self.parts.is_empty();
        if self.lease.poll(needs_lease, now.monotonic, &mut self.shared) {
            self.stirred.extend(self.parts.keys());
        }
        if awaits_leases {
            self.answer_lease_waits(outbox);
        }
        if std::mem::take(&mut self.has_relinked) {
            self.shared.peers.hail_new(outbox);
            self.with_all(now, outbox, |_, part, context| part.handle_relink(context));
        }
        let mut worked = self.janitor.poll(&mut self.shared) | self.poll_parts(now, outbox);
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
        self.lease.deadline().filter(|_| awaits_leases || !self.parts.is_empty())
    }
}
