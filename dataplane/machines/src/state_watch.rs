//! The state watch tells clients the cluster's state, and then each new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_wire::control::Directive;
use tailrace_wire::limits::MIB;
use tailrace_wire::message::State;
use tailrace_wire::{
    ClusterState, Frame, Handled, LinkId, Malformed, Now, Outbox, Services, TokenNumber,
};

use crate::{Machine, Peer};

/// A client that lets this much pile up is hung up on. It asks again when it cares.
const BACKLOG_BYTES_MAX: usize = MIB / 4;
const SLICE_LINKS: usize = 256;

#[derive(Default)]
pub(crate) struct StateWatch {
    services: Services,
    state: Option<Arc<ClusterState>>,
    /// The state as it is sent to each token, once any has needed it.
    encoded: BTreeMap<TokenNumber, Vec<u8>>,
    tokens: BTreeMap<LinkId, TokenNumber>,
    told: BTreeSet<LinkId>,
    untold: BTreeSet<LinkId>,
}

impl StateWatch {
    pub fn new(services: Services) -> Self {
        Self { services, ..Self::default() }
    }
}

impl Machine for StateWatch {
    fn handle_token(&mut self, link: LinkId, token: TokenNumber) {
        self.tokens.insert(link, token);
    }

    fn handle_open(&mut self, link: LinkId, _: Peer) {
        self.untold.insert(link);
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.tokens.remove(&link);
        self.told.remove(&link);
        self.untold.remove(&link);
    }

    fn handle_frame(
        &mut self,
        _: LinkId,
        _: Frame,
        _: Now,
        _: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        Err(Malformed("a message to a state watch, which takes none"))
    }

    fn handle_directive(&mut self, directive: &Directive, _: Now, _: &mut dyn Outbox) {
        if let Directive::State(state) = directive {
            (self.state, self.encoded) = (Some(state.clone()), BTreeMap::new());
            self.untold.append(&mut self.told);
        }
    }

    #[inline]
    fn poll(&mut self, _: Now, outbox: &mut dyn Outbox) -> bool {
        let Some(state) = self.state.as_ref().filter(|_| !self.untold.is_empty()) else {
            return false;
        };
        for link in std::iter::from_fn(|| self.untold.pop_first()).take(SLICE_LINKS) {
            if outbox.backlog_bytes(link) > BACKLOG_BYTES_MAX {
                outbox.close(link);
            } else {
                let token = self.tokens.get(&link).copied().unwrap_or(TokenNumber::NONE);
                let encoded = self.encoded.entry(token).or_insert_with(|| match token {
                    TokenNumber::NONE => state.encode(),
                    _ => self.services.show(state, state.numbered_token(token)).encode(),
                });
                outbox.send(link, state.view.number, &State { version: state.version }, encoded);
                self.told.insert(link);
            }
        }
        true
    }
}
