//! Admission: the one round trip of an append. Sequencers exchange nothing here.

use tailrace_ssd::Location;
use tailrace_wire::limits::APPEND_BYTES_MAX;
use tailrace_wire::message::{Admitted, Append, AppendRefused};
use tailrace_wire::probe::{Bug, has_bug};
use tailrace_wire::record::{EntryRange, Records, Ticket};
use tailrace_wire::{
    Ending, EntryNumber, Frame, Handled, Layout, LinkId, Malformed, Monotonic, Now, Outbox,
    Refusal, StreamId, ViewNumber, WriterId,
};
use tracing::trace;

use super::ledger::Ledger;
use super::{Mode, Sequencer, backup};

const HELD_ACKS_MAX: usize = 1 << 20;

pub(super) struct HeldAck {
    location: Location,
    link: LinkId,
    ack: Admitted,
    arrival: Monotonic,
}

impl Ledger {
    /// The part of a range that is not held yet. Entry n is admitted only after entry n − 1.
    #[inline]
    pub(super) fn unheld<'a>(
        &self,
        writer: WriterId,
        first: EntryNumber,
        range: EntryRange<'a>,
    ) -> Result<Option<EntryRange<'a>>, Refusal> {
        let next =
            self.open_writer(writer).ok_or_else(|| self.refusal_for(writer))?.admitted.next();
        if first > next || first == EntryNumber(0) {
            return Err(Refusal::OutOfSequence);
        }
        if range.highest_stream > self.catalog.versions.last_stream {
            return Err(Refusal::NoSuchStream);
        }
        Ok(range.skip(next.since(first)))
    }

    /// Refuses a client's new entries if a stream or a shard that they name is not open to them.
    #[inline]
    fn vet(
        &self,
        writer: WriterId,
        range: EntryRange,
        view: ViewNumber,
        layout: &Layout,
    ) -> Result<(), Refusal> {
        let vet_stream = |stream: StreamId| {
            let owner = self.catalog.get(stream).ok_or(Refusal::NoSuchStream)?.facts.owner;
            let is_free =
                owner == WriterId(0) || owner == writer || self.open_writer(owner).is_none();
            is_free.then_some(()).ok_or(Refusal::StreamOwned)
        };
        if range.lowest_stream == range.highest_stream && !range.has_stubs {
            return vet_stream(range.lowest_stream);
        }
        // A verdict goes by the ticket's view, so a wrong one could make a gap of a no-op.
        let is_valid = |ticket: Ticket| {
            let shard = layout.shards.get(usize::from(ticket.shard.0));
            ticket.view == view && shard.is_some_and(|shard| shard.takes_payloads())
        };
        Records(range.bytes).flatten().try_for_each(|record| {
            match record.ticket().is_none_or(is_valid) {
                true => vet_stream(record.header.stream),
                // An entry is tied to its shard, so it can go elsewhere only as another writer's.
                false => Err(Refusal::WriterClosed),
            }
        })
    }
}

/// The head and the checked entries of an `Append`.
#[inline]
pub(crate) fn parse_append(frame: Frame<'_>) -> Result<(Append, EntryRange<'_>), Malformed> {
    let (head, records) = frame.split()?;
    if records.len() > APPEND_BYTES_MAX {
        return Err(Malformed("an append past the size limit"));
    }
    Ok((head, EntryRange::parse(records)?))
}

impl Sequencer {
    #[inline]
    pub(super) fn handle_append(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let state = &mut self.state;
        // A follower has more room, since it frees later. What it fetches from the leader needs
        // none, so dead writers' leftovers cannot keep it from following.
        let window_bytes = self.setup.tuning.window_bytes;
        let (room_bytes, is_replica_full) = match &self.mode {
            Mode::Leader(leader) => (window_bytes, leader.feed.is_full()),
            _ if self.promised > state.view => return Ok(Handled::Later),
            _ => (window_bytes + window_bytes / 2, false),
        };
        let is_disk_full = is_replica_full || self.lacks_disk_space;
        let Append { writer: id, attempt, first, confirmed } = frame.head()?;
        let known = state.ledger.writers.get(&id);
        if known.is_some_and(|writer| attempt < writer.attempt) {
            return Ok(Handled::Done);
        }
        // Entries that a full follower has since fetched need no room, and are acknowledged.
        let is_full = state.ledger.held_bytes >= room_bytes && !is_disk_full;
        if is_full
            && known.is_some_and(|writer| {
                writer.ending.is_none() && !writer.is_closing && first > writer.admitted
            })
            || self.held_acks.len() >= HELD_ACKS_MAX
        {
            return Ok(Handled::Later);
        }
        let (_, range) = parse_append(frame)?;
        let may_make_room = || {
            let stream = known.and_then(|writer| state.ledger.catalog.get(writer.stream));
            (!self.lacks_disk_space && state.ledger.held_bytes < window_bytes / 8 * 7)
                && stream.is_some_and(|stream| state.services.make_room(&stream.name))
        };
        let unheld = match state.ledger.unheld(id, first, range) {
            _ if frame.is_restricted
                && let Err(refusal) =
                    state.ledger.vet_restricted_append(id, range, &self.cluster) =>
            {
                Err(refusal)
            }
            Ok(_) if known.is_some_and(|writer| writer.is_closing) => Err(Refusal::WriterClosed),
            Ok(Some(_)) if is_disk_full && !may_make_room() => Err(Refusal::DiskFull),
            Ok(Some(range)) if range.has_restored || self.cluster.restoring.is_some() => {
                backup::vet(range, &self.cluster).map(|()| Some(range))
            }
            Ok(Some(range)) => {
                state.ledger.vet(id, range, state.view, &self.cluster.layout).map(|()| Some(range))
            }
            unheld => unheld,
        };
        let unheld = match unheld {
            Ok(Some(_)) if is_full => return Ok(Handled::Later),
            Ok(unheld) => unheld,
            Err(refusal) => {
                outbox.send(
                    link,
                    state.view,
                    &AppendRefused { writer: id, attempt, code: refusal.code() },
                    &[],
                );
                // A follower may hold the entry, and a view change would bring it in.
                if let (Refusal::StreamOwned, Mode::Leader(leader)) = (refusal, &mut self.mode) {
                    leader.order_all(state, now);
                    leader.close(state, id, Ending::Fenced, now);
                }
                return Ok(Handled::Done);
            }
        };
        let arrivals = state.ledger.arrivals.len();
        if let Some(range) = unheld {
            state.admit(id, range);
        }

        if unheld.is_none() {
            trace!(name: "DuplicateAcknowledged", "acknowledged a duplicate");
        }
        // A duplicate waits too: its original may not be durable yet.
        let (ack, location) = (
            Admitted { writer: id, through: first.plus(range.entries - 1) },
            state.ledger.last_location,
        );
        if state.journal.is_durable(location) || has_bug(Bug::AckBeforeSync) {
            outbox.send(link, state.view, &ack, &[]);
            self.acknowledged.push(now.monotonic);
        } else {
            self.held_acks.push_back(HeldAck { location, link, ack, arrival: now.monotonic });
        }

        let writer = state.ledger.writers.get_mut(&id).expect("it is open");
        while writer.outcomes.pop_front_if(|(_, outcome)| outcome.entry <= confirmed).is_some() {}
        writer.route = Some(link);
        let is_new_attempt = std::mem::replace(&mut writer.attempt, attempt) < attempt;
        if let Mode::Leader(leader) = &mut self.mode {
            if is_new_attempt {
                // Outcomes may have been lost with the last attempt's link.
                writer.revealed = confirmed;
                leader.reveal(state.view, id, writer, outbox);
            }
            if let Some(range) = unheld {
                leader.handle_arrivals(state.ledger.arrivals.range(arrivals..), range.eager, now);
            }
        }
        Ok(Handled::Done)
    }

    pub(super) fn release_acks(&mut self, outbox: &mut dyn Outbox) {
        let journal = &self.state.journal;
        while let Some(held) = self.held_acks.pop_front_if(|held| journal.is_durable(held.location))
        {
            outbox.send(held.link, self.state.view, &held.ack, &[]);
            self.acknowledged.push(held.arrival);
        }
    }
}
