//! One client's calls, writers and readers, over shared links.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use tailrace_wire::handshake::{Denial, Endpoint};
use tailrace_wire::message::{Admitted, AppendRefused, Outcomes, Release};
use tailrace_wire::record::Draft;
use tailrace_wire::{
    ClusterMap, Frame, Layout, LinkId, Malformed, Message, NodeId, Offset, Outbox, Refusal,
    RequestId, ViewNumber, WriterId, items, take,
};

use crate::calls::Calls;
use crate::reader::Reader;
use crate::routes::{CALLS, Routes};
use crate::{Answer, Fanout, Merge, Question, ReadRange, Submitted, Writer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// There was no progress, though no link was known to be down.
    TimedOut,
    Unreachable(Endpoint, Denial),
    Refused(Refusal),
    /// No shard has this record, though the log has passed it.
    Missing(Offset),
}

/// Something that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Call(RequestId),
    Writer(WriterId),
    Reader(RequestId),
}

/// Time passes only in ticks, which come only while someone waits. So a program that is paused,
/// or busy with other things, does not see a timeout for it.
pub struct Session {
    view: ViewNumber,
    layout: Layout,
    through_agent: bool,
    routes: Routes,
    next_request: RequestId,
    calls: Calls,
    writers: FxHashMap<WriterId, Writer>,
    writers_to_send: VecDeque<WriterId>,
    readers: BTreeMap<RequestId, Reader>,
    readers_to_send: BTreeSet<RequestId>,
    news: Vec<Topic>,
}

impl Session {
    /// `local` is the node whose agent takes the appends, if any. Whatever goes without progress
    /// for more than `patience` ticks fails.
    pub fn new(map: &ClusterMap, local: Option<NodeId>, patience: u32) -> Self {
        Self {
            view: map.view.number,
            layout: map.layout.clone(),
            through_agent: local.is_some(),
            routes: Routes::new(map, local, patience),
            next_request: RequestId(1),
            calls: Calls::default(),
            writers: FxHashMap::default(),
            writers_to_send: VecDeque::new(),
            readers: BTreeMap::new(),
            readers_to_send: BTreeSet::new(),
            news: Vec::new(),
        }
    }

    fn take_requests(&mut self, count: usize) -> RequestId {
        let first = self.next_request;
        self.next_request = first.plus(count as u64);
        first
    }

    pub fn ask(&mut self, question: Question) -> RequestId {
        let request = self.take_requests(1);
        self.calls.ask(request, question);
        request
    }

    pub fn take_answer(&mut self, request: RequestId) -> Option<Result<Answer, Failure>> {
        self.calls.take(request)
    }

    /// The question is still asked, but its answer is not kept.
    pub fn abandon(&mut self, request: RequestId) {
        self.calls.abandon(request);
    }

    /// Starts to use a writer that the leader has opened.
    pub fn add_writer(&mut self, id: WriterId) {
        self.writers.insert(id, Writer::new(id, self.routes.appends().count()));
        self.routes.want_appends();
    }

    pub fn remove_writer(&mut self, writer: WriterId, outbox: &mut dyn Outbox) {
        self.writers.remove(&writer);
        for agent in self.routes.appends().filter(|_| self.through_agent) {
            outbox.send(agent, self.view, &Release { writer }, &[]);
        }
    }

    #[inline]
    pub fn writer(&mut self, id: WriterId) -> &mut Writer {
        self.writers.get_mut(&id).expect("a writer is used between its adding and its removal")
    }

    /// Queues an entry. Returns `None` while the writer has no room. After an error the entry is
    /// not written.
    #[inline]
    pub fn submit<'a>(
        &mut self,
        id: WriterId,
        drafts: impl ExactSizeIterator<Item = Draft<'a>> + Clone,
        eager: bool,
    ) -> Option<Result<Submitted, Failure>> {
        let writer = self.writer(id);
        let submitted = writer.submit(drafts, eager);
        if !std::mem::replace(&mut writer.listed, true) {
            self.writers_to_send.push_back(id);
        }
        submitted
    }

    pub fn add_reader(&mut self, range: ReadRange) -> (RequestId, Merge) {
        let shards = self.layout.shards.len();
        let id = self.take_requests(shards);
        self.readers.insert(id, Reader::new(id, range, &self.layout));
        self.readers_to_send.insert(id);
        (id, Merge::new(range, shards))
    }

    pub fn remove_reader(&mut self, id: RequestId, outbox: &mut dyn Outbox) {
        self.readers_to_send.remove(&id);
        if let Some(reader) = self.readers.remove(&id) {
            reader.cancel(self.view, &self.routes, outbox);
        }
    }

    /// Feeds a starved merge. Returns `None` if there is nothing for it yet.
    pub fn refill(&mut self, id: RequestId, merge: &mut Merge) -> Option<Result<(), Failure>> {
        let result = self.readers.get_mut(&id)?.refill(merge)?;
        self.readers_to_send.insert(id);
        Some(result)
    }

    #[inline]
    pub fn handle_frame(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        frame.expect_view(self.view)?;
        if let Some(target) = self.routes.append_target(link) {
            return self.handle_writer_frame(target, frame);
        }
        if link == CALLS {
            return self.calls.handle_frame(frame, &mut self.news);
        }
        let request = take(&mut frame.body())?;
        if let Some((&id, reader)) = self.readers.range_mut(..=request).next_back() {
            reader.handle_frame(request, link, frame, &self.routes)?;
            self.readers_to_send.insert(id);
            self.news.push(Topic::Reader(id));
        }
        Ok(())
    }

    #[inline]
    fn handle_writer_frame(&mut self, target: usize, frame: Frame) -> Result<(), Malformed> {
        let id = take(&mut frame.body())?;
        let Some(writer) = self.writers.get_mut(&id) else { return Ok(()) };
        self.news.push(Topic::Writer(id));
        match frame.kind {
            Admitted::KIND => writer.handle_admitted(target, frame.head::<Admitted>()?.through),
            Outcomes::KIND => {
                let (Outcomes { .. }, outcomes) = frame.split()?;
                items(outcomes)?.try_for_each(|outcome| writer.handle_outcome(outcome))
            }
            AppendRefused::KIND => {
                let AppendRefused { attempt, code, .. } = frame.head()?;
                writer.handle_refused(attempt, Refusal::from_code(code));
                Ok(())
            }
            _ => Err(Malformed("a message that answers no append")),
        }
    }

    pub fn handle_up(&mut self, link: LinkId) {
        self.routes.handle_up(link);
    }

    /// The link closed, or could not be dialled.
    pub fn handle_down(&mut self, link: LinkId, cause: Denial) {
        self.routes.handle_down(link, cause);
        if link == CALLS {
            self.calls.handle_down();
        } else if self.routes.append_target(link).is_some() {
            for (&id, writer) in &mut self.writers {
                writer.handle_down();
                if !std::mem::replace(&mut writer.listed, true) {
                    self.writers_to_send.push_back(id);
                }
            }
        } else {
            self.readers.values_mut().for_each(|reader| reader.handle_down(link, &self.routes));
            self.readers_to_send.extend(self.readers.keys());
        }
    }

    pub fn handle_tick(&mut self) {
        self.calls.handle_tick(&self.routes, &mut self.news);
        for (&id, writer) in &mut self.writers {
            if writer.handle_tick(&self.routes) {
                self.news.push(Topic::Writer(id));
            }
        }
        for (&id, reader) in &mut self.readers {
            if reader.handle_tick(&self.routes) {
                self.news.push(Topic::Reader(id));
            }
        }
        self.routes.handle_tick();
    }

    /// Sends all that can be sent now. Writers take turns, a message each.
    #[inline]
    pub fn transmit(&mut self, outbox: &mut dyn Outbox) {
        while let Some(&id) = self.writers_to_send.front() {
            match self.writers.get_mut(&id) {
                Some(writer) if writer.has_unsent() => {
                    let targets = self.routes.appends();
                    if !self.routes.want_appends() || !Fanout::has_room(targets.clone(), outbox) {
                        break;
                    }
                    writer.transmit(self.view, targets, outbox);
                    self.writers_to_send.rotate_left(1);
                }
                done => {
                    done.into_iter().for_each(|writer| writer.listed = false);
                    self.writers_to_send.pop_front();
                }
            }
        }
        self.calls.transmit(self.view, &mut self.routes, outbox);
        if !self.readers_to_send.is_empty() {
            self.readers_to_send.retain(|id| {
                let reader = self.readers.get_mut(id).expect("a removed reader is not listed");
                !reader.transmit(self.view, &mut self.routes, outbox)
            });
        }
    }

    /// Whether `transmit` has left anything behind.
    pub fn has_unsent(&self) -> bool {
        !self.writers_to_send.is_empty()
    }

    /// A link to dial. Its fate comes back through `handle_up` or `handle_down`.
    #[inline]
    pub fn poll_dial(&mut self) -> Option<(LinkId, Endpoint)> {
        self.routes.poll_dial()
    }

    #[inline]
    pub fn poll_news(&mut self) -> Option<Topic> {
        self.news.pop()
    }
}
