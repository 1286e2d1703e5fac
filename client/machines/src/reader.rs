//! One reader: a subscription at one replica of each shard, resumed at another if that fails.

use std::collections::VecDeque;
use std::ops::Range;

use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{
    Cancel, Credit, End, Lost, Passed, Records as RecordsHead, Refused, Subscribe, Trimmed,
};
use tailrace_wire::record::Records;
use tailrace_wire::{
    Frame, Gap, Layout, LinkId, Malformed, Message, Offset, Outbox, Position, Refusal, RequestId,
    ShardId, Share, StreamId, ViewNumber,
};
use tracing::debug;

use crate::{Absence, Failure, Merge, ReadRange, Routes};

/// Final records are the same in every view, so a read belongs to none.
const VIEW: ViewNumber = ViewNumber(0);
/// How long replicas get to repair damage, before the read fails with it.
const DAMAGE_TICKS: u32 = 10;
const GAPS_MAX: usize = 1 << 16;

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
    /// How many shards it knew of then.
    shards: u64,
    ended: bool,
    /// Just past the last record or gap received.
    next: Offset,
    /// The furthest position that the shard has said that it has looked at.
    passed: Position,
    records: Vec<u8>,
    /// The positions of the gaps that the shard has passed, and the merge has not.
    gaps: VecDeque<Range<Offset>>,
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

    fn pass_gap(&mut self, from: Position, until: Offset) -> Result<(), Malformed> {
        if self.gaps.len() == GAPS_MAX {
            return Err(Malformed("more gaps than a log can have"));
        }
        // A shard that skips to a trim point may pass a gap twice.
        self.gaps.extend((until > self.next).then_some(Offset(from.0)..until));
        self.next = self.next.max(until);
        Ok(())
    }
}

/// The records before the first that lies in a gap, and that gap. A replica sends such records until it hears of the gap,
/// which may be later than its reader does.
#[inline]
fn split_at_gap<'a>(bytes: &'a [u8], gaps: &[Gap]) -> Result<(&'a [u8], Option<Gap>), Malformed> {
    if gaps.is_empty() {
        return Ok((bytes, None));
    }
    let mut valid_bytes = 0;
    for record in Records(bytes) {
        let record = record?;
        let covers = |gap: &&Gap| (gap.from..gap.until).contains(&record.header.position);
        if let Some(&gap) = gaps.iter().find(covers) {
            return Ok((&bytes[..valid_bytes], Some(gap)));
        }
        valid_bytes += record.bytes().len();
    }
    Ok((bytes, None))
}

fn is_timeout(failure: &Failure) -> bool {
    failure.is_outage() || *failure == Failure::Refused(Refusal::Behind)
}

pub(crate) struct Reader {
    first: RequestId,
    range: ReadRange,
    pub share: Share,
    lanes: Vec<Lane>,
    window_bytes: usize,
    /// The highest trim point that any shard has told of.
    trimmed: Offset,
    /// Whether the merge has asked for records since any last came.
    starved: bool,
    /// The ticks for which it has been starved, and those of them that count towards a timeout.
    starved_ticks: u32,
    ticks: u32,
    failure: Option<Failure>,
}

impl Reader {
    /// Takes a request id for every shard that the log may come to have, from `first`.
    pub fn new(first: RequestId, range: ReadRange, layout: &Layout) -> Self {
        let mut reader = Self {
            first,
            range,
            share: Share::default(),
            lanes: Vec::new(),
            window_bytes: (8 * MIB / layout.shards.len()).clamp(128 * KIB, 2 * MIB),
            trimmed: Offset(0),
            starved: false,
            starved_ticks: 0,
            ticks: 0,
            failure: None,
        };
        reader.add_lanes(layout);
        reader
    }

    fn add_lanes(&mut self, layout: &Layout) {
        let ReadRange { stream, from, until, tail } = self.range;
        // No offset exceeds the position of its record.
        let end = if stream == StreamId::LOG { tail.min(Position(until.0)) } else { tail };
        for shard in layout.shard_ids().skip(self.lanes.len()) {
            let own = &layout.shard(shard).positions;
            self.lanes.push(Lane {
                shard,
                request: self.first.plus(shard.0.into()),
                moves: 0,
                refusals: 0,
                refusal: None,
                resting: false,
                subscribed: None,
                shards: 0,
                ended: from >= until || own.start >= end || own.end.0 <= from.0,
                next: from,
                passed: Position(0),
                gaps: VecDeque::new(),
                records: Vec::new(),
                owed_bytes: 0,
            });
        }
    }

    /// Leaves out every shard that is not `wanted`.
    pub fn narrow(&mut self, wanted: impl Fn(ShardId) -> bool) {
        self.lanes.iter_mut().for_each(|lane| lane.ended |= !wanted(lane.shard));
    }

    /// Hands over what has come, without a merge. Returns whether that was all.
    pub fn drain(&mut self, mut take: impl FnMut(ShardId, &[u8])) -> bool {
        for lane in &mut self.lanes {
            take(lane.shard, &lane.records);
            lane.owed_bytes += std::mem::take(&mut lane.records).len();
        }
        self.lanes.iter().all(|lane| lane.ended)
    }

    /// Returns whether all that there was to send has been sent.
    pub fn transmit(&mut self, routes: &mut Routes, outbox: &mut dyn Outbox) -> bool {
        let (ReadRange { stream, until, tail, .. }, shards) = (self.range, self.lanes.len() as u64);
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
                let head = Subscribe {
                    request,
                    stream,
                    from: lane.next,
                    until,
                    tail,
                    credit_bytes,
                    shards,
                    share: self.share,
                };
                outbox.send(link, VIEW, &head, &[]);
                (lane.subscribed, lane.shards, lane.owed_bytes) = (Some(link), shards, 0);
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
        routes: &mut Routes,
    ) -> Result<(), Malformed> {
        let index = request.since(self.first) as usize;
        let current = |lane: &&mut Lane| lane.subscribed == Some(link);
        let Some(lane) = self.lanes.get_mut(index).filter(current) else { return Ok(()) };
        let before = (lane.next, lane.passed, lane.ended, self.trimmed);
        match frame.kind {
            RecordsHead::KIND => {
                let (RecordsHead { .. }, bytes) = frame.split()?;
                let (valid, gap) = split_at_gap(bytes, &routes.cluster.gaps)?;
                lane.next = Records(valid).try_fold(lane.next, |next, record| {
                    let offset = record?.header.offset_in(self.range.stream);
                    let offset = offset.filter(|&offset| offset >= next);
                    offset.map(Offset::next).ok_or(Malformed("a record that was not asked for"))
                })?;
                lane.records.extend_from_slice(valid);
                lane.owed_bytes += bytes.len() - valid.len();
                if let Some(gap) = gap.filter(|gap| self.range.stream <= gap.streams) {
                    lane.pass_gap(gap.from, Offset(gap.until.0))?;
                }
            }
            Lost::KIND => {
                let Lost { from, until, .. } = frame.head()?;
                lane.pass_gap(from, until)?;
            }
            Passed::KIND if self.range.stream != StreamId::LOG => {
                lane.passed = lane.passed.max(frame.head::<Passed>()?.until)
            }
            Passed::KIND => lane.next = lane.next.max(Offset(frame.head::<Passed>()?.until.0)),
            Trimmed::KIND => self.trimmed = self.trimmed.max(frame.head::<Trimmed>()?.before),
            End::KIND => lane.ended = true,
            Refused::KIND if frame.head::<Refused>()?.code == Refusal::StaleLayout.code() => {
                debug!(name: "ReaderLayoutStale", "a read has met a shard that it did not know");
                let is_still_stale = routes.cluster.layout.shards.len() as u64 == lane.shards;
                (lane.subscribed, lane.resting) = (None, is_still_stale);
                routes.watch();
                return Ok(());
            }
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
        // What a replica says each time before it refuses is no progress.
        if lane.refusals == 0 || before != (lane.next, lane.passed, lane.ended, self.trimmed) {
            (lane.refusals, lane.refusal, self.failure) = (0, None, None);
            (self.starved, self.starved_ticks, self.ticks) = (false, 0, 0);
        }
        Ok(())
    }

    pub fn handle_rerouted(&mut self, routes: &Routes) {
        if self.lanes.len() < routes.cluster.layout.shards.len() {
            self.lanes.iter_mut().for_each(|lane| lane.resting = false);
            self.add_lanes(&routes.cluster.layout);
        }
        let is_cut = |lane: &&mut Lane| lane.subscribed.is_some_and(|link| !routes.is_up(link));
        self.lanes.iter_mut().filter(is_cut).for_each(|lane| lane.subscribed = None);
    }

    pub fn waited_ticks(&self) -> u32 {
        // One that is half empty needs to hear of new states too, but has no cause for alarm.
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
        if at_ease {
            self.failure.take_if(|failure| is_timeout(failure));
        }
        if failure.is_some() {
            (self.failure, self.starved) = (failure, false);
        }
        !self.starved && self.failure.is_some()
    }

    /// Feeds a merge that is starved. Returns `None` if there is nothing for it yet.
    pub fn refill(&mut self, merge: &mut Merge) -> Option<Result<(), Failure>> {
        let mut fed = false;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some(buffer) = merge.drained_lane(index) else { continue };
            std::mem::swap(buffer, &mut lane.records);
            lane.owed_bytes += buffer.len();
            fed |= !buffer.is_empty();
        }
        let result = if fed { Some(Ok(())) } else { self.explain(merge) };
        self.starved = result.is_none();
        result.or_else(|| self.failure().map(Err))
    }

    /// A timeout is told once, and the next call waits anew.
    fn failure(&mut self) -> Option<Failure> {
        let timeout = self.failure.take_if(|failure| is_timeout(failure));
        timeout
            .inspect(|_| (self.starved, self.ticks) = (false, 0))
            .or_else(|| self.failure.clone())
    }

    /// Works out why no lane has the merge's next record, unless it may yet come.
    fn explain(&mut self, merge: &mut Merge) -> Option<Result<(), Failure>> {
        let next = merge.next_offset();
        if self.trimmed == Offset::MAX {
            return Some(Err(Failure::Refused(Refusal::NoSuchStream)));
        }
        if self.trimmed > next {
            merge.skip_to(Absence::Trimmed, self.trimmed);
            return Some(Ok(()));
        }
        let gaps = self.lanes.iter().filter_map(|lane| lane.gaps.front());
        let gap = gaps.min_by_key(|gap| gap.end).cloned();
        let held = |index| merge.first_in(index)?.offset_in(self.range.stream);
        let to_come = |lane: &Lane| if lane.ended { Offset::MAX } else { lane.next };
        let lanes = || self.lanes.iter().enumerate();
        if self.range.stream == StreamId::LOG {
            // A position that every shard has passed, and that is in no gap, has been trimmed.
            let passed = lanes().map(|(index, lane)| held(index).unwrap_or(to_come(lane)));
            let until =
                passed.chain(gap.clone().map(|gap| gap.start)).fold(merge.until(), Ord::min);
            if until > next {
                merge.skip_to(Absence::Trimmed, until);
                return Some(Ok(()));
            }
        }
        // A gap is passed once no shard can still send the record before it.
        let end = gap.as_ref().map_or(Offset::MAX, |gap| gap.end);
        if lanes().any(|(index, lane)| held(index).is_none() && to_come(lane) < end) {
            return None;
        }
        let Some(gap) = gap else {
            // A reader that follows may lack a lane, or word of a trim.
            return (self.range.tail != Position::MAX).then_some(Err(Failure::Missing(next)));
        };
        // The gap does not explain what is absent before a record that precedes it. Cleaning does.
        let firsts = lanes().filter_map(|(index, _)| merge.first_in(index));
        let earlier = firsts.filter(|first| first.position.0 < gap.start.0);
        if let Some(first) = earlier.filter_map(|header| header.offset_in(self.range.stream)).min()
        {
            merge.skip_to(Absence::Trimmed, first);
            return Some(Ok(()));
        }
        self.lanes.iter_mut().for_each(|lane| _ = lane.gaps.pop_front_if(|own| own.end == end));
        merge.skip_to(Absence::Lost, end);
        Some(Ok(()))
    }
}
