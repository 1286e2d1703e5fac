//! Deletes the streams and cursors that a service no longer needs. The table host beside the leader
//! does this.

use tailrace_client_machines::{Answer, Query};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::{RequestId, StreamId};

use crate::partition::Shared;

#[derive(Default)]
pub(super) struct StreamCollector {
    pub is_due: bool,
    /// A partition that has not heard of its end may make its stream again, so it also looks by itself.
    idle_ticks: u32,
    listing: Option<RequestId>,
}

impl StreamCollector {
    pub fn handle_tick(&mut self, is_on_duty: bool, shared: &mut Shared) {
        self.idle_ticks = self.idle_ticks.saturating_add(1);
        let is_due = self.is_due || self.idle_ticks >= shared.tuning.stream_collector_ticks;
        if is_on_duty && is_due && self.listing.is_none() && !shared.cluster.sections.is_empty() {
            (self.is_due, self.idle_ticks) = (false, 0);
            self.list(StreamId::LOG, shared);
        }
    }

    fn list(&mut self, after: StreamId, shared: &mut Shared) {
        let query = Query::ListStreams { after, through: StreamId::MAX };
        self.listing = Some(shared.log.session.ask(query));
    }

    #[inline]
    pub fn poll(&mut self, shared: &mut Shared) -> bool {
        let session = &mut shared.log.session;
        let Some(answer) = self.listing.and_then(|request| session.take_answer(request)) else {
            return false;
        };
        self.listing = None;
        let Ok(Answer::Streams { version, page, more, .. }) = answer else { return true };
        let has_outlived = |name: &str| shared.services.have_outlived(&shared.cluster, name);
        for listed in &page {
            // Only the cursor that is furthest behind is in anybody's way.
            let amendment = match listed.holder.as_ref().filter(|cursor| has_outlived(cursor)) {
                Some(cursor) => Amendment::DeleteCursor(cursor),
                None if has_outlived(&listed.name) => Amendment::Delete,
                None => continue,
            };
            self.is_due |= amendment != Amendment::Delete;
            let request = session.ask(Query::amend(listed.facts.stream, version, amendment));
            session.abandon(request);
        }
        page.last().filter(|_| more).inspect(|last| self.list(last.facts.stream, shared));
        true
    }
}
