//! A shard's *payload buffer* on one node: the payloads of split entries, from their arrival until
//! the log has freed them.
//!
//! It decides nothing. It acknowledges a writer only while the leader has enrolled that on the
//! present link, and tells the leader of every payload no later than the writer. It outlasts its
//! node's time as a replica, since a successor may need what it has.

mod contents;
mod storage;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tailrace_ssd::{DiskMachine, Done, Location, Request, StorageError, Volume};
use tailrace_wire::control::{Collect, RecoveryStatus};
use tailrace_wire::limits::APPEND_BYTES_MAX;
use tailrace_wire::message::*;
use tailrace_wire::record::{EntryRange, Records};
use tailrace_wire::{
    Boot, ClusterState, EntryNumber, Frame, Handled, Level, LinkId, Malformed, Member, Message,
    NodeId, OpenFrame, Outbox, Position, Refusal, RequestId, ShardId, TokenNumber, ViewNumber,
    WriterId, items,
};
use tracing::{debug, trace};
use zerocopy::IntoBytes;

use self::contents::Contents;
use self::storage::{Recovered, Storage};
use crate::Setup;

/// Further writers wait, until the leader has answered for these.
const ASKING_MAX: usize = 1024;
const REPLIES_MAX: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Enrolment {
    Asking(RequestId),
    /// With the last entry that ordering waits for.
    Open(EntryNumber, TokenNumber),
    Refused,
}

/// What is said once the spool has got far enough.
enum Reply {
    Kept(Kept),
    Held(Held),
    Fence(Fence),
}

pub(super) struct PayloadBuffer {
    shard: ShardId,
    process: (NodeId, Boot),
    limit_bytes: usize,
    contents: Contents,
    storage: Storage,
    recovery_status: RecoveryStatus,
    /// Set once the controller has judged `recovery_status`. Until then it says nothing.
    member: Option<Member>,
    /// The latest view that it knows of, and the cluster's level in that.
    level: (ViewNumber, Level),
    has_joined: bool,
    freed: Position,
    /// The link to the leader that it has joined on.
    leader_link: Option<(LinkId, ViewNumber)>,
    pub wants_leader_link: bool,
    writers: FxHashMap<WriterId, Enrolment>,
    asking: usize,
    request: RequestId,
    /// The last that the leader was told of.
    lack: Option<Lack>,
    replies: VecDeque<(Location, LinkId, ViewNumber, Reply)>,
    bound: Vec<u8>,
}

/// A `Store`'s records, with the payloads in place of the stubs.
pub(super) enum Bound<'a> {
    Records(&'a [u8]),
    /// The leader is asked for what is missing.
    Waiting,
    /// The log has freed it meanwhile, so the replica has to copy it like any other history.
    TooLate,
}

impl PayloadBuffer {
    pub fn open(setup: &Setup, shard: ShardId, volume: &dyn Volume) -> Result<Self, StorageError> {
        let (storage, Recovered { contents, freed, .. }, recovery_status) =
            Storage::open(setup, shard, volume)?;
        Ok(Self {
            shard,
            process: (setup.node, setup.boot),
            limit_bytes: setup.tuning.window_bytes,
            contents,
            storage,
            recovery_status,
            member: None,
            level: (ViewNumber(0), Level::LOWEST),
            has_joined: false,
            freed,
            leader_link: None,
            wants_leader_link: false,
            writers: FxHashMap::default(),
            asking: 0,
            request: RequestId(0),
            lack: None,
            replies: VecDeque::new(),
            bound: Vec::new(),
        })
    }

    pub fn recovery_status(&self) -> &RecoveryStatus {
        &self.recovery_status
    }

    pub fn held_bytes(&self) -> usize {
        self.contents.bytes
    }

    pub fn is_full(&self) -> bool {
        self.storage.spool.is_full()
    }

    pub fn handle_state(&mut self, cluster: &ClusterState) {
        let (node, boot) = self.process;
        self.member = cluster.members.get(&node).filter(|own| own.boot == Some(boot)).cloned();
        self.level = (cluster.view.number, cluster.level);
    }

    pub fn handle_collect(&mut self, collect: &Collect) {
        self.wants_leader_link |= collect.queried_shards.contains(&self.shard);
    }

    pub fn handle_tick(&mut self) {
        // The leader would refuse them again.
        self.writers.retain(|_, enrolment| *enrolment != Enrolment::Refused);
        self.storage.spool.retry();
        self.storage.tidy(&mut self.contents, self.freed);
    }

    /// What the leader has said holds only for as long as the link does.
    pub fn leave(&mut self) {
        (self.leader_link, self.lack, self.asking) = (None, None, 0);
        self.writers.clear();
        self.wants_leader_link = !self.contents.is_empty();
    }

    /// Takes a writer's payloads.
    #[inline]
    pub fn handle_payloads(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (Payloads { writer, attempt, first, .. }, records) = frame.split()?;
        let (view, level) = self.level;
        let needs_level = level < Level::RECORD_EXTRAS && EntryRange::parse(records)?.has_extras;
        let refusal = match self.enrolment(writer, outbox) {
            // The writer's view may be the one that has raised it.
            _ if needs_level && frame.view > view => return Ok(Handled::Later),
            _ if needs_level => Refusal::NeedsLevel,
            Some(Enrolment::Refused) => Refusal::WriterClosed,
            Some(Enrolment::Open(_, token))
                if ![token, TokenNumber::NONE].contains(&frame.token) =>
            {
                Refusal::ForeignWriter
            }
            Some(Enrolment::Open(..)) if self.is_full() => Refusal::DiskFull,
            Some(Enrolment::Open(awaited, _)) => {
                // What ordering waits for gets in, or a payload buffer full of later entries would
                // stop it.
                let limit_bytes =
                    self.limit_bytes + if first <= awaited { self.limit_bytes / 2 } else { 0 };
                let Some(last) = self.take(Recalled { writer, first }, records, limit_bytes)?
                else {
                    return Ok(Handled::Later);
                };
                self.reply((link, frame.view), Reply::Kept(Kept { writer, attempt, first, last }));
                self.send_replies(outbox);
                return Ok(Handled::Done);
            }
            _ => return Ok(Handled::Later),
        };
        debug!(shard = %self.shard, %writer, %first, ?refusal, "refused payloads");
        outbox.send(
            link,
            frame.view,
            &AppendRefused { writer, attempt, code: refusal.code() },
            &[],
        );
        Ok(Handled::Done)
    }

    #[inline]
    fn enrolment(&mut self, writer: WriterId, outbox: &mut dyn Outbox) -> Option<Enrolment> {
        self.wants_leader_link = true;
        let ((link, view), known) = (self.leader_link?, self.writers.get(&writer).copied());
        if known.is_none() && self.asking < ASKING_MAX {
            (self.request, self.asking) = (self.request.next(), self.asking + 1);
            self.writers.insert(writer, Enrolment::Asking(self.request));
            outbox.send(link, view, &Enrol { request: self.request, writer }, &[]);
        }
        known
    }

    /// Returns the last of the entries, unless there is no room for them.
    #[inline]
    fn take(
        &mut self,
        head: Recalled,
        records: &[u8],
        limit_bytes: usize,
    ) -> Result<Option<EntryNumber>, Malformed> {
        if records.len() > APPEND_BYTES_MAX || !self.storage.can_take(records.len()) {
            return Err(Malformed("payloads past the size limit"));
        }
        let (Recalled { writer, first }, is_crowded) = (head, self.contents.bytes >= limit_bytes);
        if is_crowded && self.contents.get(writer, first).is_none()
            || self.replies.len() >= REPLIES_MAX
        {
            return Ok(None);
        }
        let entries = EntryRange::parse(records)?;
        if entries.has_stubs {
            return Err(Malformed("a stub in place of a payload"));
        }
        let entrants = Entrants { writer, first, last: first.plus(entries.entries - 1) };
        if !self.contents.has_all(entrants) {
            if is_crowded || !self.storage.has_room(&self.contents, &entries) {
                return Ok(None);
            }
            trace!(shard = %self.shard, %writer, %first, last = %entrants.last, "keeping payloads");
            self.contents.add(writer, first, entries, self.storage.keep(head, records));
            self.reply(
                self.leader_link.expect("it takes nothing before it has joined"),
                Reply::Held(Held { entrants }),
            );
        }
        Ok(Some(entrants.last))
    }

    fn reply(&mut self, (link, view): (LinkId, ViewNumber), reply: Reply) {
        self.replies.push_back((self.storage.last, link, view, reply));
    }

    fn send_replies(&mut self, outbox: &mut dyn Outbox) {
        let spool = &self.storage.spool;
        while let Some((_, link, view, reply)) =
            self.replies.pop_front_if(|(location, ..)| spool.is_durable(*location))
        {
            match reply {
                Reply::Kept(kept) => outbox.send(link, view, &kept, &[]),
                Reply::Held(held) => outbox.send(link, view, &held, &[]),
                Reply::Fence(fence) => outbox.send(link, view, &fence, &[]),
            }
        }
    }

    /// Takes a message from the leader.
    pub fn handle_frame(&mut self, frame: Frame, outbox: &mut dyn Outbox) -> Result<(), Malformed> {
        let leader_link = self
            .leader_link
            .ok_or(Malformed("a message for a payload buffer that has not joined"))?;
        match frame.kind {
            Enrolled::KIND => {
                let Enrolled { request, writer, open, token } = frame.head()?;
                trace!(shard = %self.shard, %writer, open, "the leader has answered an enrolment");
                self.asking = self.asking.saturating_sub(1);
                let asked = self
                    .writers
                    .get_mut(&writer)
                    .filter(|enrolment| **enrolment == Enrolment::Asking(request));
                let answer = if open == 0 {
                    Enrolment::Refused
                } else {
                    Enrolment::Open(EntryNumber(0), token)
                };
                asked.into_iter().for_each(|enrolment| *enrolment = answer);
            }
            Settled::KIND => {
                let (Settled { freed }, spans) = frame.split()?;
                self.freed = self.freed.max(freed);
                items(spans)?.for_each(|span| self.settle(span));
            }
            Await::KIND => {
                for Span { writer, last } in items(frame.split::<Await>()?.1)? {
                    if let Some(Enrolment::Open(awaited, _)) = self.writers.get_mut(&writer) {
                        *awaited = last;
                    }
                }
            }
            Fence::KIND => {
                let fence: Fence = frame.head()?;
                debug!(shard = %self.shard, writer = %fence.writer, "fenced a writer");
                self.writers.insert(fence.writer, Enrolment::Refused);
                self.reply(leader_link, Reply::Fence(fence));
            }
            Recall::KIND => self.recall(frame.head::<Recall>()?.entrants, leader_link, outbox),
            // The log waits for these, so no room would come without them. They are bounded by what
            // writers have got into the other payload buffers.
            Recalled::KIND => {
                let (head, records) = frame.split()?;
                self.take(head, records, usize::MAX)?;
            }
            _ => return Err(Malformed("a message that a payload buffer does not take")),
        }
        self.send_replies(outbox);
        Ok(())
    }

    fn settle(&mut self, span: Span) {
        let (had_any, is_gone) = (self.contents.remove(span), span.last == EntryNumber::MAX);
        if had_any && is_gone {
            debug!(name: "OrphansCollected", writer = %span.writer, "dropped a closed writer's payloads");
        }
        self.storage.unsaved.extend(had_any.then_some(span));
        if is_gone {
            self.writers.remove(&span.writer);
        }
    }

    fn recall(
        &self,
        Entrants { writer, first, last }: Entrants,
        (link, view): (LinkId, ViewNumber),
        outbox: &mut dyn Outbox,
    ) {
        let buffer = outbox.buffer(link);
        let frame = OpenFrame::begin(buffer, view, &Recalled { writer, first });
        for records in
            (first.0..=last.0).map_while(|entry| self.contents.get(writer, EntryNumber(entry)))
        {
            let bytes = frame.payload_bytes(buffer) + records.len();
            if bytes > APPEND_BYTES_MAX || !self.storage.can_take(bytes) {
                break;
            }
            buffer.extend_from_slice(records);
        }
        frame.finish(buffer);
    }

    /// Binds the stubs among `records` that are not below `end`.
    #[inline]
    pub fn bind<'a>(
        &'a mut self,
        records: &'a [u8],
        end: Position,
        outbox: &mut dyn Outbox,
    ) -> Result<Bound<'a>, Malformed> {
        let mut has_stubs = false;
        for record in Records(records) {
            let record = record?;
            let Some(ticket) = record.ticket() else { continue };
            has_stubs = true;
            if record.header.position < end
                || self.contents.get(ticket.writer, ticket.entry).is_some()
            {
                continue;
            }
            self.wants_leader_link = true;
            if record.header.position < self.freed {
                return Ok(Bound::TooLate);
            }
            let lack = Lack { writer: ticket.writer, entry: ticket.entry };
            if let Some((link, view)) = self.leader_link.filter(|_| self.lack != Some(lack)) {
                debug!(shard = %self.shard, ?lack, "asking the leader for an ordered payload");
                self.lack = Some(lack);
                outbox.send(link, view, &lack, &[]);
            }
            return Ok(Bound::Waiting);
        }
        if !has_stubs {
            return Ok(Bound::Records(records));
        }
        self.bound.clear();
        let mut payloads = None;
        for record in Records(records).flatten() {
            let Some(ticket) = record.ticket() else {
                self.bound.extend_from_slice(record.bytes());
                continue;
            };
            let entry =
                || Records(self.contents.get(ticket.writer, ticket.entry).unwrap_or_default());
            record.bind(payloads.get_or_insert_with(entry).flatten().next(), &mut self.bound);
            payloads.take_if(|_| record.header.ends_entry());
        }
        Ok(Bound::Records(&self.bound))
    }

    /// Joins, once all that it has is durable. Returns whether it did.
    #[inline]
    pub fn poll(
        &mut self,
        leader_link: Option<(LinkId, ViewNumber)>,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let is_ready = self.leader_link.is_none() && self.replies.is_empty();
        let Some(((link, view), &Member { born, torn, .. })) =
            leader_link.zip(self.member.as_ref()).filter(|_| is_ready)
        else {
            return false;
        };
        assert!(self.writers.is_empty() && self.asking == 0, "an enrolment ends with its link");
        debug!(shard = %self.shard, %view, freed = %self.freed, "joining the leader");
        let join = Join { shard: self.shard.0.into(), born, torn, freed: self.freed };
        outbox.send(link, view, &join, self.contents.ranges().as_bytes());
        (self.leader_link, self.has_joined) = (leader_link, true);
        true
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.storage.spool.poll_request()
    }

    pub fn handle_done(&mut self, done: Done, outbox: &mut dyn Outbox) -> Result<(), StorageError> {
        self.storage.spool.handle_done(done).map(|()| self.send_replies(outbox))
    }

    pub fn stop(&mut self) {
        // One that has never joined still has just what it found, and may have no space for more.
        let is_as_found = !self.has_joined && matches!(self.recovery_status, RecoveryStatus::Of(_));
        let news = (!is_as_found).then_some((&mut self.contents, self.freed));
        self.storage.stop(news, self.process.1);
    }

    pub fn is_stopped(&self) -> bool {
        self.storage.spool.is_stopped()
    }
}
