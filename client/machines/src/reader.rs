//! One reader: a subscription at one replica of each shard, resumed at another if that fails.

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{Cancel, Credit, End, Records as RecordsHead, Refused, Subscribe};
use tailrace_wire::record::Records;
use tailrace_wire::{
    Frame, Layout, LinkId, Malformed, Message, Offset, Outbox, Position, Refusal, RequestId,
    ShardId, StreamId, ViewNumber,
};

use crate::routes::Routes;
use crate::{Failure, Merge};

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
    /// Moves to another replica, and how many in a row were refusals.
    moves: usize,
    refusals: usize,
    subscribed: bool,
    ended: bool,
    failure: Option<Failure>,
    /// Just past the last record received.
    next: Offset,
    records: Vec<u8>,
    /// Bytes taken by the merge, and not yet given back as credit.
    owed_bytes: usize,
}

impl Lane {
    fn is_open(&self) -> bool {
        !self.ended && self.failure.is_none()
    }

    fn link(&self, routes: &Routes) -> LinkId {
        routes.replica(self.shard, self.moves)
    }

    fn move_on(&mut self) {
        (self.moves, self.subscribed) = (self.moves + 1, false);
    }
}

pub(crate) struct Reader {
    range: ReadRange,
    lanes: Vec<Lane>,
    window_bytes: usize,
    /// Whether the merge has asked for records since any last came.
    starved: bool,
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
            subscribed: false,
            ended: range.from >= range.until
                || range.stream == StreamId::LOG && !layout.has_any(shard, positions.clone()),
            failure: None,
            next: range.from,
            records: Vec::new(),
            owed_bytes: 0,
        };
        let lanes: Vec<Lane> = layout.shard_ids().map(lane).collect();
        let window_bytes = (8 * MIB / lanes.len()).clamp(128 * KIB, 2 * MIB);
        Self { range, lanes, window_bytes, starved: false, ticks: 0, failure: None }
    }

    /// Returns whether all that there was to send has been sent.
    pub fn transmit(
        &mut self,
        view: ViewNumber,
        routes: &mut Routes,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let ReadRange { stream, until, tail, .. } = self.range;
        for lane in self.lanes.iter_mut().filter(|lane| lane.is_open()) {
            let (link, request) = (lane.link(routes), lane.request);
            if !lane.subscribed && routes.want(link) {
                // What is still held is given back when it is taken, like any other bytes.
                let credit_bytes = self.window_bytes.saturating_sub(lane.records.len()) as u64;
                let head =
                    Subscribe { request, stream, from: lane.next, until, tail, credit_bytes };
                outbox.send(link, view, &head, &[]);
                (lane.subscribed, lane.owed_bytes) = (true, 0);
            } else if lane.subscribed && lane.owed_bytes >= self.window_bytes / 4 {
                let bytes = std::mem::take(&mut lane.owed_bytes) as u64;
                outbox.send(link, view, &Credit { request, bytes }, &[]);
            }
        }
        self.lanes.iter().all(|lane| lane.subscribed || !lane.is_open())
    }

    pub fn cancel(&self, view: ViewNumber, routes: &Routes, outbox: &mut dyn Outbox) {
        for lane in self.lanes.iter().filter(|lane| lane.subscribed && lane.is_open()) {
            outbox.send(lane.link(routes), view, &Cancel { request: lane.request }, &[]);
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
        let current = |lane: &&mut Lane| lane.subscribed && lane.link(routes) == link;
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
                (lane.refusals, self.starved, self.ticks) = (0, false, 0);
            }
            End::KIND => lane.ended = true,
            Refused::KIND => {
                let refusal = Refusal::from_code(frame.head::<Refused>()?.code);
                lane.move_on();
                lane.refusals += 1;
                if lane.refusals == routes.replica_count(lane.shard) {
                    lane.failure = Some(Failure::Refused(refusal));
                }
            }
            _ => return Err(Malformed("a message that a shard does not send")),
        }
        Ok(())
    }

    pub fn handle_down(&mut self, link: LinkId, routes: &Routes) {
        self.lanes.iter_mut().filter(|lane| lane.link(routes) == link).for_each(Lane::move_on);
    }

    /// Returns whether the reader has now given up. One that follows the log may wait for ever,
    /// as long as it is connected.
    pub fn handle_tick(&mut self, routes: &Routes) -> bool {
        let links =
            || self.lanes.iter().filter(|lane| lane.is_open()).map(|lane| lane.link(routes));
        let at_ease = self.range.tail == Position::MAX && links().all(|link| routes.is_up(link));
        self.ticks = if self.starved && !at_ease { self.ticks + 1 } else { 0 };
        let Some(failure) = routes.failure(links(), self.ticks) else { return false };
        (self.failure, self.starved) = (Some(failure), false);
        true
    }

    /// Feeds a merge that is starved. Returns `None` if there is nothing for it yet.
    pub fn refill(&mut self, merge: &mut Merge) -> Option<Result<(), Failure>> {
        let (mut fed, mut awaited, mut failure) = (false, false, self.failure.as_ref());
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some(buffer) = merge.drained_lane(index) else { continue };
            std::mem::swap(buffer, &mut lane.records);
            lane.owed_bytes += buffer.len();
            fed |= !buffer.is_empty();
            awaited |= lane.is_open();
            failure = failure.or(lane.failure.as_ref());
        }
        // A lane's failure ends the read only once the other lanes cannot have the next record.
        // One that follows the log never learns that, and gives up at once.
        let stuck = !awaited || self.failure.is_some() || self.range.tail == Position::MAX;
        self.starved = !fed;
        match failure {
            _ if fed => Some(Ok(())),
            Some(failure) if stuck => Some(Err(failure.clone())),
            None if !awaited => Some(Err(Failure::Missing(merge.next_offset()))),
            _ => None,
        }
    }
}
