//! Hands each request to the partition that it names.
//!
//! A link carries requests for many partitions, so none may hold it up. One that cannot be taken yet is
//! parked, and offered again when its partition is stirred.

use tailrace_tables_session::key::split_entry;
use tailrace_tables_session::message::*;
use tailrace_tables_session::note::Origin;
use tailrace_tables_session::{Stage, Tables, refusal};
use tailrace_wire::limits::MIB;
use tailrace_wire::{Epoch, Frame, LinkId, Malformed, Message, Now, Outbox, Refusal, take};

use super::TableHost;
use crate::indexlet::split_insert;
use crate::partition::{Taken, VIEW, Wait};

const LEASE_WAITS_MAX: usize = 256;
const STATES_AHEAD_MAX: u64 = 64;
/// A client that reads so little of its answers has to ask again for what was parked.
const BACKLOG_BYTES_MAX: usize = 4 * MIB;

/// A client waits until no lease is left from before a version.
pub(super) struct LeaseWait {
    pub link: LinkId,
    to: Address,
}

fn is_from_client(kind: u16) -> bool {
    is_write(kind)
        || is_read(kind)
        || matches!(kind, Finish::KIND | Describe::KIND | AwaitLeases::KIND | Introduce::KIND)
}

fn is_read(kind: u16) -> bool {
    matches!(kind, Get::KIND | Seek::KIND | SeekBack::KIND | SeekRow::KIND | Scan::KIND)
}

fn is_write(kind: u16) -> bool {
    matches!(kind, Change::KIND | ChangeAfter::KIND | Prepare::KIND)
}

fn takes_turns(kind: u16) -> bool {
    matches!(kind, Insert::KIND | InsertUnique::KIND | Remove::KIND)
}

/// Every write has it behind its address.
fn origin_of(frame: Frame) -> Result<Origin, Malformed> {
    let mut body = frame.body();
    take::<Address>(&mut body).and_then(|_| take(&mut body))
}

/// Only a look at what a partition holds is of any use while that is nothing.
fn needs_service(frame: Frame) -> bool {
    let is_look = frame.kind == Describe::KIND
        && frame.head().is_ok_and(|describe: Describe| describe.waits == 0);
    is_from_client(frame.kind) && !is_look
}

/// A table host is told nothing: it hears of a move from the state, and of all else by its link's end.
fn decline(link: LinkId, frame: Frame, refusal: Refusal, outbox: &mut dyn Outbox) -> Taken {
    if is_from_client(frame.kind) {
        let head = Declined { re: take(&mut frame.body())?, code: refusal.code() };
        outbox.send(link, VIEW, &head, &[]);
    } else if refusal != refusal::MOVED {
        outbox.close(link);
    }
    Ok(None)
}

impl TableHost {
    #[inline]
    pub(super) fn handle_request(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let Address { epoch, .. } = take(&mut frame.body())?;
        let is_table_host = || self.visitors.contains(&link) || self.shared.peers.has(link);
        if !is_from_client(frame.kind) && !is_table_host() {
            return Err(Malformed("a message that a table host does not take from a client"));
        }
        self.shared.metrics.reads += u64::from(is_read(frame.kind));
        self.shared.metrics.writes += u64::from(is_write(frame.kind));
        // In a task's name it could make the tablet drop that task's writes.
        if frame.is_restricted && is_write(frame.kind) && origin_of(frame)?.is_persistent() {
            return decline(link, frame, Refusal::NeedsAdmin, outbox).map(drop);
        }
        // These do not go past others of their kind.
        let queue = match frame.kind {
            kind if is_write(kind) => Some(Wait::Room),
            kind if takes_turns(kind) => Some(Wait::Turn),
            Ping::KIND => return self.handle_ping(link, frame, outbox),
            Forward::KIND => return self.handle_forward(frame, now, outbox),
            Introduce::KIND => {
                let introduce: Introduce = frame.head()?;
                self.return_addresses.add(introduce.return_address, link);
                outbox.send(link, VIEW, &introduce, &[]);
                return Ok(());
            }
            _ => None,
        };
        let wait = match queue.filter(|&wait| self.parking.has((epoch, wait))) {
            None => self.offer((link, frame, None), now, outbox)?,
            wait => wait,
        };
        match wait {
            Some(_) if !self.parking.has_room(link, is_from_client(frame.kind)) => {
                decline(link, frame, Refusal::Busy, outbox)?;
            }
            Some(wait) => self.parking.put((epoch, wait), link, frame.to_vec().into()),
            None if matches!(frame.kind, Get::KIND | Seek::KIND | SeekRow::KIND) => return Ok(()),
            None => {}
        }
        self.stirred.insert(epoch);
        Ok(())
    }

    /// A client that has gone, or that reads nothing, asks again if it still cares.
    #[inline]
    fn handle_forward(
        &mut self,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let (Forward { return_address, .. }, get) = frame.split()?;
        let get = Frame::parse(get)?.filter(|get| get.kind == Get::KIND);
        let get = get.ok_or(Malformed("a forwarded request that is no get"))?;
        match self.return_addresses.link(return_address) {
            Some(link) if outbox.backlog_bytes(link) <= BACKLOG_BYTES_MAX => {
                tracing::trace!(name: "LookupForwarded", ?link, "answering a lookup for an indexlet");
                self.handle_request(link, get, now, outbox)
            }
            _ => Ok(()),
        }
    }

    fn handle_ping(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<(), Malformed> {
        let ping: Ping = frame.head()?;
        if !self.shared.peers.handle_answer(link) {
            // Only now has its sender stopped dropping removals for want of a link.
            self.has_relinked |= ping.is_first != 0;
            outbox.send(link, VIEW, &ping, &[]);
        }
        Ok(())
    }

    #[inline]
    fn offer(
        &mut self,
        request: (LinkId, Frame, Option<Wait>),
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Taken {
        let wait = self.hand_over(request, now, outbox)?;
        Ok(wait.map(|wait| if takes_turns(request.1.kind) { Wait::Turn } else { wait }))
    }

    #[inline]
    fn hand_over(
        &mut self,
        (link, frame, waited): (LinkId, Frame, Option<Wait>),
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Taken {
        let Address { epoch, version, .. } = take(&mut frame.body())?;
        match version.0.saturating_sub(self.shared.cluster.version.0) {
            0 => {}
            1..=STATES_AHEAD_MAX => return Ok(Some(Wait::State(version))),
            _ => return decline(link, frame, Refusal::Busy, outbox),
        }
        let taken = self.with_partition(epoch, now, outbox, |partition, context| {
            context.waited = waited;
            context.is_over_quota = context.shared.cluster.full_tokens.contains(&frame.token);
            let unfit =
                (partition.is_unfit() && needs_service(frame)).then_some(refusal::OUT_OF_MEMORY);
            match unfit.or_else(|| partition.partition_log()?.refusal()) {
                Some(refusal) if is_from_client(frame.kind) => {
                    decline(link, frame, refusal, context.outbox)
                }
                _ => partition.handle_frame(link, frame, context),
            }
        });
        taken.unwrap_or_else(|| match frame.kind {
            AwaitLeases::KIND => self.handle_lease_wait(link, frame, outbox),
            Insert::KIND | InsertUnique::KIND => self.handle_late_insert(link, frame, outbox),
            _ => decline(link, frame, refusal::MOVED, outbox),
        })
    }

    /// An indexlet that is leaving serves no more once its table host knows. It needs no entries then,
    /// from a tablet that knows too and so writes to its successors.
    fn handle_late_insert(&self, link: LinkId, frame: Frame, outbox: &mut dyn Outbox) -> Taken {
        let ((InsertUnique { insert, .. }, [entry, _]), cluster) =
            (split_insert(frame)?, &self.shared.cluster);
        let Insert { to, from, hash } = insert;
        let mut indexlets = Tables::of(cluster).all.iter().flat_map(|table| table.indexlets());
        let stage = indexlets.find(|(_, indexlet)| {
            (indexlet.assignment, indexlet.epoch) == (self.assignment, to.epoch)
        });
        if matches!(stage.map(|(_, indexlet)| indexlet.stage), Some(Stage::Leaving(since)) if since <= to.version)
        {
            let (to, id) = (Address { epoch: from, ..to }, split_entry(entry)?.1);
            outbox.send(link, VIEW, &Inserted { to, id, hash, code: 0 }, &[]);
        }
        Ok(None)
    }

    fn handle_lease_wait(&mut self, link: LinkId, frame: Frame, outbox: &mut dyn Outbox) -> Taken {
        if self.lease_waits.len() >= LEASE_WAITS_MAX {
            return decline(link, frame, Refusal::Busy, outbox);
        }
        self.lease_waits.push(LeaseWait { link, to: frame.head::<AwaitLeases>()?.to });
        Ok(None)
    }

    pub(super) fn answer_lease_waits(&mut self, outbox: &mut dyn Outbox) {
        let (settled, version) = (self.lease.settled, self.shared.cluster.version);
        for LeaseWait { link, to } in
            self.lease_waits.extract_if(.., |wait| wait.to.version <= settled)
        {
            outbox.send(link, VIEW, &Described { re: to.tag, version }, &[]);
        }
    }

    /// Offers what is parked for a partition, each queue as far as a request that waits for the same
    /// again. Returns whether any was taken.
    #[inline]
    pub(super) fn unpark(&mut self, epoch: Epoch, now: Now, outbox: &mut dyn Outbox) -> bool {
        let (mut any, mut after) = (false, None);
        while let Some(wait) = self.parking.next_wait(epoch, after) {
            after = Some(wait);
            while let Some((link, bytes)) = self.parking.take((epoch, wait)) {
                let frame = Frame::parse(&bytes).ok().flatten().expect("it came as a frame");
                let taken = match outbox.backlog_bytes(link) > BACKLOG_BYTES_MAX {
                    true => decline(link, frame, Refusal::Busy, outbox),
                    false => self.offer((link, frame, Some(wait)), now, outbox),
                };
                match taken {
                    Ok(Some(again)) if again == wait => {
                        self.parking.put_back((epoch, wait), link, bytes);
                        break;
                    }
                    Ok(Some(other)) => self.parking.put((epoch, other), link, bytes),
                    Ok(None) => any = true,
                    Err(_) => outbox.close(link),
                }
            }
        }
        any
    }
}
