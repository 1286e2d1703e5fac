//! Requests to table hosts. Each follows its partition to wherever the state says that it is.

use std::collections::BTreeMap;
use std::mem::take;

use rustc_hash::FxHashMap;
use tailrace_client_machines::{Extension, Failure, Fate, Routes, Topic};
use tailrace_wire::limits::MIB;
use tailrace_wire::{
    Attempt, ClusterState, Epoch, Frame, LinkId, Malformed, Message, OpenFrame, Outbox, Refusal,
    RequestId, ViewNumber, encode,
};
use zerocopy::IntoBytes;

use crate::commit_writers::CommitWriters;
use crate::forwarding::Forwarding;
use crate::message::{Address, Change, ChangeAfter, Changed, Declined, Introduce, Tag, Working};
use crate::note::Origin;
use crate::target::{Target, Way};
use crate::{ClientId, ReturnAddress, RowVersion, Stamp, TableId, Tables, refusal};

const IN_FLIGHT_MAX: usize = 4096;
const IN_FLIGHT_BYTES_MAX: usize = 4 * MIB;

/// What only a write has.
struct Once {
    row: (TableId, u64),
    tablet: usize,
    /// It stays the same for as long as any sending with it may have been applied. No tablet
    /// applies a write whose stamp is 0.
    stamp: Stamp,
    /// How many the log had when it got its stamp.
    gaps: usize,
    is_in_doubt: bool,
    /// The open writes to its row that come just before and after it. Each is sent only behind the one
    /// before, and names it. That keeps them in order through any resending.
    earlier: Option<RequestId>,
    follower: Option<RequestId>,
    /// It is sent once `earlier` has been, or has ended.
    is_queued: bool,
    /// Its last sending has named `earlier`.
    has_followed: bool,
    /// It has been declined, and so waits until `earlier` has ended.
    is_wary: bool,
    /// A persistent client's own, in place of the session's. It waits for room in a full tablet.
    origin: Option<Origin>,
}

struct Call {
    topic: RequestId,
    target: Target,
    frame: Vec<u8>,
    attempt: Attempt,
    sent: Option<(LinkId, Epoch)>,
    /// The last link that it has needed.
    link: Option<LinkId>,
    ticks: u32,
    once: Option<Once>,
    is_wanted: bool,
    /// Its last sending may have been forwarded, and so be lost though its own link works.
    may_be_forwarded: bool,
}

impl Call {
    /// Gives up waiting for an answer to its last sending.
    fn recall(&mut self) {
        if let (Some(_), Some(once)) = (self.sent.take(), &mut self.once) {
            once.is_in_doubt |= once.stamp != Stamp(0);
        }
    }

    fn earlier(&self) -> Option<RequestId> {
        self.once.as_ref()?.earlier
    }

    /// The origin of its last sending, if a write to the same row may follow it on this link at once. One
    /// that has a condition or no stamp may well be refused, and its followers would then be sent in vain.
    fn leads_on(&self, way: (LinkId, Epoch)) -> Option<Origin> {
        let change: Change = tailrace_wire::take(&mut &self.frame[Frame::HEADER_BYTES..]).ok()?;
        let is_likely = change.condition == RowVersion::MAX && change.origin.stamp != Stamp(0);
        (self.sent == Some(way) && is_likely).then_some(change.origin)
    }
}

/// An answer's whole frame, or nothing if none was needed.
pub(crate) type Outcome = Result<Vec<u8>, (Failure, Fate)>;

/// A session of the log that also reaches tables.
pub type Session = tailrace_client_machines::Session<TableCalls>;

pub struct TableCalls {
    pub(crate) client: ClientId,
    pub(crate) commit_writers: CommitWriters,
    forwarding: Forwarding,
    open: BTreeMap<RequestId, Call>,
    open_bytes: usize,
    /// No write below this is open.
    floor: RequestId,
    unsent: Vec<RequestId>,
    /// Until a link comes up, the state changes or a tick passes.
    resting: Vec<RequestId>,
    /// By topic.
    ended: BTreeMap<(RequestId, RequestId), Outcome>,
    stamps: FxHashMap<(TableId, usize), Stamp>,
    last_writes: FxHashMap<(TableId, u64), RequestId>,
}

impl TableCalls {
    pub fn new(client: ClientId, return_address: ReturnAddress) -> Self {
        let forwarding = Forwarding::new(return_address);
        let (open, open_bytes, floor, unsent, resting, ended, stamps, last_writes) =
            Default::default();
        Self {
            client,
            commit_writers: CommitWriters::default(),
            forwarding,
            open,
            open_bytes,
            floor,
            unsent,
            resting,
            ended,
            stamps,
            last_writes,
        }
    }

    /// Whether another job on a table should be started now.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.open.len() < IN_FLIGHT_MAX && self.open_bytes < IN_FLIGHT_BYTES_MAX
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether the latest is a write that will have to be sent once something has been heard.
    #[inline]
    pub fn holds_a_write_back(&self) -> bool {
        let is_held = |call: &Call| {
            call.once.as_ref().is_some_and(|once| call.sent.is_none() || once.stamp == Stamp(0))
        };
        self.open.values().next_back().is_some_and(is_held)
    }

    /// The frame's head starts with an [`Address`], which is filled in at each sending. A
    /// [`Change`] comes with the hash of its row, a persistent client's origin, and the count of gaps.
    #[inline]
    pub(crate) fn add(
        &mut self,
        (topic, request): (RequestId, RequestId),
        target: Target,
        frame: Vec<u8>,
        change: Option<(u64, Option<Origin>, usize)>,
    ) {
        let once = match (&target, change) {
            (&Target::Tablet(table, tablet, _), Some((hash, origin, gaps))) => {
                let (row, (stamp, is_in_doubt, follower, is_queued, has_followed, is_wary)) =
                    ((table, hash), Default::default());
                let earlier = self.last_writes.insert(row, request);
                self.once(earlier).into_iter().for_each(|once| once.follower = Some(request));
                Some(Once {
                    row,
                    tablet,
                    stamp,
                    gaps,
                    is_in_doubt,
                    earlier,
                    follower,
                    is_queued,
                    has_followed,
                    is_wary,
                    origin,
                })
            }
            _ => None,
        };
        self.open_bytes += frame.len();
        let (attempt, sent, link, ticks, may_be_forwarded) = Default::default();
        let call = Call {
            topic,
            target,
            frame,
            attempt,
            sent,
            link,
            ticks,
            once,
            is_wanted: true,
            may_be_forwarded,
        };
        self.unsent.push(request);
        self.open.insert(request, call);
    }

    #[inline]
    fn once(&mut self, request: Option<RequestId>) -> Option<&mut Once> {
        self.open.get_mut(&request?)?.once.as_mut()
    }

    /// Has a write looked at again, if it waits for the one before.
    #[inline]
    fn release(&mut self, request: Option<RequestId>) {
        if self.once(request).is_some_and(|once| take(&mut once.is_queued)) {
            self.unsent.extend(request);
        }
    }

    #[inline]
    pub(crate) fn take(&mut self, topic: RequestId, request: RequestId) -> Option<Outcome> {
        self.ended.remove(&(topic, request))
    }

    #[inline]
    fn end(&mut self, request: RequestId, result: Result<Vec<u8>, Failure>, news: &mut Vec<Topic>) {
        let had_room = self.has_room();
        let Some(mut call) = self.open.remove(&request) else { return };
        self.open_bytes -= call.frame.len();
        call.recall();
        if let Some(Once { row, earlier, follower, .. }) = call.once {
            self.once(earlier).into_iter().for_each(|once| once.follower = follower);
            self.once(follower).into_iter().for_each(|once| once.earlier = earlier);
            self.release(follower);
            match (follower.and_then(|next| self.open.get_mut(&next)), earlier) {
                (Some(next), _) => next.ticks = if result.is_ok() { 0 } else { call.ticks },
                (None, Some(earlier)) => _ = self.last_writes.insert(row, earlier),
                (None, None) => _ = self.last_writes.remove(&row),
            }
        }
        if call.is_wanted {
            let is_in_doubt = call.once.is_some_and(|once| once.is_in_doubt);
            let fate = if is_in_doubt { Fate::Unknown } else { Fate::NotWritten };
            self.ended.insert((call.topic, request), result.map_err(|failure| (failure, fate)));
            news.push(Topic::Call(call.topic));
        }
        news.extend((!had_room).then_some(Topic::Room));
    }

    #[inline]
    fn send(
        &mut self,
        request: RequestId,
        routes: &mut Routes,
        outbox: &mut dyn Outbox,
        news: &mut Vec<Topic>,
    ) {
        if let Some(&last) = self.open.keys().next_back() {
            let first_write = self.open.range(self.floor..).find(|(_, call)| call.once.is_some());
            self.floor = first_write.map_or(last, |(&first, _)| first);
        }
        let Some(call) = self.open.get_mut(&request) else { return };
        let gaps = routes.cluster.gaps.len();
        // A persistent client's successor makes the write again, unless a gap has taken its cause.
        let is_void = |once: &Once| once.origin.is_some() && (!call.is_wanted || once.gaps != gaps);
        if call.once.as_ref().is_some_and(is_void) {
            return self.end(request, Err(Failure::Refused(Refusal::Fenced)), news);
        }
        let (link, epoch) = match call.target.way(&routes.cluster) {
            Ok(Way::To(assignment, epoch)) => (routes.core(assignment), epoch),
            Ok(Way::Unknown) => {
                routes.watch();
                return self.resting.push(request);
            }
            Ok(Way::Needless) => return self.end(request, Ok(Vec::new()), news),
            Err(objection) => return self.end(request, Err(Failure::Objected(objection)), news),
        };
        let earlier = call.earlier().map(|earlier| self.open[&earlier].leads_on((link, epoch)));
        let call = self.open.get_mut(&request).expect("it is open");
        if let (Some(earlier), Some(once)) = (earlier, &mut call.once) {
            let client = once.origin.map_or(self.client, |origin| origin.client);
            if once.is_wary || earlier.is_none_or(|origin| origin.client != client) {
                once.is_queued = true;
                return;
            }
        }
        call.link = Some(link);
        routes.writes |= call.once.is_some();
        if !routes.want(link) {
            return self.resting.push(request);
        }
        (call.attempt, call.sent) = (call.attempt.next(), Some((link, epoch)));
        let tag = Tag { request, attempt: call.attempt };
        let to = Address { tag, epoch, version: routes.cluster.version };
        let (address, rest) = call.frame[Frame::HEADER_BYTES..].split_at_mut(size_of::<Address>());
        address.copy_from_slice(to.as_bytes());
        if let Some(once) = &mut call.once {
            once.has_followed = earlier.is_some();
            if !once.is_in_doubt {
                let stamp = self.stamps.get(&(once.row.0, once.tablet));
                (once.stamp, once.gaps) = (stamp.copied().unwrap_or_default(), gaps);
            } else if once.gaps != gaps {
                // Others may have read it before a gap took it with its dedup record. It may still be
                // recognised, but no longer applied.
                once.stamp = Stamp(0);
            }
            const { assert!(std::mem::offset_of!(Change, origin) == size_of::<Address>()) };
            let own = Origin { client: self.client, request, floor: self.floor, stamp: once.stamp };
            let origin = once.origin.unwrap_or(own);
            rest[..size_of::<Origin>()].copy_from_slice(origin.as_bytes());
        }
        call.may_be_forwarded = match call.target {
            Target::Indexlet(table, ..) if call.attempt == Attempt(1) => {
                self.forwarding.send((link, &call.frame), table, routes, outbox)
            }
            _ => false,
        };
        match earlier.flatten() {
            None if call.may_be_forwarded => {}
            None => outbox.buffer(link).extend_from_slice(&call.frame),
            Some(Origin { request: after, .. }) => {
                let mut rest = &call.frame[Frame::HEADER_BYTES..];
                let change = tailrace_wire::take(&mut rest).expect("it was made as a change");
                encode(outbox.buffer(link), ViewNumber(0), &ChangeAfter { change, after }, rest);
            }
        }
        let follower = call.once.as_ref().and_then(|once| once.follower);
        let has_no_answer = !call.is_wanted && call.once.is_none();
        self.release(follower);
        if has_no_answer {
            self.end(request, Ok(Vec::new()), news);
        }
    }
}

impl Extension for TableCalls {
    fn check(state: &ClusterState) -> Result<(), Malformed> {
        state
            .sections
            .check::<Tables>()
            .map(drop)
            .ok_or(Malformed("tables that contradict themselves"))
    }

    /// Its writes go on, and all else is dropped. No call is older than its topic.
    fn abandon(&mut self, topic: RequestId, last: RequestId) {
        self.commit_writers.abandon(topic);
        self.ended.extract_if((topic, topic)..=(topic, last), |_, _| true).count();
        let dropped = self.open.extract_if(topic..=last, |_, call| {
            call.is_wanted &= call.topic != topic;
            call.topic == topic && call.once.is_none()
        });
        self.open_bytes -= dropped.map(|(_, call)| call.frame.len()).sum::<usize>();
    }

    #[inline]
    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        routes: &mut Routes,
        news: &mut Vec<Topic>,
    ) -> Result<(), Malformed> {
        if frame.kind == Working::KIND {
            let partition = Some((link, frame.head::<Working>()?.epoch));
            self.open
                .values_mut()
                .filter(|call| call.sent == partition)
                .for_each(|call| call.ticks = 0);
            return Ok(());
        }
        if frame.kind == Introduce::KIND {
            self.forwarding.handle_introduced(link);
            return Ok(());
        }
        let Tag { request, attempt } = tailrace_wire::take(&mut frame.body())?;
        let is_current = |call: &&mut Call| call.attempt == attempt && call.sent.is_some();
        let Some(call) = self.open.get_mut(&request).filter(is_current) else {
            return Ok(());
        };
        let code = match frame.kind {
            Declined::KIND => frame.head::<Declined>()?.code,
            Changed::KIND => frame.head::<Changed>()?.code,
            _ => 0,
        };
        let is_persistent = call.once.as_ref().is_some_and(|once| once.origin.is_some());
        let is_final =
            [0, refusal::MISFIT.code(), refusal::UNMET.code(), refusal::DUPLICATE.code()]
                .contains(&code);
        match (frame.kind, &mut call.once) {
            (Declined::KIND, Some(once)) if code == Refusal::Busy.code() && once.has_followed => {
                (call.sent, once.is_wary) = (None, true);
                self.unsent.push(request);
            }
            _ if is_persistent && !is_final => {
                call.recall();
                self.resting.push(request);
                routes.watch();
            }
            (Declined::KIND, _) => match refusal::from_code(code) {
                refusal::MOVED | Refusal::Busy => {
                    call.sent = None;
                    self.resting.push(request);
                    routes.watch();
                }
                refusal => self.end(request, Err(Failure::Refused(refusal)), news),
            },
            (Changed::KIND, Some(once)) => {
                self.stamps.insert((once.row.0, once.tablet), frame.head::<Changed>()?.stamp);
                call.sent = None;
                match code == refusal::FORGOTTEN.code() {
                    false => self.end(request, Ok(frame.bytes().into()), news),
                    true if once.is_in_doubt => {
                        self.end(request, Err(Failure::Refused(refusal::FORGOTTEN)), news)
                    }
                    true => self.unsent.push(request),
                }
            }
            _ => self.end(request, Ok(frame.bytes().into()), news),
        }
        Ok(())
    }

    /// Any link may have come up or been given up, and any partition may have moved.
    fn handle_rerouted(&mut self, routes: &Routes) {
        self.forwarding.handle_rerouted(routes);
        for (&request, call) in &mut self.open {
            let Some((link, epoch)) = call.sent else { continue };
            let way = call.target.way(&routes.cluster);
            let is_there = matches!(way, Ok(Way::To(assignment, other)) if other == epoch && routes.leads_to(link, assignment));
            if !is_there || !routes.is_up(link) || call.may_be_forwarded {
                call.recall();
                self.unsent.push(request);
            }
        }
        self.unsent.append(&mut self.resting);
    }

    /// Returns the longest that any has waited.
    fn handle_tick(&mut self, routes: &Routes, news: &mut Vec<Topic>) -> u32 {
        let (mut longest, mut failed) = (0, Vec::new());
        for (&request, call) in self.open.iter_mut().filter(|(_, call)| call.earlier().is_none()) {
            call.ticks += 1;
            longest = longest.max(call.ticks);
            if call.may_be_forwarded && call.ticks > 1 && call.sent.take().is_some() {
                self.resting.push(request);
            }
            let failure = routes.failure(call.link.into_iter(), call.ticks);
            failed.extend(failure.map(|failure| (request, failure)));
        }
        failed.into_iter().for_each(|(request, failure)| self.end(request, Err(failure), news));
        self.unsent.append(&mut self.resting);
        longest
    }

    #[inline]
    fn transmit(&mut self, routes: &mut Routes, outbox: &mut dyn Outbox, news: &mut Vec<Topic>) {
        // A call that ends here may let another go.
        let mut turn = 0;
        while let Some(&request) = self.unsent.get(turn) {
            self.send(request, routes, outbox, news);
            turn += 1;
        }
        self.unsent.clear();
    }

    fn handle_up(&mut self) {
        self.unsent.extend(take(&mut self.resting));
    }
}

/// Starts a call for the job with this topic. `fill` appends the payload.
#[inline]
pub(crate) fn send_call(
    session: &mut Session,
    topic: RequestId,
    target: Target,
    head: &impl Message,
    fill: impl FnOnce(&mut Vec<u8>),
) -> RequestId {
    let (request, mut bytes) = (session.new_request(), Vec::with_capacity(160));
    let frame = OpenFrame::begin(&mut bytes, ViewNumber(0), head);
    fill(&mut bytes);
    frame.finish(&mut bytes);
    session.extension.add((topic, request), target, bytes, None);
    request
}

/// Sends a message that has no answer, once there is a link for it.
pub(crate) fn tell(session: &mut Session, target: Target, head: &impl Message) {
    let topic = session.new_request();
    let request = send_call(session, topic, target, head, |_| {});
    session.extension.open.entry(request).and_modify(|call| call.is_wanted = false);
}
