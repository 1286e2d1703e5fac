//! What a service on the log adds to a session.

use tailrace_wire::{ClusterState, Frame, LinkId, Malformed, Outbox, RequestId};

use crate::{Routes, Topic};

/// A service's own requests, which go to [cores](Routes::core) and share the session's links and time.
pub trait Extension {
    /// Checks the service's section of a state from a peer.
    fn check(_state: &ClusterState) -> Result<(), Malformed> {
        Ok(())
    }

    fn handle_frame(
        &mut self,
        _link: LinkId,
        _frame: Frame,
        _routes: &mut Routes,
        _news: &mut Vec<Topic>,
    ) -> Result<(), Malformed> {
        Ok(())
    }

    /// Some link has come up.
    fn handle_up(&mut self) {}

    /// Any link may have been given up, and the state may have changed.
    fn handle_rerouted(&mut self, _routes: &Routes) {}

    /// Returns the longest that any request has waited, in ticks.
    fn handle_tick(&mut self, _routes: &Routes, _news: &mut Vec<Topic>) -> u32 {
        0
    }

    fn transmit(&mut self, _routes: &mut Routes, _outbox: &mut dyn Outbox, _news: &mut Vec<Topic>) {
    }

    /// Nobody waits any more for the requests of this topic, whose ids go up to `last`.
    fn abandon(&mut self, _topic: RequestId, _last: RequestId) {}
}

/// A session of the log alone.
impl Extension for () {}
