//! A sequencer's side of a view change.
//!
//! | It learns                     | And so                                                      |
//! |-------------------------------|-------------------------------------------------------------|
//! | a later attempt has begun     | It seals: it drops every link, and its state stays as it is |
//! | a member pulls its state      | It sends an image of it, for the promised view only         |
//! | it is to install a view       | It pulls the source's image, which replaces all its own     |
//! | that view has been committed  | It starts, as the leader or a follower                      |

use std::sync::Arc;

use tailrace_ssd::Cut;
use tailrace_wire::control::{Holding, Task};
use tailrace_wire::message::{Image, Pull};
use tailrace_wire::probe::{Bug, has_bug};
use tailrace_wire::{
    Boot, ClusterState, Endpoint, Frame, Gap, Handled, LinkId, Malformed, Message, NodeId, Now,
    Outbox, Service, ViewNumber,
};
use tracing::debug;

use super::follow::Follower;
use super::image::{Receiving, Sending};
use super::ledger::Ledger;
use super::order::Leader;
use super::{Mode, Sequencer};
use crate::Peer;

enum Stage {
    Pulling {
        asked: bool,
        image: Box<Receiving>,
    },
    /// It takes over with the next checkpoint that covers the whole journal. The source has `None`,
    /// since its own ledger is the one.
    Ready(Option<Box<Ledger>>),
    Syncing,
}

pub(super) struct Install {
    view: ViewNumber,
    source: NodeId,
    source_boot: Boot,
    gap: Option<Gap>,
    pub link: Option<LinkId>,
    stage: Stage,
}

pub(super) fn is_transfer(kind: u16) -> bool {
    matches!(kind, Pull::KIND | Image::KIND)
}

impl Install {
    pub fn call(&self) -> Option<Endpoint> {
        let source = Endpoint { node: self.source, service: Service::Sequencer };
        matches!(self.stage, Stage::Pulling { .. }).then_some(source)
    }

    pub fn use_link(&mut self, link: Option<LinkId>) {
        self.link = link;
        if let Stage::Pulling { asked, image } = &mut self.stage {
            (*asked, *image) = (false, Box::default());
        }
    }
}

impl Sequencer {
    pub(super) fn handle_state(
        &mut self,
        cluster: &Arc<ClusterState>,
        now: Now,
        outbox: &mut dyn Outbox,
    ) {
        self.cluster = cluster.clone();
        if cluster.attempt > self.promised {
            self.promised = cluster.attempt;
            if !(has_bug(Bug::OrderWhileSealed) && matches!(self.mode, Mode::Follower(_))) {
                self.seal(outbox);
            }
        }
        let (node, view, ledger) = (self.setup.node, &cluster.view, &mut self.state.ledger);
        match &mut self.mode {
            Mode::Leader(leader) => leader.handle_state(cluster),
            Mode::Installed if view.number == self.state.view && view.leader() == node => {
                let mut leader = Leader::new(cluster, ledger, self.setup.tuning, now);
                leader.reset_time(&mut self.state, now);
                self.mode = Mode::Leader(Box::new(leader));
            }
            Mode::Installed if view.number == self.state.view => {
                let mut follower = Follower::new(view.leader(), ledger);
                for (&link, _) in
                    self.links.iter().filter(|(_, peer)| **peer == Peer::Node(view.leader()))
                {
                    follower.handle_open(link, view.leader());
                }
                self.mode = Mode::Follower(follower);
            }
            // The others hold all that this one did.
            Mode::Sealed
                if view.number > self.state.view && self.state.holding > Holding::Names =>
            {
                (*ledger, self.state.holding) = (ledger.names_only(), Holding::Names);
                self.sending.clear();
            }
            _ => {}
        }
    }

    /// Closing the links is what sends clients to look for the next view.
    fn seal(&mut self, outbox: &mut dyn Outbox) {
        self.links.keys().for_each(|&link| outbox.close(link));
        self.held_acks.clear();
        self.sending.clear();
        self.mode = Mode::Sealed;
    }

    pub(super) fn handle_task(&mut self, task: &Task) {
        let &Task::Install { view, boot, source, source_boot, gap } = task;
        let is_idle = match self.mode {
            Mode::Follower(_) => has_bug(Bug::OrderWhileSealed),
            ref part => matches!(part, Mode::Sealed),
        };
        if boot != self.setup.boot || view != self.promised || view <= self.state.view || !is_idle {
            return;
        }
        let stage = Stage::Pulling { asked: false, image: Box::default() };
        let install = Box::new(Install { view, source, source_boot, gap, link: None, stage });
        (self.mode, self.has_news) = (Mode::Installing(install), true);
        if source == self.setup.node {
            self.prepare(None);
        }
    }

    /// Takes the source's ledger, unless that is its own.
    fn prepare(&mut self, pulled: Option<Ledger>) {
        let Mode::Installing(install) = &mut self.mode else {
            unreachable!("only an install prepares")
        };
        let source = pulled.as_ref().unwrap_or(&self.state.ledger);
        let after_gap = install.gap.map(|gap| source.after_gap(gap));
        install.stage = Stage::Ready(after_gap.or(pulled).map(Box::new));
        self.state.journal.settle(1);
        self.has_news = true;
    }

    /// The checkpoint at `cut` is about to be made. Its write is what makes an install atomic.
    pub(super) fn take_over(&mut self, cut: Cut) {
        let Mode::Installing(install) = &mut self.mode else { return };
        if !matches!(install.stage, Stage::Ready(_)) || !self.state.journal.is_whole(cut) {
            return;
        }
        let Stage::Ready(ledger) = std::mem::replace(&mut install.stage, Stage::Syncing) else {
            return;
        };
        self.state.ledger.leave_view();
        if let Some(ledger) = ledger {
            let is_ahead =
                self.state.ledger.head.batch > ledger.head.batch && install.gap.is_none();
            if is_ahead {
                debug!(name: "InstalledOverLaterBatches", "installed a state that is behind this sequencer's");
            }
            if ledger.pending().next().is_some() {
                debug!(name: "InstalledPendingEntries", "installed a state with pending entries");
            }
            if !(is_ahead && has_bug(Bug::MergeAtInstall)) {
                self.state.ledger = *ledger;
                self.sending.iter_mut().for_each(Sending::start_again);
            }
        }
        (self.state.view, self.state.holding) = (install.view, Holding::Whole);
        (self.state.recorded_free, self.has_restarted) = (self.state.ledger.freed.batch, false);
        self.state.journal.settle(1);
    }

    /// Takes a frame that is not for the running view.
    #[cold]
    pub(super) fn handle_outside_view(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let is_promised = frame.view == self.promised;
        let is_node = matches!(self.links.get(&link), Some(Peer::Node(_)));
        match &mut self.mode {
            _ if frame.view > self.promised => return Ok(Handled::Later),
            _ if is_promised && frame.kind == Pull::KIND && is_node => {
                let started = self.is_running() && self.state.view == self.promised;
                if !started && frame.head::<Pull>()?.boot == self.setup.boot {
                    self.sending.retain(|sending| sending.link != link);
                    self.sending.push(Sending::new(link, self.promised));
                    if self.is_running() {
                        while self.send_images(outbox) {}
                    }
                    return Ok(Handled::Done);
                }
            }
            Mode::Installing(install) if is_promised && install.link == Some(link) => {
                let Stage::Pulling { image, .. } = &mut install.stage else {
                    return Err(Malformed("a message behind an image"));
                };
                if let Some(ledger) = image.handle_frame(frame)? {
                    self.prepare(Some(ledger));
                }
                return Ok(Handled::Done);
            }
            // Its sender has heard of the commit first.
            Mode::Installed if is_promised && !is_transfer(frame.kind) => {
                return Ok(Handled::Later);
            }
            _ => {}
        }
        outbox.close(link);
        Ok(Handled::Done)
    }

    fn send_images(&mut self, outbox: &mut dyn Outbox) -> bool {
        let mut any = false;
        self.sending.retain_mut(|sending| {
            any |= sending.poll(&self.state.ledger, self.setup.tuning.image_part_bytes, outbox);
            !sending.is_done()
        });
        any
    }

    /// The background work of a sequencer that is not running.
    pub(super) fn poll_change(&mut self, outbox: &mut dyn Outbox) -> bool {
        let sent = self.send_images(outbox);
        let Mode::Installing(install) = &mut self.mode else { return sent };
        match (&mut install.stage, install.link) {
            (Stage::Pulling { asked: asked @ false, .. }, Some(link)) => {
                *asked = true;
                outbox.send(link, install.view, &Pull { boot: install.source_boot }, &[]);
            }
            (Stage::Syncing, _) if self.state.journal.is_settled() => {
                (self.mode, self.has_news) = (Mode::Installed, true);
            }
            _ => return sent,
        }
        true
    }
}
