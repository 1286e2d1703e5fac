//! One reader: a subscription at one replica of each shard, resumed at another if that fails.

use std::collections::VecDeque;

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{
    Cancel, Credit, End, Lost, Records as RecordsHead, Refused, Subscribe,
};
use tailrace_wire::record::Records;
use tailrace_wire::{
    Frame, Layout, LinkId, Malformed, Message, Offset, Outbox, Position, Refusal, RequestId,
    ShardId, StreamId, ViewNumber,
};

use crate::routes::Routes;
use crate::{Failure, Merge};

/// Final records are the same in every view, so a read belongs to none.
const VIEW: ViewNumber = ViewNumber(0);
/// How long replicas get to repair damage, before the read fails with it.
const DAMAGE_TICKS: u32 = 10;
const GAPS_MAX: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct ReadRange {
    pub stream: StreamId,
    pub from: Offset,
    pub until: Offset,
    /// Every wanted record lies below this. [`Position::MAX`] follows the log as it grows.
    pub tail: Position,
}

/// What comes from one shard.
struct Lane {
    shard: ShardId,
    request: RequestId,
    /// Moves to another replica.
    moves: usize,
    /// The refusals since it last got anything, and the last of them.
    refusals: usize,
    refusal: Option<Refusal>,
    /// Set once every replica has refused, until the next tick.
    resting: bool,
    subscribed: Option<LinkId>,
    ended: bool,
    /// Just past the last record or gap received.
    next: Offset,
    records: Vec<u8>,
    /// The ends of the gaps that the shard has passed, and the merge has not.
    gaps: VecDeque<Offset>,
    /// Bytes taken by the merge, and not yet given back as credit.
    owed_bytes: usize,
}

impl Lane {
    fn link(&self, routes: &Routes) -> LinkId {
        self.subscribed.unwrap_or_else(|| routes.replica(self.shard, self.moves))
    }

    fn move_on(&mut self) {
        (self.moves, self.subscribed) = (self.moves + 1, None);
    }
}

pub(crate) struct Reader {
    range: ReadRange,
    lanes: Vec<Lane>,
    window_bytes: usize,
    /// Whether the merge has asked for records since any last came.
    starved: bool,
    /// The ticks for which it has been starved, and those of them that count towards a timeout.
    starved_ticks: u32,
    ticks: u32,
    failure: Option<Failure>,
}

impl Reader {
    /// Takes one request id for each shard, from `first`.
    pub fn new(first: RequestId, range: ReadRange, layout: &Layout) -> Self {
        let positions = Position(range.from.0)..Position(range.until.0);
        let lane = |shard: ShardId| Lane {
            shard,
            request: first.plus(shard.0.into()),
            moves: 0,
            refusals: 0,
            refusal: None,
            resting: false,
            subscribed: None,

            ended: range.from >= range.until
                || range.stream == StreamId::LOG && !layout.has_any(shard, positions.clone()),
            next: range.from,
            gaps: VecDeque::new(),
            records: Vec::new(),
            owed_bytes: 0,
        };
        let lanes: Vec<Lane> = layout.shard_ids().map(lane).collect();
        let window_bytes = (8 * MIB / lanes.len()).clamp(128 * KIB, 2 * MIB);
        Self {
            range,
            lanes,
            window_bytes,
            starved: false,
            starved_ticks: 0,
            ticks: 0,
            failure: None,
        }
    }

    /// Returns whether all that there was to send has been sent.
    pub fn transmit(&mut self, routes: &mut Routes, outbox: &mut dyn Outbox) -> bool {
        let ReadRange { stream, until, tail, .. } = self.range;
        for lane in self.lanes.iter_mut().filter(|lane| !lane.ended && !lane.resting) {
            let request = lane.request;

            if let Some(link) = lane.subscribed {
                if lane.owed_bytes >= self.window_bytes / 4 {
                    let bytes = std::mem::take(&mut lane.owed_bytes) as u64;
                    outbox.send(link, VIEW, &Credit { request, bytes }, &[]);
                }
                continue;
            }
            let mut moves = lane.moves..lane.moves + routes.copies();
            let is_open = |&moves: &usize| !routes.is_resting(routes.replica(lane.shard, moves));
            lane.moves = moves.find(is_open).unwrap_or(lane.moves);
            let link = lane.link(routes);
            if routes.want(link) {
                // What is still held is given back when it is taken, like any other bytes.
                let credit_bytes = self.window_bytes.saturating_sub(lane.records.len()) as u64;
                let head =
                    Subscribe { request, stream, from: lane.next, until, tail, credit_bytes };
                outbox.send(link, VIEW, &head, &[]);
                (lane.subscribed, lane.owed_bytes) = (Some(link), 0);
            }
        }
        self.lanes.iter().all(|lane| lane.subscribed.is_some() || lane.ended)
    }

    pub fn cancel(&self, outbox: &mut dyn Outbox) {
        for lane in self.lanes.iter().filter(|lane| !lane.ended) {
            if let Some(link) = lane.subscribed {
                outbox.send(link, VIEW, &Cancel { request: lane.request }, &[]);
            }
        }
    }

    /// Takes a frame about `request`. One that is for no lane of ours is late, and ignored.
    pub fn handle_frame(
        &mut self,
        request: RequestId,
        link: LinkId,
        frame: Frame,
        routes: &Routes,
    ) -> Result<(), Malformed> {
        let index = request.since(self.lanes[0].request) as usize;
        let current = |lane: &&mut Lane| lane.subscribed == Some(link);
        let Some(lane) = self.lanes.get_mut(index).filter(current) else { return Ok(()) };
        match frame.kind {
            RecordsHead::KIND => {
                let (RecordsHead { .. }, bytes) = frame.split()?;
                lane.next = Records(bytes).try_fold(lane.next, |next, record| {
                    let offset = record?.header.offset_in(self.range.stream);
                    let offset = offset.filter(|&offset| offset >= next);
                    offset.map(Offset::next).ok_or(Malformed("a record that was not asked for"))
                })?;
                lane.records.extend_from_slice(bytes);
            }
            Lost::KIND => {
                let Lost { until, .. } = frame.head()?;
                if until <= lane.next || lane.gaps.len() == GAPS_MAX {
                    return Err(Malformed("a gap that was not asked for"));
                }
                lane.gaps.push_back(until);
                lane.next = until;
            }
            End::KIND => lane.ended = true,
            Refused::KIND => {
                let refusal = Refusal::from_code(frame.head::<Refused>()?.code);
                // That a replica lacks records says least of why the read cannot go on.
                lane.refusal =
                    lane.refusal.filter(|_| refusal == Refusal::Behind).or(Some(refusal));
                lane.move_on();
                lane.refusals += 1;
                lane.resting = lane.refusals.is_multiple_of(routes.copies());
                return Ok(());
            }
            _ => return Err(Malformed("a message that a shard does not send")),
        }
        (lane.refusals, lane.refusal) = (0, None);
        (self.starved, self.starved_ticks, self.ticks) = (false, 0, 0);
        Ok(())
    }

    pub fn handle_rerouted(&mut self, routes: &Routes) {
        let is_cut = |lane: &&mut Lane| lane.subscribed.is_some_and(|link| !routes.is_up(link));
        self.lanes.iter_mut().filter(is_cut).for_each(|lane| lane.subscribed = None);
    }

    pub fn waited_ticks(&self) -> u32 {
        // One that is at ease needs to hear of new states too, but has no cause for alarm.
        self.ticks.max(self.starved_ticks.min(2))
    }

    /// Returns whether the reader has now given up. One that follows the log may wait for ever,
    /// as long as it is subscribed.
    pub fn handle_tick(&mut self, routes: &Routes) -> bool {
        self.lanes.iter_mut().for_each(|lane| lane.resting = false);
        let open = || self.lanes.iter().filter(|lane| !lane.ended);
        let at_ease =
            self.range.tail == Position::MAX && open().all(|lane| lane.subscribed.is_some());
        self.starved_ticks = if self.starved { self.starved_ticks.saturating_add(1) } else { 0 };
        self.ticks = if self.starved && !at_ease { self.ticks + 1 } else { 0 };

        let refused =
            open().filter(|lane| lane.refusals >= routes.copies() && lane.subscribed.is_none());
        let refusal =
            refused.filter_map(|lane| lane.refusal).min_by_key(|&why| why == Refusal::Behind);
        let timeout = routes.failure(open().map(|lane| lane.link(routes)), self.ticks);
        let failure = match refusal {
            Some(Refusal::Behind) if timeout.is_none() => None,
            Some(Refusal::Damaged) if timeout.is_none() && self.ticks < DAMAGE_TICKS => None,
            Some(refusal) if self.starved => Some(Failure::Refused(refusal)),
            _ => timeout,
        };
        if failure.is_some() {
            (self.failure, self.starved) = (failure, false);
        }
        !self.starved && self.failure.is_some()
    }

    /// Feeds a merge that is starved. Returns `None` if there is nothing for it yet.
    pub fn refill(&mut self, merge: &mut Merge) -> Option<Result<(), Failure>> {
        let (mut fed, mut awaited) = (false, false);
        // A gap is passed once no shard can still send the record before it.
        let gap = self.lanes.iter().filter_map(|lane| lane.gaps.front().copied()).min();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some(buffer) = merge.drained_lane(index) else { continue };
            std::mem::swap(buffer, &mut lane.records);
            lane.owed_bytes += buffer.len();
            fed |= !buffer.is_empty();
            awaited |= !lane.ended && gap.is_none_or(|until| lane.next < until);
        }
        self.starved = !fed && awaited;
        match (gap, &self.failure) {
            _ if fed => Some(Ok(())),
            (Some(until), _) if !awaited => {
                self.lanes
                    .iter_mut()
                    .for_each(|lane| _ = lane.gaps.pop_front_if(|own| *own == until));
                merge.skip_to(until);
                Some(Ok(()))
            }
            (_, Some(failure)) => Some(Err(failure.clone())),
            _ if !awaited => Some(Err(Failure::Missing(merge.next_offset()))),
            _ => None,
        }
    }
}
