//! The agent does a ring client's fan-out: it copies each append to every sequencer, and answers
//! once all of them have.
//!
//! It keeps no entries. Those stay with the client, which numbers them. When a link to a
//! sequencer breaks, the agent hangs up on its clients, and they send again.

mod relay;

use rustc_hash::FxHashMap;
use tailrace_client_machines::Fanout;
use tailrace_wire::handshake::Endpoint;
use tailrace_wire::limits::WRITERS_MAX;
use tailrace_wire::message::{Admitted, Append, AppendRefused, Outcomes, Release};
use tailrace_wire::{
    Attempt, ClusterMap, Frame, Handled, LinkId, Malformed, Message, Now, Outbox, ViewNumber,
    WriterId, take,
};

pub use self::relay::Relay;
use crate::sequencer::parse_append;
use crate::{Machine, Peer};

struct Route {
    client: LinkId,
    attempt: Attempt,
    fanout: Fanout,
}

pub struct Agent {
    view: ViewNumber,
    sequencers: Vec<Endpoint>,
    /// One for each sequencer, shared by all clients so that their appends leave together.
    links: Vec<Option<LinkId>>,
    routes: FxHashMap<WriterId, Route>,
}

impl Agent {
    pub fn new(map: &ClusterMap) -> Self {
        let sequencers: Vec<_> = map.sequencers().collect();
        let links = vec![None; sequencers.len()];
        Self { view: map.view.number, sequencers, links, routes: FxHashMap::default() }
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
        match self.routes.get(&writer) {
            Some(route) if attempt < route.attempt => return Ok(Handled::Done),
            Some(route) if attempt == route.attempt => {}
            None if self.routes.len() >= 2 * WRITERS_MAX => {
                return Err(Malformed("more writers than the log can have"));
            }
            _ => {
                let fanout = Fanout::new(self.links.len());
                self.routes.insert(writer, Route { client, attempt, fanout });
            }
        }
        links.for_each(|link| outbox.buffer(link).extend_from_slice(frame.bytes()));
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
        let Some(Route { client, fanout, .. }) = self.routes.get_mut(&writer) else {
            return Ok(());
        };
        match frame.kind {
            Admitted::KIND => {
                if let Some(through) =
                    fanout.handle_admitted(sequencer, frame.head::<Admitted>()?.through)
                {
                    outbox.send(*client, self.view, &Admitted { writer, through }, &[]);
                }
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
    fn calls(&self) -> Vec<Endpoint> {
        self.sequencers.clone()
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        if let Some(index) = self.sequencers.iter().position(|&each| peer == Peer::Called(each)) {
            self.links[index] = Some(link);
        }
    }

    fn handle_close(&mut self, link: LinkId, outbox: &mut dyn Outbox) {
        match self.links.iter_mut().find(|each| **each == Some(link)) {
            Some(sequencer) => {
                *sequencer = None;
                self.routes.drain().for_each(|(_, route)| outbox.close(route.client));
            }
            None => self.routes.retain(|_, route| route.client != link),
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
        frame.expect_view(self.view)?;
        match (self.links.iter().position(|&each| each == Some(link)), frame.kind) {
            (Some(sequencer), _) => self.handle_answer(sequencer, frame, outbox)?,
            (None, Append::KIND) => return self.handle_append(link, frame, outbox),
            (None, Release::KIND) => {
                let Release { writer } = frame.head()?;
                if self.routes.get(&writer).is_some_and(|route| route.client == link) {
                    self.routes.remove(&writer);
                }
            }
            (None, _) => return Err(Malformed("a message that an agent does not take")),
        }
        Ok(Handled::Done)
    }
}
