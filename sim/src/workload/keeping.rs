//! What an owner of streams does now and then: trim, set retention, move cursors, delete.

use tailrace_client_machines::{Answer, Query};
use tailrace_wire::catalog::{Amendment, Listed, Retention};
use tailrace_wire::{CatalogVersion, Offset, RequestId, StreamId};

use super::Turn;
use crate::time::MS;

/// Only streams whose names start so are ever trimmed. Nothing excuses a loss in the others.
pub(super) const PASSING: &str = "passing-";

/// The others may be given this age, a day, which no run reaches unless a clock is believed.
pub(crate) const LASTING_AGE: u64 = 86_400_000 * MS;

#[derive(Default)]
pub(super) struct Keeping {
    /// With whether it is the listing that comes before each amendment.
    asked: Option<(RequestId, bool)>,
    pub due: u64,
}

impl Keeping {
    pub fn is_idle(&self) -> bool {
        self.asked.is_none()
    }

    pub fn forget(&mut self) {
        self.asked = None;
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        let Some((request, is_listing)) = self.asked else {
            if turn.now >= self.due && !turn.pace.is_ending {
                let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
                self.asked = Some((turn.session.ask(list), true));
            }
            return;
        };
        let Some(answer) = turn.session.take_answer(request) else { return };
        (self.asked, self.due) = (None, turn.after_pause() + turn.random.spread(MS..500 * MS));
        if let (Ok(Answer::Streams { version, mut page, .. }), true) = (answer, is_listing) {
            let mut lasting = page.iter().filter(|stream| !stream.name.starts_with(PASSING));
            if let Some(stream) = lasting.find(|stream| stream.facts.retention.age_ns == 0) {
                let retain = Amendment::Retain(Retention { age_ns: LASTING_AGE, bytes: 0 });
                let query = Query::amend(stream.facts.stream, version, retain);
                return self.asked = Some((turn.session.ask(query), false));
            }
            page.retain(|stream| stream.name.starts_with(PASSING));
            let stream = page.get(turn.random.below(page.len().max(1)));
            self.asked = stream.map(|stream| (amend(turn, stream.facts, version), false));
        }
    }
}

fn amend(
    turn: &mut Turn,
    Listed { stream, first, next, .. }: Listed,
    seen: CatalogVersion,
) -> RequestId {
    let random = &mut *turn.random;
    let back = random.pick(&[0, 1, 5, 40]);
    let offset = Offset(next.0.saturating_sub(back)).max(first);
    let amendment = match random.below(12) {
        0 => Amendment::Delete,
        1 => Amendment::Retain(Retention { age_ns: random.spread(MS..3000 * MS), bytes: 0 }),
        2 => Amendment::Retain(Retention { age_ns: 0, bytes: random.spread(1..20_000) }),
        3 => Amendment::SetCursor("cursor", offset),
        4 | 5 => Amendment::DeleteCursor("cursor"),
        _ => Amendment::Trim(offset),
    };
    let asked = &mut turn.history.trims.entry(stream.0).or_default().asked;
    match amendment {
        Amendment::Delete | Amendment::Retain(_) => *asked = u64::MAX,
        Amendment::Trim(before) => *asked = before.0.max(*asked),
        _ => {}
    }
    turn.session.ask(Query::amend(stream, seen, amendment))
}
