//! A steward runs the tablets and indexlets that the cluster's state seats on its core.
//!
//! | File      | Job                                                         |
//! |-----------|-------------------------------------------------------------|
//! | `requests`| Hands each request to its part, or puts it off              |
//! | `parking` | Keeps the requests that are put off                         |
//! | `lease`   | Knows for how long its parts may answer reads               |
//! | `log`     | Its client of the log                                       |
//! | `logbook` | A part's stream, and the answers that wait for it           |
//! | `peers`   | Its links to other stewards                                 |
//! | `janitor` | Deletes the streams of parts and flows that are gone        |

mod janitor;
mod lease;
mod log;
mod logbook;
mod parking;
mod peers;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_client_machines::Topic;
use tailrace_wire::control::{Directive, RolesReport};
use tailrace_wire::handshake::Endpoint;
use tailrace_wire::memory::{Charge, Work};
use tailrace_wire::message::{Address, Tag};
use tailrace_wire::tables::{Finding, Seat, Table};
use tailrace_wire::vitals::{TableVitals, Vitals};
use tailrace_wire::{
    ClusterState, Epoch, Frame, Handled, LinkId, Malformed, Monotonic, Now, Outbox, ViewNumber,
};

use self::janitor::Janitor;
use self::lease::Lease;
use self::log::Log;
pub(crate) use self::logbook::{Logbook, To};
use self::parking::Parking;
pub(crate) use self::parking::Wait;
use self::peers::Peers;
use self::requests::Proposal;
use crate::indexlet::Indexlet;
use crate::tablet::{Remains, Tablet};
use crate::{Machine, Peer, Setup, Tuning};

/// What stewards say belongs to no view of the log.
pub(crate) const VIEW: ViewNumber = ViewNumber(0);
/// A page takes no more items once it is this large.
pub(crate) const PAGE_BYTES: usize = 128 << 10;

/// What all parts of a core share.
pub(crate) struct Shared {
    pub cluster: Arc<ClusterState>,
    pub tuning: Tuning,
    pub log: Log,
    pub peers: Peers,
    /// Whether the report should not wait for a tick.
    pub has_news: bool,
    pub vitals: TableVitals,
    /// See [`Collect::is_log_full`](tailrace_wire::control::Collect::is_log_full).
    pub is_log_full: bool,
    /// Rows that nobody needs, and that are too many to be dropped at once.
    pub remains: Vec<Remains>,
}

/// What a part works with, for one call.
pub(crate) struct Context<'a> {
    pub shared: &'a mut Shared,
    pub outbox: &'a mut dyn Outbox,
    pub now: Monotonic,
    pub has_lease: bool,
}

impl Context<'_> {
    #[inline]
    pub fn address(&self, epoch: Epoch, tag: Tag) -> Address {
        Address { tag, epoch, version: self.shared.cluster.version }
    }
}

/// A request has been dealt with, or has to wait for something.
pub(crate) type Taken = Result<Option<Wait>, Malformed>;

/// A tablet or an indexlet.
pub(crate) trait Part {
    fn handle_frame(&mut self, link: LinkId, frame: Frame, context: &mut Context) -> Taken;

    /// The state has changed, and still has this part.
    fn handle_table(&mut self, table: &Arc<Table>, context: &mut Context);

    /// A link between stewards has opened or closed, so any message may have been lost.
    fn handle_relink(&mut self, context: &mut Context);

    /// Returns whether it has got further with loading or building since the last tick.
    fn handle_tick(&mut self, context: &mut Context) -> bool;

    /// Does a slice of background work. Returns whether there was any.
    fn poll(&mut self, context: &mut Context) -> bool;

    /// A request that it has begun, and that has to be begun again.
    fn poll_redo(&mut self) -> Option<(LinkId, Box<[u8]>)> {
        None
    }

    fn logbook(&mut self) -> Option<&mut Logbook>;

    /// Whether it has given up for want of memory. It then only waits to be replaced.
    fn is_unfit(&self) -> bool;

    fn report(&self, findings: &mut Vec<Finding>);

    /// Whether it may hold stale entries.
    fn is_sweeping(&self) -> bool {
        false
    }

    /// What is too large to be dropped at once.
    fn into_remains(self: Box<Self>) -> Option<Remains> {
        None
    }
}

pub(crate) struct Steward {
    setup: Setup,
    seat: Seat,
    shared: Shared,
    lease: Lease,
    janitor: Janitor,
    parts: BTreeMap<Epoch, Box<dyn Part>>,
    /// The parts that may have work, or may now take what is parked for them.
    stirred: BTreeSet<Epoch>,
    last_polled: Epoch,
    parking: Parking,
    proposals: Vec<Proposal>,
    /// The links that other stewards have made.
    visitors: BTreeSet<LinkId>,
    has_relinked: bool,
    /// Its node has flow tasks. Asking for a lease shows whether those can reach the log.
    has_tasks: bool,
    is_loading: bool,
}

impl Steward {
    pub fn new(setup: Setup, core: u16) -> Self {
        let cluster = setup.map.state.clone();
        let (log, peers, tuning) = (Log::new(cluster.clone()), Peers::default(), setup.tuning);
        Self {
            seat: Seat { node: setup.node, core },
            setup,
            shared: Shared {
                cluster,
                tuning,
                log,
                peers,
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
            proposals: Vec::new(),
            visitors: BTreeSet::new(),
            has_relinked: false,
            has_tasks: false,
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
        self.janitor.is_due |= earlier.tables != cluster.tables || earlier.view != cluster.view;
        self.has_tasks =
            self.seat.core == 0 && cluster.flows.tasks().any(|its| its.is_on(self.seat.node));
        // An epoch belongs to one process. One that has restarted waits for new ones.
        let is_known = cluster.knows(self.seat.node, self.setup.boot);
        let (mut kept, mut wanted) = (BTreeMap::new(), BTreeSet::new());
        let charge = |epoch| Charge::new(&self.setup.memory, Work::Part(epoch));
        for table in cluster.tables.all.iter().filter(|_| is_known) {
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
        self.answer_proposals(outbox);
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
            let Some(epoch) = self.shared.log.owner(writer) else { continue };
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

impl Machine for Steward {
    fn calls(&self, wanted: &mut Vec<Endpoint>) {
        wanted.extend(self.shared.peers.calls());
    }

    fn poll_dial(&mut self) -> Option<(Endpoint, LinkId)> {
        self.shared.log.poll_dial()
    }

    fn handle_undialled(&mut self, ticket: LinkId) {
        self.shared.log.handle_undialled(ticket);
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match peer {
            Peer::Dialled(ticket) => self.shared.log.handle_open(link, ticket),
            Peer::Called(endpoint) => {
                self.has_relinked |= self.shared.peers.handle_open(link, endpoint)
            }
            Peer::Node(_) => _ = self.visitors.insert(link),
            Peer::Client | Peer::Joined(_) => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.shared.log.handle_close(link);
        self.has_relinked |= self.shared.peers.handle_close(link) | self.visitors.remove(&link);
        self.parking.handle_close(link);
        self.proposals.retain(|proposal| proposal.link != link);
    }

    #[inline]
    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        match self.shared.log.handle_frame(link, frame) {
            Some(result) => result.map(|()| self.take_news(now, outbox)),
            None => self.handle_request(link, frame, now, outbox),
        }
        .map(|()| Handled::Done)
    }

    fn handle_directive(&mut self, directive: &Directive, now: Now, outbox: &mut dyn Outbox) {
        match directive {
            Directive::State(cluster) => self.handle_state(cluster, now, outbox),
            Directive::Tick => self.handle_tick(now, outbox),
            Directive::Collect(collect) => self.shared.is_log_full = collect.is_log_full,
            Directive::Task(_) | Directive::Time(_) | Directive::Lease(_) => {}
        }
    }

    fn report(&self, _: u32, report: &mut RolesReport) {
        if self.seat.core == 0 {
            report.memory = self.setup.memory.report();
        }
        let report = &mut report.stewards;
        (report.cores, report.settled) = (1, self.lease.settled);
        (report.is_cut_off, report.is_loading) = (self.lease.is_cut_off(), self.is_loading);
        report.findings.extend(self.proposals.iter().find_map(Proposal::finding));
        report.findings.extend(self.shared.peers.unreached().map(Finding::Unreached));
        self.parts.values().for_each(|part| part.report(&mut report.findings));
    }

    fn measure(&self, vitals: &mut Vitals) {
        let sweeping = self.parts.values().filter(|part| part.is_sweeping()).count() as u64;
        vitals.tables = TableVitals { sweeping, ..self.shared.vitals };
    }

    #[inline]
    fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.shared.has_news)
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        self.take_news(now, outbox);
        let awaits_leases = self.proposals.iter().any(Proposal::awaits_leases);
        let needs_lease = self.has_tasks || awaits_leases || !self.parts.is_empty();
        if self.lease.poll(needs_lease, now.monotonic, &mut self.shared) {
            self.stirred.extend(self.parts.keys());
        }
        if awaits_leases {
            self.answer_proposals(outbox);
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

    fn deadline(&self) -> Option<Monotonic> {
        let awaits_leases = self.proposals.iter().any(Proposal::awaits_leases);
        self.lease.deadline().filter(|_| awaits_leases || !self.parts.is_empty())
    }
}
