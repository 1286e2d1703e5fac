//! A tablet: the rows of one share of a table's hashes, in memory. It is their only writer.
//!
//! | File             | Job                                                         |
//! |------------------|-------------------------------------------------------------|
//! | `write`          | The ordered write: entries, then the row, then the removals |
//! | `transact`       | Preparing and finishing transactions                        |
//! | `callers`        | What those two check and answer alike                       |
//! | `entries`        | What they do for the indexes                                |
//! | `decisions`      | Finding the outcome of a transaction in the log             |
//! | `read`           | Gets, scans, and lookups in local indexes                   |
//! | `index_requests` | What indexlets ask: all their entries, and which are stale  |
//! | `expiry`         | Deleting rows by their age                                  |
//! | `upkeep`         | Loading, checkpoints, and building local indexes            |
//!
//! They work on its `rows`, the rows' secondary `keys`, its transactions' `intents`, and its clients' `dedup_records`.

mod callers;
mod decisions;
mod dedup_records;
mod entries;
mod expiry;
mod index_requests;
mod intents;
mod keys;
mod read;
mod rows;
mod transact;
mod upkeep;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tailrace_tables_session::message::{
    Change, ChangeAfter, Describe, Finish, Gather, Get, Inserted, Prepare, Probe, Scan, Seek,
    SeekBack, Sift,
};
use tailrace_tables_session::{EntryId, IndexId, Table, tablet_stream};
use tailrace_wire::memory::Charge;
use tailrace_wire::{Frame, LinkId, Malformed, Message, Monotonic, Offset};
use tracing::debug;

use self::decisions::Decisions;
use self::dedup_records::DedupRecords;
use self::expiry::Ages;
use self::intents::Intents;
use self::keys::NewKeys;
use self::rows::Rows;
use self::upkeep::Copying;
use self::write::Waiting;
use crate::finding::Finding;
use crate::indexlet::{Tree, Walk};
use crate::partition::{Context, Partition, PartitionLog, Remains, Taken, Wait};

/// An entry's id is its tablet's generation, above a count of this many bits.
const COUNT_BITS: u32 = 40;
/// An insert into a unique index may have been lost between two other table hosts, if it takes this long.
const CONTEST_NS: u64 = 1_000_000_000;

/// A local index. Its tree has places, since only the tablet changes it.
struct Local {
    id: IndexId,
    tree: Tree,
    /// The hash that its building has got to.
    unbuilt: Option<u64>,
}

#[derive(Default)]
struct Scratch {
    keys: NewKeys,
    body: Vec<u8>,
    key: Vec<u8>,
    new_key: Vec<u8>,
    entry: Vec<u8>,
}

pub(crate) struct Tablet {
    table: Arc<Table>,
    number: usize,
    log: PartitionLog,
    charge: Charge,
    rows: Rows,
    locals: Vec<Local>,
    dedup: DedupRecords,
    last_id: EntryId,
    /// The writes that wait for their entries, by the hash of their row.
    waiting: FxHashMap<u64, Waiting>,
    waiting_bytes: usize,
    to_redo: Vec<(LinkId, Box<[u8]>)>,
    /// These have given way to a rival for a unique key. They start again with the next tick, so that it can get through.
    yielding: Vec<(LinkId, Box<[u8]>)>,
    intents: Intents,
    /// Those whose outcome has yet to be appended.
    decided: VecDeque<EntryId>,
    /// An intent below this may lack its entries in an indexlet, or its keys in an index.
    indexed_from: EntryId,
    decisions: Decisions,
    ages: Ages,
    /// That a row is not there may be said only once the log has committed this far.
    deleted: Offset,
    copying: Copying,
    /// The indexes that a row does not fit, and why.
    misfits: Vec<(IndexId, String)>,
    has_progressed: bool,
    reads: u64,
    scratch: Scratch,
}

impl Tablet {
    pub fn new(table: &Arc<Table>, number: usize, charge: Charge) -> Self {
        let own = table.tablets[number];
        debug!(table = table.spec.name, number, epoch = %own.epoch, doubt = ?own.doubt, "starting a tablet");
        Self {
            table: table.clone(),
            number,
            log: PartitionLog::new(tablet_stream(table.id, number), own.stream, own.epoch),
            charge,
            rows: Rows::default(),
            locals: Vec::new(),
            dedup: DedupRecords::default(),
            last_id: EntryId(u64::from(own.generation) << COUNT_BITS),
            waiting: FxHashMap::default(),
            waiting_bytes: 0,
            to_redo: Vec::new(),
            yielding: Vec::new(),
            intents: Intents::default(),
            decided: VecDeque::new(),
            indexed_from: EntryId(u64::from(own.generation) << COUNT_BITS),
            decisions: Decisions::default(),
            ages: Ages::default(),
            deleted: Offset(0),
            copying: Copying::default(),
            misfits: Vec::new(),
            has_progressed: false,
            reads: 0,
            scratch: Scratch::default(),
        }
    }

    #[inline]
    fn serves(&self, context: &Context) -> bool {
        let own = self.table.tablets[self.number];
        context.has_lease && self.log.is_open() && own.doubt.is_none() && own.stream.is_some()
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.rows.bytes()
            + self.intents.bytes()
            + self.ages.bytes()
            + self.locals.iter().map(|local| local.tree.bytes()).sum::<usize>()
    }

    fn note_misfit(&mut self, index: IndexId, why: String, context: &mut Context) {
        if self.misfits.iter().all(|&(other, _)| other != index) {
            debug!(table = %self.table.id, %index, "a row does not fit an index");
            self.misfits.push((index, why));
            context.shared.has_news = true;
        }
    }
}

impl Partition for Tablet {
    #[inline]
    fn handle_frame(&mut self, link: LinkId, frame: Frame, context: &mut Context) -> Taken {
        match frame.kind {
            Inserted::KIND => frame
                .split()
                .map(|(head, rival)| self.handle_inserted(head, rival, context))
                .map(|()| None),
            Describe::KIND => self.describe(link, frame.head()?, context),
            Gather::KIND | Sift::KIND | Finish::KIND if !self.log.is_open() => Ok(Some(Wait::Load)),
            Gather::KIND => self.gather(link, frame.head()?, context),
            Sift::KIND => self.sift(link, frame.split()?, context),
            Finish::KIND => {
                frame.head().map(|head| self.handle_finish(head, context)).map(|()| None)
            }
            Get::KIND
            | Seek::KIND
            | SeekBack::KIND
            | Scan::KIND
            | Change::KIND
            | ChangeAfter::KIND
            | Prepare::KIND
                if !self.serves(context) =>
            {
                Ok(Some(Wait::Service))
            }
            Get::KIND | Seek::KIND | SeekBack::KIND | Scan::KIND if !self.log.can_hold() => {
                Ok(Some(Wait::Room))
            }
            Get::KIND => self.get(link, frame.split()?, context),
            Seek::KIND | SeekBack::KIND => self.seek(link, Walk::parse(frame)?, context),
            Scan::KIND => self.scan(link, frame.head()?, context),
            Change::KIND | ChangeAfter::KIND => self.handle_change(link, frame, context),
            Prepare::KIND => self.handle_prepare(link, frame, context),
            // Only a client is told that it does not wait in vain.
            Probe::KIND if !self.serves(context) => Ok(Some(Wait::Load)),
            Probe::KIND => self.probe(link, frame.split()?, context),
            _ => Err(Malformed("a message that a tablet does not take")),
        }
    }

    fn handle_table(&mut self, table: &Arc<Table>, context: &mut Context) {
        let earlier = std::mem::replace(&mut self.table, table.clone());
        // A write must have its entries in all indexlets that the tablet knows of when it commits.
        if earlier.indexes != table.indexes {
            self.redo_all(Monotonic::MAX, context);
            self.indexed_from = self.last_id.next();
        }
        self.misfits.retain(|&(id, _)| table.index(id).is_ok());
        self.locals.retain(|local| table.index(local.id).is_ok());
        for index in
            table.indexes.iter().filter(|index| index.spec.is_local && index.ending.is_none())
        {
            if self.locals.iter().all(|local| local.id != index.id) {
                debug!(table = %table.id, number = self.number, index = %index.id, "building a local index");
                self.locals.push(Local { id: index.id, tree: Tree::default(), unbuilt: Some(0) });
            }
        }
    }

    fn handle_relink(&mut self, context: &mut Context) {
        self.redo_all(Monotonic::MAX, context);
    }

    fn handle_tick(&mut self, context: &mut Context) -> bool {
        self.log.handle_tick(context);
        self.tick_decisions(context);
        self.to_redo.append(&mut self.yielding);
        if self.table.indexes.iter().any(|index| index.spec.is_unique && index.is_served()) {
            self.redo_all(Monotonic(context.now.0.saturating_sub(CONTEST_NS)), context);
        }
        std::mem::take(&mut self.has_progressed)
    }

    #[inline]
    fn poll(&mut self, context: &mut Context) -> bool {
        let has_progressed = self.load(context) || self.build(context);
        self.has_progressed |= has_progressed;
        self.account(context);
        let has_worked =
            self.poll_decisions(context) | self.finish_decided(context) | self.expire(context);
        has_progressed | has_worked | self.checkpoint(context) | !self.to_redo.is_empty()
    }

    #[inline]
    fn poll_redo(&mut self) -> Option<(LinkId, Box<[u8]>)> {
        self.to_redo.pop()
    }

    #[inline]
    fn partition_log(&mut self) -> Option<&mut PartitionLog> {
        Some(&mut self.log)
    }

    fn close(&mut self, context: &mut Context) {
        self.decisions.close(context);
        self.log.close(context);
    }

    #[inline]
    fn is_unfit(&self) -> bool {
        self.charge.is_unfit()
    }

    fn report(&self, findings: &mut Vec<Finding>) {
        self.log.report(findings);
        let own = self.table.tablets[self.number];
        let unrecorded = self.log.stream().filter(|_| own.stream.is_none());
        findings.extend(unrecorded.map(|stream| Finding::Stream(own.epoch, stream)));
        let misfits = self.misfits.iter().cloned();
        findings.extend(misfits.map(|(index, why)| Finding::Misfit(self.table.id, index, why)));
    }

    fn into_remains(self: Box<Self>) -> Option<Remains> {
        Some(self.rows.into_remains())
    }
}
