//! Fetching records from other nodes, to fill a hole or to repair damage.
//!
//! It is an ordinary read of the log. Any node may have the records, since a node that is no
//! longer a replica keeps what it had. So each is asked in turn, complete replicas first.

use std::ops::Range;

use tailrace_wire::control::STUCK_TICKS;
use tailrace_wire::limits::MIB;
use tailrace_wire::message::{
    Cancel, Credit, End, Lost, Passed, Records as RecordsHead, Refused, Subscribe,
};
use tailrace_wire::record::Records;
use tailrace_wire::{
    ClusterState, Endpoint, Frame, Handled, LinkId, Malformed, Message, NodeId, Offset, Outbox,
    Position, RequestId, Service, ShardId, Share, StreamId, ViewNumber, take,
};
use tracing::debug;

use super::clean::for_each_live;
use super::runs::Runs;
use crate::trims::Trims;

const WINDOW_BYTES: u64 = 2 * MIB as u64;
/// A long hole is fetched in stretches, so that damaged places get their turn. They grow while they
/// bring few records, since a cleaned log has positions by the billion without any.
const STRETCH_POSITIONS: u64 = 1 << 20;
/// More than the records of any damaged place.
const DAMAGE_BYTES_MAX: usize = 256 * MIB;

struct Fetch {
    run: Position,
    /// What is still to come.
    left: Range<Position>,
    /// For a damaged place: all of its positions, and its records so far.
    damage: Option<(Range<Position>, Vec<u8>)>,
    records: u64,
    asked: bool,
}

pub(super) struct Copier {
    shard: ShardId,
    peers: Vec<NodeId>,
    /// Picks the peer, and once all have been tried, the next job.
    failures: usize,
    /// Set after a round of failures, until the next tick.
    resting: bool,
    /// Whether it is time to look for work.
    stirred: bool,
    fetch: Option<Fetch>,
    /// In positions.
    stretch: u64,
    request: RequestId,
    /// The node that is called, and the link to it.
    peer: Option<NodeId>,
    pub link: Option<LinkId>,
    idle_ticks: u32,
    pub has_news: bool,
}

impl Copier {
    pub fn new(shard: ShardId) -> Self {
        Self {
            shard,
            peers: Vec::new(),
            failures: 0,
            resting: false,
            stirred: false,
            fetch: None,
            stretch: STRETCH_POSITIONS,
            request: RequestId(0),
            peer: None,
            link: None,
            idle_ticks: 0,
            has_news: false,
        }
    }

    pub fn call(&self) -> Option<Endpoint> {
        self.peer.map(|node| Endpoint { node, service: Service::Shard(self.shard) })
    }

    pub fn handle_state(&mut self, own: NodeId, cluster: &ClusterState) {
        self.peers = cluster
            .members
            .keys()
            .copied()
            .filter(|&node| node != own && !cluster.is_down(node))
            .collect();
        let rank = |node| cluster.layout.replica(self.shard, node).map(|replica| replica.complete);
        self.peers.sort_by_key(|&node| std::cmp::Reverse(rank(node)));
        // A gap may have made the job smaller.
        (self.fetch, self.failures, self.stirred) = (None, 0, true);
    }

    /// Notes that there may be new work.
    #[inline]
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    pub fn handle_tick(&mut self, runs: &mut Runs, outbox: &mut dyn Outbox) {
        (self.resting, self.stirred) = (false, true);
        self.idle_ticks = if self.fetch.is_some() { self.idle_ticks + 1 } else { 0 };
        if self.idle_ticks > STUCK_TICKS / 2 {
            self.link.take().into_iter().for_each(|link| outbox.close(link));
            self.fail(runs);
        }
    }

    pub fn handle_close(&mut self, link: LinkId, runs: &mut Runs) {
        if self.link.take_if(|own| *own == link).is_some() {
            self.fail(runs);
        }
    }

    /// Whether every node has been asked in vain since the last success.
    pub fn is_at_a_loss(&self) -> bool {
        self.failures >= 2 * self.peers.len()
    }

    fn fail(&mut self, runs: &mut Runs) {
        let Some(Fetch { run, .. }) = self.fetch.take() else { return };
        self.stretch = STRETCH_POSITIONS;
        (self.failures, self.idle_ticks, self.stirred) = (self.failures + 1, 0, true);
        if self.failures.is_multiple_of(self.peers.len()) {
            self.resting = true;
            runs.run_mut(run).defer_damage();
        }
    }

    pub fn handle_frame(
        &mut self,
        frame: Frame,
        runs: &mut Runs,
        trims: &Trims,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (request, link) = (take(&mut frame.body())?, self.link.expect("it came by the link"));
        let Some(fetch) = self.fetch.as_mut().filter(|_| request == self.request) else {
            return Ok(Handled::Done);
        };
        match frame.kind {
            RecordsHead::KIND
                if fetch.damage.is_none() && !runs.run_below(fetch.left.end).has_room() =>
            {
                self.idle_ticks = 0;
                return Ok(Handled::Later);
            }
            RecordsHead::KIND => {
                let (RecordsHead { .. }, records) = frame.split()?;
                fetch.take(records, runs, trims)?;
                self.idle_ticks = 0;
                outbox.send(
                    link,
                    frame.view,
                    &Credit { request, bytes: records.len() as u64 },
                    &[],
                );
                match &fetch.damage {
                    Some((_, all)) if all.len() > DAMAGE_BYTES_MAX => self.fail(runs),
                    None if fetch.records > STRETCH_POSITIONS => {
                        (self.fetch, self.stirred, self.stretch) = (None, true, STRETCH_POSITIONS);
                    }
                    _ => {}
                }
            }
            End::KIND => self.finish(runs),
            Passed::KIND => {
                let until = frame.head::<Passed>()?.until;
                if fetch.damage.is_none() && fetch.left.start < until && until < fetch.left.end {
                    fetch.left.start = until;
                    runs.cover(until);
                }
            }
            // The peer has a hole there too, or knows of a gap that this node has yet to hear of.
            Refused::KIND | Lost::KIND => self.fail(runs),
            _ => return Err(Malformed("a message that a shard does not send")),
        }
        Ok(Handled::Done)
    }

    fn finish(&mut self, runs: &mut Runs) {
        let fetch = self.fetch.as_ref().expect("there is a job");
        match &fetch.damage {
            // The peer has records that were cleaned here, and the trim points have yet to come.
            Some((positions, records)) => {
                if runs.run_mut(fetch.run).repair(positions.clone(), records).is_err() {
                    return self.fail(runs);
                }
            }
            None => {
                debug!(name: "HoleFilled", "filled a hole from other replicas");
                runs.cover(fetch.left.end);
                let is_sparse = fetch.records < STRETCH_POSITIONS / 2;
                self.stretch =
                    if is_sparse { self.stretch.saturating_mul(2) } else { self.stretch };
            }
        }
        self.failures %= self.peers.len().max(1);
        (self.fetch, self.stirred) = (None, true);
        runs.finish_whole();
    }

    fn next_job(&self, runs: &Runs, fills_holes: bool) -> Option<Fetch> {
        let damaged_places = runs.all().iter().filter_map(|store| {
            let (run, positions) = (store.start(), store.damage()?);
            let left = positions.start..positions.end.min(runs.cap(run));
            Some(Fetch::new(run, left, Some(positions)))
        });
        let holes = runs.holes().filter(|_| fills_holes).map(|(run, hole)| {
            let left = hole.start..hole.end.min(hole.start.plus(self.stretch));
            Fetch::new(run, left, None)
        });
        let mut jobs: Vec<_> = damaged_places.chain(holes).collect();
        let turn = (self.failures / self.peers.len().max(1)).checked_rem(jobs.len())?;
        Some(jobs.swap_remove(turn))
    }

    /// Only a replica `fills_holes`. Returns whether it did anything.
    #[inline]
    pub fn poll(&mut self, runs: &mut Runs, fills_holes: bool, outbox: &mut dyn Outbox) -> bool {
        let mut worked = false;
        if self.fetch.is_none() && !self.resting && std::mem::take(&mut self.stirred) {
            self.fetch = self.next_job(runs, fills_holes);
            if self.fetch.as_ref().is_some_and(|fetch| fetch.left.is_empty()) {
                self.finish(runs);
                return true;
            }
            let peer = self.failures.checked_rem(self.peers.len()).map(|turn| self.peers[turn]);
            let peer = peer.filter(|_| self.fetch.is_some());
            self.fetch.take_if(|_| peer.is_none());
            worked = std::mem::replace(&mut self.peer, peer) != peer;
            self.link.take_if(|_| worked);
            self.has_news |= worked;
        }
        let (Some(fetch), Some(link)) =
            (self.fetch.as_mut().filter(|fetch| !fetch.asked), self.link)
        else {
            return worked;
        };
        let (view, Range { start, end: tail }) = (ViewNumber(0), fetch.left.clone());
        outbox.send(link, view, &Cancel { request: self.request }, &[]);
        (self.request, fetch.asked) = (self.request.next(), true);
        let (request, stream, from, until) =
            (self.request, StreamId::LOG, Offset(start.0), Offset(tail.0));
        outbox.send(
            link,
            view,
            &Subscribe {
                request,
                stream,
                from,
                until,
                tail,
                credit_bytes: WINDOW_BYTES,
                shards: 0,
                share: Share::default(),
            },
            &[],
        );
        true
    }
}

impl Fetch {
    fn new(run: Position, left: Range<Position>, damage: Option<Range<Position>>) -> Self {
        let damage = damage.map(|positions| (positions, Vec::new()));
        Self { run, left, damage, records: 0, asked: false }
    }

    fn take(&mut self, records: &[u8], runs: &mut Runs, trims: &Trims) -> Result<(), Malformed> {
        let (mut bytes, mut entries) = (0, None);
        for record in Records(records) {
            let header = record?.header;
            if !self.left.contains(&header.position) {
                return Err(Malformed("a record that was not asked for"));
            }
            (self.left.start, self.records) = (header.position.next(), self.records + 1);
            bytes += header.record_bytes();
            entries = header.ends_entry().then_some((bytes, self.left.start)).or(entries);
        }
        if let Some((_, all)) = &mut self.damage {
            return for_each_live(records, trims, |live| {
                all.extend_from_slice(live);
                Ok(())
            });
        }
        // A run that has grown large is finished at the end of an entry.
        let (whole, rest) = records.split_at(entries.map_or(0, |(bytes, _)| bytes));
        if let Some((_, end)) = entries {
            let run = runs.run_below(self.left.end);
            run.append(whole)?;
            run.cover(end, true);
            runs.rotate_if_large(end);
        }
        runs.run_below(self.left.end).append(rest)
    }
}
