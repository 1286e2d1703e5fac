//! One client's calls, writers and readers, over shared links.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tailrace_wire::handshake::Denial;
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::message::{
    Admitted, AppendRefused, Kept, Outcomes, Placed, Release, Slowed, State,
};
use tailrace_wire::record::Draft;
use tailrace_wire::{
    ClusterState, Frame, LinkId, Malformed, Message, NodeId, Outbox, Refusal, RequestId, Share,
    WriterId, items, take,
};
use tracing::{debug, trace};

use crate::calls::Calls;
use crate::readers::Readers;
use crate::routes::Purpose;
use crate::{
    Answer, Dial, Extension, Failure, Fanout, Merge, Paths, Query, ReadRange, Routes, Step,
    Submitted, Terms, Topic, Writer,
};

/// Time passes only in ticks, which come only while someone waits. So a program that is paused,
/// or busy with other things, does not see a timeout for it.
pub struct Session<X = ()> {
    routes: Routes,
    next_request: RequestId,
    calls: Calls,
    /// By the id that each was opened with.
    writers: FxHashMap<WriterId, Writer>,
    /// That id, of those that now have another, and of those that have asked for one.
    first_ids: FxHashMap<WriterId, WriterId>,
    reopening: BTreeMap<RequestId, WriterId>,
    writers_to_send: VecDeque<WriterId>,
    writers_to_remove: Vec<WriterId>,
    readers: Readers,
    pub extension: X,
    news: Vec<Topic>,
}

impl<X: Extension> Session<X> {
    /// Whatever goes without progress for more than `patience` ticks fails.
    pub fn new(cluster: Arc<ClusterState>, paths: Paths, patience: u32, extension: X) -> Self {
        Self {
            routes: Routes::new(cluster, paths, patience),
            next_request: RequestId(1),
            calls: Calls::default(),
            writers: FxHashMap::default(),
            first_ids: FxHashMap::default(),
            reopening: BTreeMap::new(),
            writers_to_send: VecDeque::new(),
            writers_to_remove: Vec::new(),
            readers: Readers::default(),
            extension,
            news: Vec::new(),
        }
    }

    /// From now on nothing fails for taking long.
    pub fn be_patient(&mut self) {
        self.routes.patience = u32::MAX - 1;
        self.routes.writes = true;
    }

    /// The node that the client has its rings to, if any.
    pub fn local(&self) -> Option<NodeId> {
        self.routes.local
    }

    fn take_requests(&mut self, count: usize) -> RequestId {
        let first = self.next_request;
        self.next_request = first.plus(count as u64);
        first
    }

    pub fn has_appends_in_flight(&self) -> bool {
        self.writers.values().any(Writer::is_waiting)
    }

    pub fn ask(&mut self, query: Query) -> RequestId {
        self.ask_for(self.next_request, query)
    }

    #[inline]
    pub fn cluster(&self) -> &Arc<ClusterState> {
        &self.routes.cluster
    }

    /// A fresh id, for a job's topic or an extension's request.
    #[inline]
    pub fn new_request(&mut self) -> RequestId {
        self.take_requests(1)
    }

    /// Like [`ask`](Self::ask), for a job.
    pub fn ask_for(&mut self, topic: RequestId, query: Query) -> RequestId {
        self.routes.writes |= query.is_for_writing();
        let request = self.take_requests(1);
        trace!(%request, "asking the leader");
        self.calls.ask(topic, request, query, &mut self.routes, &mut self.news);
        request
    }

    /// Drops what a job has left behind. A write goes on without it.
    pub fn end_job(&mut self, topic: RequestId) {
        self.calls.abandon(topic, self.next_request);
        self.extension.abandon(topic, self.next_request);
    }

    pub fn take_answer(&mut self, request: RequestId) -> Option<Result<Answer, Failure>> {
        self.calls.take(request)
    }

    /// The query is still asked, but its answer is not kept.
    pub fn abandon(&mut self, request: RequestId) {
        self.calls.abandon(request, request);
    }

    /// Starts to use a writer that the leader has opened.
    pub fn add_writer(&mut self, id: WriterId) {
        self.writers.insert(id, Writer::new(id, self.routes.appends().count()));
        self.routes.writes = true;
        self.routes.want_appends();
    }

    /// Returns the id to close it by.
    pub fn remove_writer(&mut self, id: WriterId, outbox: &mut dyn Outbox) -> WriterId {
        let writer = self.writers.remove(&id).map_or(id, |writer| writer.id());
        self.first_ids.remove(&writer);
        for agent in self.routes.appends().filter(|_| self.routes.local.is_some()) {
            outbox.send(agent, self.routes.cluster.view.number, &Release { writer }, &[]);
        }
        writer
    }

    /// The same, for a job, which has no outbox. It takes effect before anything more is sent.
    pub fn remove_writer_soon(&mut self, id: WriterId) {
        self.writers_to_remove.push(id);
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
        terms: Terms,
    ) -> Option<Result<Submitted, Failure>> {
        let writer = self.writers.get_mut(&id).expect("the writer has been added");
        list(id, writer, &mut self.writers_to_send);
        trace!(writer = %id, records = drafts.len(), terms.eager, terms.split, "submitting an entry");
        writer.submit(drafts, terms)
    }

    pub fn add_reader(&mut self, range: ReadRange) -> (RequestId, Merge) {
        self.add_reader_of(range, Share::default())
    }

    /// Records outside the share may come without key and value.
    pub fn add_reader_of(&mut self, range: ReadRange, share: Share) -> (RequestId, Merge) {
        let (id, spare) = (self.take_requests(SHARDS_MAX), self.take_requests(SHARDS_MAX));
        self.readers.add(id, spare, range, share, &self.routes.cluster.layout);
        (id, Merge::new(range))
    }

    pub fn remove_reader(&mut self, id: RequestId, outbox: &mut dyn Outbox) {
        self.readers.remove(id, outbox);
    }

    /// Feeds a starved merge. Returns `None` if there is nothing for it yet.
    pub fn refill(&mut self, id: RequestId, merge: &mut Merge) -> Option<Result<(), Failure>> {
        self.readers.refill(id, merge)
    }

    /// The merge's next step, which is never [`Step::Starved`]. Returns `None` if that has yet to come.
    #[inline]
    pub fn read(&mut self, id: RequestId, merge: &mut Merge) -> Option<Result<Step, Failure>> {
        loop {
            match merge.step() {
                Step::Starved => {
                    if let Err(failure) = self.refill(id, merge)? {
                        return Some(Err(failure));
                    }
                }
                step => return Some(Ok(step)),
            }
        }
    }

    #[inline]
    pub fn handle_frame(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        match self.routes.purpose(link) {
            None => Ok(()),
            _ if frame.kind == Slowed::KIND => {
                self.routes.ticks_since_slowed = 0;
                Ok(())
            }
            Some(purpose @ (Purpose::Appends(_) | Purpose::Payloads(..))) => {
                self.handle_writer_frame(purpose, frame)
            }
            Some(Purpose::Calls) => {
                frame.expect_view(self.routes.cluster.view.number)?;
                self.calls.handle_frame(frame, &mut self.news)?;
                self.take_reopenings();
                Ok(())
            }
            Some(Purpose::Core) => {
                self.extension.handle_frame(link, frame, &mut self.routes, &mut self.news)
            }
            Some(Purpose::StateWatch) => self.handle_state(frame),
            Some(Purpose::Reads) => {
                self.readers.handle_frame(link, frame, &mut self.routes, &mut self.news)
            }
        }
    }

    #[inline]
    fn handle_writer_frame(&mut self, purpose: Purpose, frame: Frame) -> Result<(), Malformed> {
        // A link to a payload buffer outlasts a view. The attempt tells which of its answers count.
        if matches!(purpose, Purpose::Appends(_)) {
            frame.expect_view(self.routes.cluster.view.number)?;
        }
        let named = take(&mut frame.body())?;
        let id = self.first_ids.get(&named).copied().unwrap_or(named);
        let Some(writer) = self.writers.get_mut(&id).filter(|writer| writer.id() == named) else {
            return Ok(());
        };
        self.news.push(writer.topic);
        match (frame.kind, purpose) {
            (Admitted::KIND, Purpose::Appends(target)) => {
                let Admitted { through, .. } = frame.head()?;
                trace!(writer = %named, target, %through, "a sequencer or an agent has acknowledged");
                writer.handle_admitted(target, through)
            }
            (Kept::KIND, Purpose::Payloads(shard, replica)) => {
                writer.handle_kept(shard, replica, frame.head()?)
            }
            (Outcomes::KIND, Purpose::Appends(_)) => {
                let (Outcomes { .. }, outcomes) = frame.split()?;
                items(outcomes)?.try_for_each(|outcome| writer.handle_outcome(outcome))
            }
            (Placed::KIND, Purpose::Appends(target)) => {
                let (placed, outcomes) = frame.split()?;
                items(outcomes)?
                    .try_for_each(|outcome| writer.handle_placed(target, placed, outcome))
            }
            (AppendRefused::KIND, _) => {
                let AppendRefused { attempt, code, .. } = frame.head()?;
                debug!(writer = %named, %attempt, refusal = %Refusal::from_code(code), "an append was refused");
                if let Some(query) = writer.handle_refused(attempt, Refusal::from_code(code)) {
                    let request = self.ask(query);
                    self.reopening.insert(request, id);
                    // The cause may be a shard that is retiring.
                    self.routes.watch();
                }
                Ok(())
            }
            _ => Err(Malformed("a message that answers no append")),
        }
    }

    fn take_reopenings(&mut self) {
        self.reopening.retain(|&request, &mut id| {
            let Some(answer) = self.calls.take(request) else { return true };
            let Some(writer) = self.writers.get_mut(&id) else { return false };
            self.first_ids.remove(&writer.id());
            match answer {
                Ok(Answer::WriterOpened(new, last, outcomes)) => {
                    writer.handle_reopened(new, last, &outcomes, self.routes.appends().len())
                }
                Ok(Answer::WriterClosed(last)) => writer.handle_closed(last),
                Ok(_) => writer.fail(Failure::Refused(Refusal::WriterClosed)),
                Err(failure) => writer.fail(failure),
            }
            self.first_ids.insert(writer.id(), id);
            list(id, writer, &mut self.writers_to_send);
            self.news.push(writer.topic);
            false
        });
    }

    fn handle_state(&mut self, frame: Frame) -> Result<(), Malformed> {
        if frame.kind != State::KIND {
            return Err(Malformed("a message that a state watch does not send"));
        }
        let (State { version }, bytes) = frame.split()?;
        if version > self.routes.cluster.version {
            let state = ClusterState::decode(bytes, &self.routes.cluster)?;
            X::check(&state)?;
            self.adopt_state(Arc::new(state));
        }
        Ok(())
    }

    /// Takes a newer state, which has been checked.
    pub fn adopt_state(&mut self, state: Arc<ClusterState>) {
        debug!(version = %state.version, view = %state.view.number, "the session takes a new state");
        let afresh = self.routes.handle_state(state);
        self.calls.handle_state(self.routes.cluster.version, &mut self.news);
        self.resend(Writer::is_splitting);
        self.handle_rerouted(afresh);
    }

    /// Has a writer that has met a full disk try again.
    pub fn resume(&mut self, id: WriterId) {
        let writer = self.writers.get_mut(&id).expect("the writer has been added");
        if writer.resume() {
            list(id, writer, &mut self.writers_to_send);
        }
    }

    /// Any link may have been given up, and with `afresh` those to the sequencers have.
    fn handle_rerouted(&mut self, afresh: bool) {
        if afresh {
            self.calls.handle_down();
            for (&id, writer) in &mut self.writers {
                writer.start_afresh(self.routes.appends().len());
                list(id, writer, &mut self.writers_to_send);
            }
        }
        self.readers.handle_rerouted(&self.routes);
        self.extension.handle_rerouted(&self.routes);
    }

    /// Returns whether the link is still wanted.
    pub fn handle_up(&mut self, link: LinkId) -> bool {
        self.extension.handle_up();
        self.routes.purpose(link).inspect(|_| self.routes.handle_up(link)).is_some()
    }

    /// The link closed, or could not be dialled.
    pub fn handle_down(&mut self, link: LinkId, cause: Denial) {
        let Some(purpose) = self.routes.purpose(link) else { return };
        let afresh = self.routes.handle_down(link, cause);
        match purpose {
            Purpose::Calls => self.calls.handle_down(),
            Purpose::Appends(_) => self.resend(|_| true),
            Purpose::Payloads(..) => self.resend(Writer::is_splitting),
            Purpose::StateWatch | Purpose::Reads | Purpose::Core => {}
        }
        self.handle_rerouted(afresh);
    }

    fn resend(&mut self, is_concerned: impl Fn(&Writer) -> bool) {
        for (&id, writer) in self.writers.iter_mut().filter(|(_, writer)| is_concerned(writer)) {
            writer.handle_down();
            list(id, writer, &mut self.writers_to_send);
        }
    }

    pub fn handle_tick(&mut self) {
        self.calls.handle_tick(&self.routes, &mut self.news);
        self.take_reopenings();
        let mut waited_ticks = self.calls.waited_ticks();
        for writer in self.writers.values_mut() {
            if writer.handle_tick(&self.routes) {
                self.news.push(writer.topic);
            }
            waited_ticks = waited_ticks.max(writer.waited_ticks());
        }
        // A client that keeps appending is to hear of a new view without a handshake first.
        if self.has_appends_in_flight() && !self.routes.has_rings() {
            self.routes.watch();
        }
        waited_ticks = waited_ticks.max(self.readers.handle_tick(&self.routes, &mut self.news));
        waited_ticks = waited_ticks.max(self.extension.handle_tick(&self.routes, &mut self.news));
        self.routes.ticks_since_slowed = self.routes.ticks_since_slowed.saturating_add(1);
        if self.routes.handle_tick(waited_ticks.min(self.routes.ticks_since_slowed)) {
            self.handle_rerouted(true);
        }
    }

    /// Sends all that can be sent now. Writers take turns, a message each.
    #[inline]
    pub fn transmit(&mut self, outbox: &mut dyn Outbox) {
        self.routes.close_old(outbox);
        while let Some(id) = self.writers_to_remove.pop() {
            self.remove_writer(id, outbox);
        }
        let view = self.routes.cluster.view.number;
        while let Some(&id) = self.writers_to_send.front() {
            match self.writers.get_mut(&id) {
                Some(writer) if writer.has_unsent() => {
                    if !self.routes.want_appends()
                        || !Fanout::has_room(self.routes.appends(), outbox)
                        || !writer.transmit(&mut self.routes, outbox)
                    {
                        break;
                    }
                    self.writers_to_send.rotate_left(1);
                }
                done => {
                    done.into_iter().for_each(|writer| writer.listed = false);
                    self.writers_to_send.pop_front();
                }
            }
        }
        self.calls.transmit(view, &mut self.routes, outbox);
        self.readers.transmit(&mut self.routes, outbox);
        self.extension.transmit(&mut self.routes, outbox, &mut self.news);
    }

    /// Whether `transmit` has left anything behind.
    pub fn has_unsent(&self) -> bool {
        !self.writers_to_send.is_empty()
    }

    /// A link to dial. Its fate comes back through `handle_up` or `handle_down`.
    #[inline]
    pub fn poll_dial(&mut self) -> Option<Dial> {
        self.routes.poll_dial()
    }

    /// Sending alone may have ended an extension's request.
    #[inline]
    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    #[inline]
    pub fn poll_news(&mut self) -> Option<Topic> {
        self.news.pop()
    }
}

#[inline]
fn list(id: WriterId, writer: &mut Writer, to_send: &mut VecDeque<WriterId>) {
    if !std::mem::replace(&mut writer.listed, true) {
        to_send.push_back(id);
    }
}
