//! The agent does a ring client's fan-out: it copies each append to every sequencer, and answers
//! once all of them have.
//!
//! It keeps no entries. Those stay with the client, which numbers them. When a link to a
//! sequencer breaks, or the view changes, the agent hangs up on its clients, and they send again.

mod relay;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tailrace_client_machines::Fanout;
use tailrace_wire::control::Directive;
use tailrace_wire::limits::WRITERS_MAX;
use tailrace_wire::message::{
    Admitted, Append, AppendRefused, EagerAppend, Outcome, Outcomes, Placed, Release,
};
use tailrace_wire::{
    Attempt, Endpoint, Frame, Handled, LinkId, Malformed, Message, Now, OpenFrame, Outbox,
    TokenNumber, ViewNumber, WriterId, items, take,
};
use zerocopy::IntoBytes;

pub use self::relay::Relay;
use crate::sequencer::parse_append;
use crate::{Machine, Peer};

struct Route {
    client: LinkId,
    attempt: Attempt,
    fanout: Fanout,
    /// Only the sequencers can tell whether such a client may use the writer, so it displaces no
    /// other.
    is_restricted: bool,
    token: TokenNumber,
}

#[derive(Default)]
pub(crate) struct Agent {
    view: ViewNumber,
    sequencers: Vec<Endpoint>,
    /// One for each sequencer, shared by all clients so that their appends leave together.
    links: Vec<Option<LinkId>>,
    clients: BTreeSet<LinkId>,
    routes: FxHashMap<WriterId, Route>,
    /// Whether it has ever had a client. Any other agent spares a new view its handshakes.
    is_in_use: bool,
    has_news: bool,
}

impl Agent {
    fn hang_up(&mut self, outbox: &mut dyn Outbox) {
        self.routes.drain().for_each(|(_, route)| outbox.close(route.client));
    }

    /// Lets the leader know that this link no longer speaks for the writer.
    fn release(&self, writer: WriterId, outbox: &mut dyn Outbox) {
        if let Some(&Some(leader)) = self.links.first() {
            outbox.send(leader, self.view, &Release { writer }, &[]);
        }
    }

    #[inline]
    fn handle_append(
        &mut self,
        client: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let links = self.links.iter().flatten().copied();
        if self.links.contains(&None) || !Fanout::has_room(links.clone(), outbox) {
            return Ok(Handled::Later);
        }
        // Checked here, or one client's garbage would make a sequencer hang up on all of them.
        let (Append { writer, attempt, .. }, _) = parse_append(frame)?;
        let (is_restricted, token) = (frame.is_restricted, frame.token);
        let route = self.routes.get(&writer);
        // One of the two is about to be refused by the sequencers, or has been all along.
        if route.is_some_and(|route| token != TokenNumber::NONE && token != route.token) {
            return Ok(Handled::Later);
        }
        match route.filter(|route| route.token == token && (is_restricted || !route.is_restricted))
        {
            Some(route) if is_restricted && !route.is_restricted => {
                return Err(Malformed("an append for another client's writer"));
            }
            Some(route) if attempt < route.attempt => return Ok(Handled::Done),
            Some(route) if attempt == route.attempt => {}
            None if self.routes.len() >= 2 * WRITERS_MAX => {
                return Err(Malformed("more writers than the log can have"));
            }
            _ => {
                let fanout = Fanout::new(self.links.len());
                self.routes.insert(writer, Route { client, attempt, fanout, is_restricted, token });
            }
        }
        links.for_each(|link| outbox.pass_on(link, frame));
        Ok(Handled::Done)
    }

    #[inline]
    fn handle_answer(
        &mut self,
        sequencer: usize,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let writer = take(&mut frame.body())?;
        let Some(Route { client, fanout, token, .. }) = self.routes.get_mut(&writer) else {
            return Ok(());
        };
        match frame.kind {
            // The writer is not that token's.
            AppendRefused::KIND if frame.token != TokenNumber::NONE => {
                if frame.token == *token {
                    outbox.buffer(*client).extend_from_slice(frame.bytes());
                    self.routes.remove(&writer);
                }
            }
            Admitted::KIND => {
                if let Some(through) =
                    fanout.handle_admitted(sequencer, frame.head::<Admitted>()?.through)
                {
                    outbox.send(*client, self.view, &Admitted { writer, through }, &[]);
                }
            }
            Placed::KIND => {
                let (placed, outcomes) = frame.split()?;
                let (outcomes, buffer) = (items::<Outcome>(outcomes)?, outbox.buffer(*client));
                let answer = OpenFrame::begin(buffer, self.view, &Outcomes { writer });
                for outcome in outcomes {
                    if fanout.handle_placed(sequencer, placed, outcome.entry) {
                        buffer.extend_from_slice(outcome.as_bytes());
                    }
                }
                answer.finish_unless_empty(buffer);
            }
            Outcomes::KIND | AppendRefused::KIND => {
                outbox.buffer(*client).extend_from_slice(frame.bytes())
            }
            _ => return Err(Malformed("a message that answers no append")),
        }
        Ok(())
    }
}

impl Machine for Agent {
    fn calls(&self, wanted: &mut Vec<Endpoint>) {
        wanted.extend(self.sequencers.iter().filter(|_| self.is_in_use));
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match self.sequencers.iter().position(|&each| peer == Peer::Called(each)) {
            Some(index) => self.links[index] = Some(link),
            None => {
                self.clients.insert(link);
                self.has_news |= !std::mem::replace(&mut self.is_in_use, true);
            }
        }
    }

    fn handle_close(&mut self, link: LinkId, outbox: &mut dyn Outbox) {
        if self.clients.remove(&link) {
            let gone: Vec<_> = self.routes.extract_if(|_, route| route.client == link).collect();
            gone.into_iter().for_each(|(writer, _)| self.release(writer, outbox));
        } else if let Some(index) = self.links.iter().position(|&each| each == Some(link)) {
            self.links[index] = None;
            self.routes.keys().for_each(|&writer| self.release(writer, outbox));
            self.hang_up(outbox);
        }
    }

    #[inline]
    fn poll(&mut self, _: Now, _: &mut dyn Outbox) -> bool {
        self.has_news
    }

    fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn handle_directive(&mut self, directive: &Directive, _: Now, outbox: &mut dyn Outbox) {
        let Directive::State(state) = directive else { return };
        let sequencers: Vec<_> = state.sequencers().filter(|_| state.has_view()).collect();
        if (state.view.number, &sequencers) != (self.view, &self.sequencers) {
            self.hang_up(outbox);
            self.links.drain(..).flatten().for_each(|link| outbox.close(link));
            self.links.resize(sequencers.len(), None);
            (self.view, self.sequencers) = (state.view.number, sequencers);
        }
    }

    #[inline]
    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        _: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        if frame.view > self.view {
            return Ok(Handled::Later);
        }
        if frame.view < self.view || self.links.is_empty() {
            outbox.close(link);
            return Ok(Handled::Done);
        }
        match (self.links.iter().position(|&each| each == Some(link)), frame.kind) {
            (Some(sequencer), _) => self.handle_answer(sequencer, frame, outbox)?,
            (None, Append::KIND | EagerAppend::KIND) => {
                return self.handle_append(link, frame, outbox);
            }
            (None, Release::KIND) => {
                let Release { writer } = frame.head()?;
                if self.routes.get(&writer).is_some_and(|route| route.client == link) {
                    self.routes.remove(&writer);
                    self.release(writer, outbox);
                }
            }
            (None, _) => return Err(Malformed("a message that an agent does not take")),
        }
        Ok(Handled::Done)
    }
}
