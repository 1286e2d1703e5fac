//! Admission: the one round trip of an append. Sequencers exchange nothing here.

use std::collections::VecDeque;

use tailrace_ssd::Location;
use tailrace_wire::limits::APPEND_BYTES_MAX;
use tailrace_wire::message::{Admitted, Append, AppendRefused, EagerAppend, Outcomes, Placed};
use tailrace_wire::record::{EntryRange, Records, Ticket};
use tailrace_wire::{
    ClusterState, Frame, Handled, Layout, Level, LinkId, Malformed, Message, Monotonic, Now,
    Outbox, Refusal, StreamId, ViewNumber, WriterId, take,
};
use tracing::{debug, trace};

use super::leader::Leader;
use super::ledger::Ledger;
use super::state::{Role, State};
use super::{access, backup, scope};

const HELD_ACKS_MAX: usize = 1 << 20;
/// A service hears of a full disk some ticks after the leader, and must not use up the room that is left meanwhile.
/// So its appends then take this many ticks for one window.
const FULL_DISK_WINDOW_TICKS: usize = 32;
/// A follower may be full of entries that the leader has refused. Their writers cannot send them again while their links
/// to the follower are backed up, so after this many ticks it closes those links.
const CLOGGED_TICKS: u32 = 20;

struct HeldAck {
    location: Location,
    link: LinkId,
    ack: Admitted,
    arrival: Monotonic,
}

#[inline]
pub(super) fn is_append(kind: u16) -> bool {
    matches!(kind, Append::KIND | EagerAppend::KIND)
}

/// The head and the checked entries of either kind of append.
#[inline]
pub(crate) fn parse_append(frame: Frame<'_>) -> Result<(Append, EntryRange<'_>), Malformed> {
    let mut records = frame.body();
    let head = take(&mut records)?;
    if records.len() > APPEND_BYTES_MAX {
        return Err(Malformed("an append past the size limit"));
    }
    Ok((head, EntryRange::parse(records)?))
}

pub(super) struct Admission {
    window_bytes: usize,
    lacks_disk_space: bool,
    /// What has been admitted on a full disk, less what the ticks since have paid off.
    full_disk_debt_bytes: usize,
    /// Those at which a follower has been full with nothing to free, since it last had room.
    clogged_ticks: u32,
    /// Acknowledgements that wait for the journal, oldest first.
    held_acks: VecDeque<HeldAck>,
    /// When the appends arrived that have been acknowledged since the last `measure`.
    acknowledged: Vec<Monotonic>,
}

impl Admission {
    pub fn new(window_bytes: usize) -> Self {
        Self {
            window_bytes,
            lacks_disk_space: false,
            full_disk_debt_bytes: 0,
            clogged_ticks: 0,
            held_acks: VecDeque::new(),
            acknowledged: Vec::new(),
        }
    }

    pub fn handle_disk_space(&mut self, is_lacking: bool) {
        self.lacks_disk_space = is_lacking;
    }

    fn full_disk_tick_bytes(&self) -> usize {
        self.window_bytes / FULL_DISK_WINDOW_TICKS
    }

    /// A follower has more room, since it frees later. What it fetches from the leader needs
    /// none, so dead writers' leftovers cannot keep it from following.
    fn follower_room_bytes(&self) -> usize {
        self.window_bytes + self.window_bytes / 2
    }

    pub fn handle_tick(&mut self, ledger: &Ledger) {
        self.full_disk_debt_bytes =
            self.full_disk_debt_bytes.saturating_sub(self.full_disk_tick_bytes());
        self.clogged_ticks = match ledger.held_bytes() >= self.follower_room_bytes() {
            true => {
                self.clogged_ticks % CLOGGED_TICKS
                    + u32::from(ledger.freed().batch == ledger.head().batch)
            }
            false => 0,
        };
    }

    fn wait_for_room(&self, link: LinkId, is_follower: bool, outbox: &mut dyn Outbox) -> Handled {
        if is_follower && self.clogged_ticks == CLOGGED_TICKS {
            debug!(?link, "closing a link that waits for room which cannot come");
            outbox.close(link);
            return Handled::Done;
        }
        Handled::Later
    }

    /// A sealed sequencer acknowledges nothing more.
    pub fn seal(&mut self) {
        self.held_acks.clear();
    }

    /// Sends the acknowledgements whose entries have become durable.
    pub fn release_acks(&mut self, state: &State, outbox: &mut dyn Outbox) {
        while let Some(held) =
            self.held_acks.pop_front_if(|held| state.journal.is_durable(held.location))
        {
            trace!(writer = %held.ack.writer, through = %held.ack.through, "acknowledging entries that are synced");
            outbox.send(held.link, state.view, &held.ack, &[]);
            self.acknowledged.push(held.arrival);
        }
    }

    /// Records how long the latest acknowledgements took.
    #[inline]
    pub fn measure(&mut self, state: &mut State, now: Now) {
        let waits = self.acknowledged.drain(..).map(|arrival| now.monotonic.since(arrival));
        waits.for_each(|wait_ns| state.metrics.ack.record(wait_ns));
    }

    /// `leader` is `None` on a follower.
    #[inline]
    pub fn handle_append(
        &mut self,
        state: &mut State,
        cluster: &ClusterState,
        mut leader: Option<&mut Leader>,
        (link, frame): (LinkId, Frame),
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        assert_eq!(frame.view, state.view, "only the running view admits entries");
        let window_bytes = self.window_bytes;
        let (room_bytes, is_replica_full) = match &leader {
            Some(leader) => (window_bytes, leader.is_log_full()),
            None => (self.follower_room_bytes(), false),
        };
        let is_disk_full = is_replica_full || self.lacks_disk_space;
        let Append { writer: id, attempt, first, confirmed } = take(&mut frame.body())?;
        if let Err(refusal) = scope::check_writer(&state.ledger, id, frame.token) {
            // An agent has to tell this from an answer to the writer's own client.
            let refused = AppendRefused { writer: id, attempt, code: refusal.code() };
            outbox.send_for(link, state.view, (false, frame.token), &refused, &[]);
            return Ok(Handled::Done);
        }
        let counts_outcomes = frame.kind == EagerAppend::KIND;
        let known = state.ledger.writers().get(id);
        if known.is_some_and(|writer| attempt < writer.attempt()) {
            trace!(writer = %id, %attempt, "dropped an append of an earlier attempt");
            return Ok(Handled::Done);
        }
        // Entries that a full follower has since fetched need no room, and are acknowledged.
        let is_full = state.ledger.held_bytes() >= room_bytes && !is_disk_full;
        if is_full
            && known.is_some_and(|writer| {
                writer.is_open() && !writer.is_closing() && first > writer.admitted()
            })
            || self.held_acks.len() >= HELD_ACKS_MAX
        {
            trace!(writer = %id, %first, held_bytes = state.ledger.held_bytes(), "an append waits for room");
            return Ok(self.wait_for_room(link, leader.is_none(), outbox));
        }
        let (_, entries) = parse_append(frame)?;
        let may_make_room = || {
            let stream = known.and_then(|writer| state.ledger.catalog().get(writer.stream()));
            (!self.lacks_disk_space && state.ledger.held_bytes() < window_bytes / 8 * 7)
                && stream.is_some_and(|stream| state.services.make_room(&stream.name))
        };
        let in_scope = state.scoped(frame.token, cluster).check_append(entries);
        let unheld = match state.ledger.unheld(id, first, entries) {
            Ok(Some(_)) if in_scope == Ok(false) => return Ok(Handled::Later),
            Ok(Some(_)) if let Err(refusal) = in_scope => Err(refusal),
            _ if frame.is_restricted
                && let Err(refusal) =
                    access::vet_append(&state.ledger, id, entries, cluster, state.services) =>
            {
                Err(refusal)
            }
            Ok(_) if known.is_some_and(|writer| writer.is_closing()) => Err(Refusal::WriterClosed),
            Ok(Some(entries)) if entries.has_extras && cluster.level < Level::RECORD_EXTRAS => {
                debug!(name: "RefusedForLevel", writer = %id, level = %cluster.level, "entries need a higher level");
                Err(Refusal::NeedsLevel)
            }
            Ok(Some(_)) if is_disk_full && !may_make_room() => Err(Refusal::DiskFull),
            Ok(Some(entries)) if entries.has_restored || cluster.restoring.is_some() => {
                backup::vet(entries, cluster).map(|()| Some(entries))
            }
            Ok(Some(entries)) => {
                vet(&state.ledger, id, entries, state.view, &cluster.layout).map(|()| Some(entries))
            }
            unheld => unheld,
        };
        let unheld = match (unheld, &mut leader) {
            (Ok(Some(_)), leader) if is_full => {
                return Ok(self.wait_for_room(link, leader.is_none(), outbox));
            }
            (Ok(Some(_)), _)
                if is_disk_full && self.full_disk_debt_bytes >= self.full_disk_tick_bytes() =>
            {
                return Ok(Handled::Later);
            }
            (Ok(Some(entries)), Some(leader)) => {
                leader.charge(state, frame.token, entries).map(|()| Some(entries))
            }
            (unheld, _) => unheld,
        };
        let unheld = match unheld {
            Ok(unheld) => unheld,
            Err(refusal) => {
                debug!(writer = %id, %attempt, %first, stream = %entries.lowest_stream, ?refusal, "refused an append");
                outbox.send(
                    link,
                    state.view,
                    &AppendRefused { writer: id, attempt, code: refusal.code() },
                    &[],
                );
                // A follower may hold the entry, and a view change would bring it in.
                if let (Refusal::StreamOwned, Some(leader)) = (refusal, leader) {
                    leader.fence(state, id, now);
                }
                return Ok(Handled::Done);
            }
        };
        let arrivals = state.ledger.arrivals().count();
        if let Some(entries) = unheld {
            trace!(writer = %id, %first, new_entries = entries.entries, "admitting entries");
            self.full_disk_debt_bytes += if is_disk_full { entries.bytes.len() } else { 0 };
            state.admit(id, entries);
        } else {
            trace!(name: "DuplicateAcknowledged", writer = %id, %first, "acknowledged a duplicate");
        }
        // A duplicate waits too: its original may not be durable yet.
        let (ack, location) = (
            Admitted { writer: id, through: first.plus(entries.entries - 1) },
            state.ledger.last_location(),
        );
        if state.journal.is_durable(location) {
            // Its writer waits for the outcome anyway, and a send would hold the ordering up.
            if !(counts_outcomes && entries.entries == 1 && entries.eager && unheld.is_some()) {
                outbox.send(link, state.view, &ack, &[]);
            }
            self.acknowledged.push(now.monotonic);
        } else {
            self.held_acks.push_back(HeldAck { location, link, ack, arrival: now.monotonic });
        }

        let role = leader.as_ref().map_or(Role::Follower, |leader| leader.role());
        let (placed, durable) = (state.placed(role), state.durable());
        let writer = state.ledger.writer_mut(id).expect("it is open");
        assert!(ack.through <= writer.admitted(), "only entries that are held are acknowledged");
        let is_new_attempt = writer.handle_append(link, attempt, confirmed);
        // A follower may have fetched and placed the entries before they came from their writer.
        if is_new_attempt | (counts_outcomes && writer.begin_counting_outcomes()) {
            debug!(writer = %id, %attempt, %confirmed, "telling a writer the outcomes that it lacks");
            match (writer.counts_outcomes(), placed, &leader) {
                (true, Some(placed), _) => {
                    writer.reveal(state.view, &Placed { writer: id, ..placed }, durable, outbox)
                }
                (false, _, Some(leader)) => writer.reveal(
                    state.view,
                    &Outcomes { writer: id },
                    leader.final_batch(),
                    outbox,
                ),
                _ => {}
            }
        }
        if let Some((leader, entries)) = leader.zip(unheld) {
            leader.handle_arrivals(state.ledger.arrivals().since(arrivals), entries.eager, now);
        }
        Ok(Handled::Done)
    }
}

/// Refuses a client's new entries if a stream or a shard that they name is not open to them.
#[inline]
fn vet(
    ledger: &Ledger,
    writer: WriterId,
    entries: EntryRange,
    view: ViewNumber,
    layout: &Layout,
) -> Result<(), Refusal> {
    let vet_stream = |stream: StreamId| {
        let owner = ledger.catalog().get(stream).ok_or(Refusal::NoSuchStream)?.facts.owner;
        let is_free =
            owner == WriterId(0) || owner == writer || ledger.writers().get_open(owner).is_none();
        is_free.then_some(()).ok_or(Refusal::StreamOwned)
    };
    if entries.lowest_stream == entries.highest_stream && !entries.has_stubs {
        return vet_stream(entries.lowest_stream);
    }
    // A verdict goes by the ticket's view, so a wrong one could make a gap of a no-op.
    let is_valid = |ticket: Ticket| {
        let shard = layout.shards.get(usize::from(ticket.shard.0));
        ticket.view == view && shard.is_some_and(|shard| shard.takes_payloads())
    };
    Records(entries.bytes).flatten().try_for_each(|record| {
        match record.ticket().is_none_or(is_valid) {
            true => vet_stream(record.header.stream),
            // An entry is tied to its shard, so it can go elsewhere only as another writer's.
            false => Err(Refusal::WriterClosed),
        }
    })
}
