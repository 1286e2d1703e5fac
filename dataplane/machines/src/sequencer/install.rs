//! Installing a view: a member pulls the source's ledger, and makes it its own in one write.

use tailrace_ssd::Cut;
use tailrace_wire::control::Task;
use tailrace_wire::message::{Image, Pull};
use tailrace_wire::{
    Boot, Endpoint, Frame, Gap, LinkId, Malformed, Message, NodeId, Outbox, Service, ViewNumber,
};
use tracing::debug;

use super::image::{Receiving, Transfers};
use super::ledger::Ledger;
use super::state::State;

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

pub(super) fn is_transfer(kind: u16) -> bool {
    matches!(kind, Pull::KIND | Image::KIND)
}

pub(super) struct Install {
    view: ViewNumber,
    source: NodeId,
    source_boot: Boot,
    gap: Option<Gap>,
    link: Option<LinkId>,
    stage: Stage,
}

impl Install {
    /// `node` is this sequencer's. If it is the source, there is nothing to pull.
    pub fn new(task: &Task, node: NodeId, state: &mut State) -> Self {
        let &Task::Install { view, source, source_boot, gap, .. } = task;
        assert!(view > state.view, "only a later view is installed");
        debug!(%view, %source, ?gap, "installing a view");
        let stage = Stage::Pulling { asked: false, image: Box::default() };
        let mut install = Self { view, source, source_boot, gap, link: None, stage };
        if source == node {
            install.prepare(state, None);
        }
        install
    }

    pub fn uses(&self, link: LinkId) -> bool {
        self.link == Some(link)
    }

    /// Takes a part of the source's image. Returns whether that is now whole.
    pub fn handle_frame(&mut self, state: &mut State, frame: Frame) -> Result<bool, Malformed> {
        let Stage::Pulling { image, .. } = &mut self.stage else {
            return Err(Malformed("a message behind an image"));
        };
        let Some(ledger) = image.handle_frame(frame)? else { return Ok(false) };
        debug!(view = %self.view, batch = %ledger.head().batch, "pulled the source's ledger");
        self.prepare(state, Some(ledger));
        Ok(true)
    }

    /// Takes the source's ledger, unless that is its own.
    fn prepare(&mut self, state: &mut State, pulled: Option<Ledger>) {
        assert!(matches!(self.stage, Stage::Pulling { .. }), "an install takes one ledger");
        let source = pulled.as_ref().unwrap_or(&state.ledger);
        let after_gap = self.gap.map(|gap| source.after_gap(gap));
        self.stage = Stage::Ready(after_gap.or(pulled).map(Box::new));
        state.journal.settle(1);
    }

    /// The checkpoint at `cut` is about to be made. Its write is what makes an install atomic.
    pub fn take_over(&mut self, state: &mut State, transfers: &mut Transfers, cut: Cut) {
        let Stage::Ready(ledger) = &mut self.stage else { return };
        if !state.journal.is_whole(cut) {
            return;
        }
        state.ledger.leave_view();
        if let Some(ledger) = ledger.take() {
            let (own_batch, batch) = (state.ledger.head().batch, ledger.head().batch);
            let is_ahead = own_batch > batch && self.gap.is_none();
            if is_ahead {
                debug!(name: "InstalledOverLaterBatches", %own_batch, %batch, "installed a state that is behind this sequencer's");
            }
            if ledger.pending().next().is_some() {
                debug!(name: "InstalledPendingEntries", %batch, "installed a state with pending entries");
            }
            state.ledger = *ledger;
            transfers.start_again();
        }
        self.stage = Stage::Syncing;
        state.enter_view(self.view);
    }

    /// Asks the source for its image, once on each link. Returns whether it did.
    pub fn poll(&mut self, outbox: &mut dyn Outbox) -> bool {
        let (Stage::Pulling { asked: asked @ false, .. }, Some(link)) =
            (&mut self.stage, self.link)
        else {
            return false;
        };
        *asked = true;
        outbox.send(link, self.view, &Pull { boot: self.source_boot }, &[]);
        true
    }

    /// Whether the new view is on the disk.
    pub fn is_done(&self, state: &State) -> bool {
        matches!(self.stage, Stage::Syncing) && state.journal.is_settled()
    }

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
