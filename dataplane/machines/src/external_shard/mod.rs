//! The role for a shard whose records another system keeps. To the leader and to readers it is a
//! shard replica. It has no files, so any node can take it over at once.
//!
//! | File            | Job                                                       |
//! |-----------------|-----------------------------------------------------------|
//! | `archive`       | The link to the external store, and the three that follow |
//! | `recent`        | The records that the leader has sent lately               |
//! | `page_writer`   | Writing them as pages, and fencing former external shards |
//! | `page_cache`    | Fetching pages                                            |
//! | `cursor`        | Finding records, and noticing those that have been lost   |
//! | `subscriptions` | Serving readers                                           |
//! | `sweep`         | Finding the pages that are dead                           |
//! | `audit`         | Summing the records up                                    |

mod archive;
mod audit;
mod cursor;
mod page;
mod page_cache;
mod page_writer;
mod recent;
mod subscriptions;
mod sweep;

use std::collections::BTreeSet;

use tailrace_wire::control::{Directive, ReplicaReport, RolesReport, STUCK_TICKS};
use tailrace_wire::message::{self, Cancel, Credit, Demand, Store, Stored, Subscribe, Verify};
use tailrace_wire::{
    ClusterState, Endpoint, Frame, Handled, LinkId, Malformed, Message, Now, Outbox, Position,
    Service, ShardId, StateVersion, ViewNumber,
};

use self::archive::Archive;
use self::audit::Verification;
use self::subscriptions::{Facts, Subscriptions};
use self::sweep::Sweep;
use crate::leader_link::LeaderLink;
use crate::trims::Trims;
use crate::{Machine, Peer, Setup};

/// The link that the leader feeds records by, and what has been said on it.
struct FeedLink {
    view: ViewNumber,
    link: LinkId,
    told_stored: Position,
    told_demand: Demand,
}

/// What a node has only while it is the external shard.
struct Duty {
    archive: Archive,
    sweep: Sweep,
    leader: Option<FeedLink>,
    fed: StateVersion,
    /// Whether it was waiting for the external store at the last tick.
    is_excused: bool,
}

pub(crate) struct ExternalShard {
    setup: Setup,
    id: ShardId,
    version: StateVersion,
    shards: usize,
    duty: Option<Duty>,
    node_links: BTreeSet<LinkId>,
    leader_link: LeaderLink,
    trims: Trims,
    knows_trims: bool,
    subscriptions: Subscriptions,
    verification: Option<Verification>,
}

impl ExternalShard {
    pub fn new(setup: Setup, id: ShardId) -> Self {
        let (version, shards, duty, node_links, leader_link, trims) = Default::default();
        let (knows_trims, subscriptions, verification) = Default::default();
        Self {
            setup,
            id,
            version,
            shards,
            duty,
            node_links,
            leader_link,
            trims,
            knows_trims,
            subscriptions,
            verification,
        }
    }

    fn external_store(&self) -> Option<Endpoint> {
        let endpoint = Endpoint { node: self.setup.node, service: Service::ExternalStore(self.id) };
        self.duty.is_some().then_some(endpoint)
    }

    fn handle_store(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (Store { version, previous, progress }, records) = frame.split()?;
        if !self.node_links.contains(&link) {
            return Err(Malformed("records from elsewhere than a node"));
        }
        if version > self.version {
            return Ok(Handled::Later);
        }
        let present = |duty: &Duty| duty.leader.as_ref().map(|leader| (leader.view, leader.link));
        let sender = Some((frame.view, link));
        let Some(duty) = self.duty.as_mut().filter(|duty| present(duty) <= sender) else {
            outbox.close(link);
            return Ok(Handled::Done);
        };
        if present(duty) < sender {
            let (told_stored, told_demand) = Default::default();
            duty.leader = Some(FeedLink { view: frame.view, link, told_stored, told_demand });
        }
        if !duty.archive.recent.has_room() {
            return Ok(Handled::Later);
        }
        duty.archive.recent.append(previous..progress, records)?;
        duty.fed = duty.fed.max(version);
        Ok(Handled::Done)
    }

    fn handle_state(&mut self, cluster: &ClusterState, outbox: &mut dyn Outbox) {
        (self.version, self.shards) = (cluster.version, cluster.layout.shards.len());
        let own = cluster.layout.replica(self.id, self.setup.node);
        let epoch = own.filter(|_| self.setup.is_member_of(cluster)).map(|own| own.since);
        if let Some(old) = self.duty.take_if(|duty| Some(duty.archive.epoch) != epoch) {
            let leader = old.leader.map(|leader| leader.link);
            leader.into_iter().chain(old.archive.link).for_each(|link| outbox.close(link));
        }
        self.subscriptions.scopes.handle_state(cluster);
        if self.leader_link.handle_state(cluster, outbox) {
            self.trims.handle_close();
            self.subscriptions.scopes.handle_close();
        }
        let Some(epoch) = epoch else { return };
        let is_new = self.duty.is_none();
        let Duty { archive, .. } = self.duty.get_or_insert_with(|| Duty {
            archive: Archive::new(&self.setup, self.id, epoch, cluster),
            sweep: Sweep::new(),
            leader: None,
            fed: StateVersion(0),
            is_excused: false,
        });
        // What the sequencers knew of the streams may have gone with a gap.
        if is_new || archive.gaps.len() != cluster.gaps.len() {
            (self.trims, self.knows_trims) = Default::default();
        }
        archive.positions = cluster.layout.shard(self.id).positions.clone();
        archive.gaps.clone_from(&cluster.gaps);
    }

    fn handle_tick(&mut self, outbox: &mut dyn Outbox) {
        self.subscriptions.handle_tick();
        self.verification.iter().for_each(|verification| verification.tell(outbox));
        if let Some(Duty { archive, sweep, is_excused, .. }) = &mut self.duty {
            archive.handle_tick();
            sweep.handle_tick(archive, &self.trims);
            *is_excused = archive.is_writing();
        }
    }
}

impl Duty {
    fn tell_leader(&mut self, has_follower: bool, outbox: &mut dyn Outbox) -> bool {
        let Some(leader) = &mut self.leader else { return false };
        let through = self.archive.page_writer.stored().entry_end;
        let stored = through > leader.told_stored;
        if stored {
            leader.told_stored = through;
            outbox.send(leader.link, leader.view, &Stored { through }, &[]);
        }
        let demand =
            Demand { waiting: has_follower.into(), full: 0, excused: self.is_excused.into() };
        let changed = std::mem::replace(&mut leader.told_demand, demand) != demand;
        if changed {
            outbox.send(leader.link, leader.view, &demand, &[]);
        }
        stored || changed
    }
}

impl Machine for ExternalShard {
    fn calls(&self, wanted: &mut Vec<Endpoint>) {
        wanted.extend(self.external_store().into_iter().chain(self.leader_link.call()));
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match (peer, self.external_store(), &mut self.duty) {
            (Peer::Called(to), Some(own), Some(duty)) if to == own => {
                duty.archive.link = Some(link)
            }
            (Peer::Called(to), ..) if self.leader_link.call() == Some(to) => {
                self.leader_link.handle_open(link)
            }
            (Peer::Node(_), ..) => _ = self.node_links.insert(link),
            _ => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.node_links.remove(&link);
        if self.leader_link.handle_close(link) {
            self.trims.handle_close();
            self.subscriptions.scopes.handle_close();
        }
        if let Some(duty) = &mut self.duty {
            duty.leader.take_if(|leader| leader.link == link);
            duty.archive.handle_close(link);
        }
        self.subscriptions.handle_close(link);
        self.verification.take_if(|verification| verification.link == link);
    }

    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        _: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (subscriptions, archive) =
            (&mut self.subscriptions, self.duty.as_mut().map(|duty| &mut duty.archive));
        match (frame.kind, archive) {
            (_, Some(archive)) if archive.link == Some(link) => archive.handle_frame(frame)?,
            (Store::KIND, _) => {
                if self.handle_store(link, frame, outbox)? == Handled::Later {
                    return Ok(Handled::Later);
                }
            }
            (message::Trims::KIND, _) if self.leader_link.is(link) => {
                self.knows_trims |= self.trims.handle_frame(frame)?;
            }
            (message::Streams::KIND, _) if self.leader_link.is(link) => {
                subscriptions.scopes.handle_frame(frame)?;
                subscriptions.stir();
            }
            (Subscribe::KIND, _) => {
                if subscriptions.subscribe(link, frame, outbox)? == Handled::Later {
                    return Ok(Handled::Later);
                }
            }
            (Credit::KIND, _) => subscriptions.credit(link, frame.head()?),
            (Cancel::KIND, _) => subscriptions.remove((link, frame.head::<Cancel>()?.request)),
            (Verify::KIND, _) if self.verification.is_some() => return Ok(Handled::Later),
            (Verify::KIND, archive) => {
                self.verification = Some(Verification::new(link, frame.head()?));
                archive.into_iter().for_each(|archive| archive.page_cache.clear());
            }
            _ => return Err(Malformed("a message that an external shard does not take")),
        }
        self.subscriptions.stir();
        Ok(Handled::Done)
    }

    fn handle_directive(&mut self, directive: &Directive, _: Now, outbox: &mut dyn Outbox) {
        match directive {
            Directive::State(cluster) => self.handle_state(cluster, outbox),
            Directive::Tick => self.handle_tick(outbox),
            Directive::Collect(collect) if self.duty.is_some() => {
                self.trims.want(collect.trims);
                if self.trims.is_behind() {
                    self.leader_link.want();
                } else {
                    self.knows_trims = true;
                }
            }
            Directive::Collect(_)
            | Directive::Task(_)
            | Directive::Time(_)
            | Directive::Lease(_) => return,
        }
        self.subscriptions.stir();
    }

    fn report(&self, _: u32, report: &mut RolesReport) {
        let Some(Duty { archive, fed, .. }) = &self.duty else { return };
        let (stored, waited_ticks) =
            (archive.page_writer.stored(), archive.page_writer.waited_ticks);
        report.unreached.extend((waited_ticks >= STUCK_TICKS).then_some((self.id, waited_ticks)));
        report.replicas.push(ReplicaReport {
            shard: self.id,
            end: stored.entry_end,
            timestamp: stored.timestamp,
            writing: archive.is_writing(),
            has_holes: false,
            fed: *fed,
            highest_stream: stored.highest_stream,
            full: false,
            damaged: 0,
            disk_lag: 0,
        });
    }

    fn poll(&mut self, _: Now, outbox: &mut dyn Outbox) -> bool {
        let (trims, knows_trims) = (&self.trims, self.knows_trims);
        let archive = self.duty.as_mut().map(|duty| &mut duty.archive);
        let mut archive = archive.filter(|archive| !archive.page_writer.is_deposed());
        let facts = Facts { shards: self.shards, trims, knows_trims };
        let mut worked = self.subscriptions.poll(facts, archive.as_deref_mut(), outbox);
        if let Some(verification) = &mut self.verification {
            let polled = verification.poll(archive, trims, outbox);
            self.verification.take_if(|_| polled.is_none());
            worked |= polled != Some(false);
        }
        if let Some(duty) = &mut self.duty {
            worked |= duty.sweep.poll(&mut duty.archive, trims);
            let was_loaded = duty.archive.page_writer.tail.is_some();
            worked |= duty.archive.poll(outbox);
            if was_loaded != duty.archive.page_writer.tail.is_some() {
                self.subscriptions.stir();
            }
            worked |= duty.tell_leader(self.subscriptions.any_follows(), outbox);
        }
        let scopes = &mut self.subscriptions.scopes;
        if scopes.has_questions() {
            self.leader_link.want();
        }
        worked
            | self
                .leader_link
                .get()
                .is_some_and(|link| self.trims.poll(link, outbox) | scopes.poll(link, outbox))
    }
}
