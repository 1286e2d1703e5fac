//! An indexlet: the entries of one range of a global index, in memory.
//!
//! It has an entry for every key that a row holds, from before the row's commit. It gets those that
//! are older than itself by a `gather` from the tablets, or from its backup. Its `sweep` finds the
//! stale entries whose removal has been lost. One of a `unique` index has at most one row for a key.

mod gather;
mod seek;
mod sort_buffer;
mod sweep;
mod tree;
mod unique;
mod walk;

use std::sync::Arc;

use tailrace_tables_session::key::{KeyRange, split_entry};
use tailrace_tables_session::limits::SPLIT_KEY_BYTES_MAX;
use tailrace_tables_session::message::*;
use tailrace_tables_session::note::Note;
use tailrace_tables_session::page::{each, put_piece, take_piece};
use tailrace_tables_session::{
    self, Index, IndexId, IndexSpec, Stage, Table, backup_stream, refusal,
};
use tailrace_wire::limits::KIB;
use tailrace_wire::memory::Charge;
use tailrace_wire::{Epoch, Frame, LinkId, Malformed, Message, Offset, Refusal, encode};
use tracing::debug;
use zerocopy::IntoBytes;

use self::gather::Gathering;
use self::sweep::Sweep;
pub(crate) use self::tree::Tree;
use self::unique::Census;
pub(crate) use self::walk::Walk;
use crate::finding::Finding;
use crate::partition::{Context, PAGE_BYTES, Partition, PartitionLog, Taken, VIEW, Wait};

const COPY_BYTES: usize = 32 * KIB;
/// However small a user wants indexlets.
const SPLIT_ENTRIES_MIN: usize = 12;

pub(crate) struct Indexlet {
    table: Arc<Table>,
    index: IndexId,
    spec: IndexSpec,
    epoch: Epoch,
    range: KeyRange,
    is_serving: bool,
    /// Whether it begins with the backup of a predecessor.
    restores: bool,
    charge: Charge,
    tree: Tree,
    backup: Option<PartitionLog>,
    /// The entry that a checkpoint has got to.
    uncopied: Option<Vec<u8>>,
    gathering: Option<Gathering>,
    /// It is built once its backup has committed this far.
    gathered: Offset,
    is_built: bool,
    /// Of a unique index whose rows have yet to be shown to be so.
    census: Option<Census>,
    sweep: Sweep,
    /// Counts its requests to tablets.
    attempts: u64,
    has_progressed: bool,
    reads: u64,
    scratch: Vec<u8>,
    /// Kept only for its memory.
    key: Vec<u8>,
}

/// Checks the entries of a payload, and gives each to `take`.
#[inline]
fn for_entries(pieces: &[u8], mut take: impl FnMut(&[u8])) -> Result<(), Malformed> {
    each(pieces, take_piece)
        .try_for_each(|entry| split_entry(entry?).and_then(|_| entry.map(&mut take)))
}

/// Of either kind, with the entry and the rival that it may pass.
#[inline]
pub(crate) fn split_insert(frame: Frame<'_>) -> Result<(InsertUnique, [&[u8]; 2]), Malformed> {
    let (head, payload) = match frame.kind {
        Insert::KIND => frame
            .split()
            .map(|(insert, entry)| (InsertUnique { insert, ..InsertUnique::default() }, entry))?,
        _ => frame.split::<InsertUnique>()?,
    };
    let entry_bytes = payload.len().checked_sub(head.passed_bytes as usize);
    Ok((head, payload.split_at(entry_bytes.ok_or(Malformed("not an index entry"))?).into()))
}

impl Indexlet {
    pub fn new(
        table: &Arc<Table>,
        index: &Index,
        own: &tailrace_tables_session::Indexlet,
        charge: Charge,
    ) -> Self {
        let backup = index.spec.is_backed_up.then(|| backup_stream(own.backup));
        debug!(table = table.spec.name, index = index.spec.name, epoch = %own.epoch, backup = %own.backup, "starting an indexlet");
        Self {
            table: table.clone(),
            index: index.id,
            spec: index.spec.clone(),
            epoch: own.epoch,
            range: own.range.clone(),
            is_serving: false,
            restores: own.backup != own.epoch,
            charge,
            tree: Tree::default(),
            backup: backup.map(|name| PartitionLog::new(name, None, own.epoch)),
            uncopied: None,
            gathering: (own.backup == own.epoch).then(|| Gathering::new(table)),
            gathered: Offset(0),
            is_built: false,
            census: (index.spec.is_unique && own.backup == own.epoch).then(Census::default),
            sweep: Sweep::default(),
            attempts: 0,
            has_progressed: false,
            reads: 0,
            scratch: Vec::new(),
            key: Vec::new(),
        }
    }

    #[inline]
    fn is_loaded(&self) -> bool {
        self.backup.as_ref().is_none_or(PartitionLog::is_open)
    }

    #[inline]
    fn serves(&self, context: &Context) -> bool {
        self.is_serving && self.is_built && context.has_lease
    }

    #[inline]
    fn insert(
        &mut self,
        link: LinkId,
        (InsertUnique { insert: head, transaction, .. }, [entry, passed]): (
            InsertUnique,
            [&[u8]; 2],
        ),
        context: &mut Context,
    ) -> Taken {
        let (_, id) = split_entry(entry)?;
        // A tablet that has been replaced must not leave an entry behind the sweep's back.
        if self.table.tablets[self.table.tablet_of(head.hash)].epoch != head.from {
            return Ok(None);
        }
        let to = Address { epoch: head.from, ..head.to };
        let mut inserted = Inserted { to, id, hash: head.hash, code: 0 };
        let must_judge =
            self.spec.unique_key(entry).is_some() && (self.is_built || !self.is_covered());
        if must_judge && !self.charge.is_unfit() {
            if !self.is_built {
                return Ok(Some(Wait::Load));
            }
            if let Some(rival) = self.rival_of(entry, passed) {
                self.probe(
                    &rival,
                    Contender { tablet: head.from, hash: head.hash, id, transaction },
                    context,
                );
                return Ok(None);
            }
        }
        match &mut self.backup {
            // Its successor will gather the entry from the row, unless that goes by the backup too.
            _ if self.charge.is_unfit() && !self.restores && !must_judge => {}
            _ if self.charge.is_unfit() || self.is_built && !self.charge.has_room() => {
                inserted.code = refusal::OUT_OF_MEMORY.code()
            }
            Some(backup) if !backup.is_open() => return Ok(Some(Wait::Load)),
            Some(backup) if backup.is_full() => inserted.code = Refusal::DiskFull.code(),
            Some(backup) if !backup.is_half_empty(context) => return Ok(Some(Wait::Room)),
            Some(backup) => {
                self.tree.insert(entry);
                self.scratch.clear();
                put_piece(&mut self.scratch, entry);
                let end = backup.append(None, Note::Insert(&self.scratch), context);
                backup.answer(link, context, |buffer| {
                    encode(buffer, VIEW, &inserted, &[]);
                    end
                });
                return Ok(None);
            }
            None => _ = self.tree.insert(entry),
        }
        context.outbox.send(link, VIEW, &inserted, &[]);
        Ok(None)
    }

    /// A removal that the backup misses is made up for by the sweep after its replay.
    #[inline]
    fn remove(&mut self, entries: &[u8], context: &mut Context) -> Result<(), Malformed> {
        if entries.len() > 2 * PAGE_BYTES {
            return Err(Malformed("too many entries at once"));
        }
        for_entries(entries, |entry| {
            self.tree.remove(entry);
        })?;
        if let Some(backup) =
            self.backup.as_mut().filter(|backup| !entries.is_empty() && backup.has_room(context))
        {
            backup.append(None, Note::Remove(entries), context);
        }
        Ok(())
    }

    fn describe(&self, link: LinkId, head: Describe, context: &mut Context) -> Taken {
        let is_ready = self.serves(context);
        if head.waits != 0 && !is_ready {
            return Ok(Some(Wait::Service));
        }
        let (items, bytes, reads) = (self.tree.len() as u64, self.tree.bytes() as u64, self.reads);
        let tally = Tally { index: self.index, is_ready: is_ready.into(), items, bytes, reads };
        let head = Described { re: head.to.tag, version: context.shared.cluster.version };
        context.outbox.send(link, VIEW, &head, tally.as_bytes());
        Ok(None)
    }

    #[inline]
    fn tend_backup(&mut self, context: &mut Context) -> bool {
        let (Some(backup), tree) = (&mut self.backup, &mut self.tree) else { return false };
        let has_loaded = backup.load(context, |record| match record.map(|(_, note)| note) {
            Some(Note::Insert(entries)) => for_entries(entries, |entry| _ = tree.insert(entry)),
            Some(Note::Remove(entries)) => for_entries(entries, |entry| _ = tree.remove(entry)),
            Some(Note::End(_)) => Ok(()),
            Some(_) => Err(Malformed("a tablet's record")),
            None => {
                *tree = Tree::default();
                Ok(())
            }
        });
        self.has_progressed |= has_loaded;
        if backup.begin_checkpoint((tree.bytes(), &self.table), context) {
            self.uncopied = Some(Vec::new());
        }
        let has_copied = backup.copy(context, |backup, _, context| {
            let Some(from) = self.uncopied.take() else { return false };
            let mut left = context.shared.tuning.slice_rows;
            self.scratch.clear();
            tree.visit(&from, |entry| {
                match left == 0 || self.scratch.len() >= COPY_BYTES {
                    true => self.uncopied = Some(entry.into()),
                    false => put_piece(&mut self.scratch, entry),
                }
                left = left.saturating_sub(1);
                self.uncopied.is_none()
            });
            backup.append(None, Note::Insert(&self.scratch), context);
            self.uncopied.is_some()
        });
        has_loaded | has_copied
    }

    /// Brings its charge up to date, and gives up if it is being built and the budget is spent.
    #[inline]
    fn account(&mut self, context: &mut Context) {
        if self.charge.is_unfit() {
            return;
        }
        self.charge.set(self.tree.bytes() as u64);
        if self.charge.is_spent() && !self.is_built && self.tree.len() > 0 {
            debug!(name: "PartUnfit", epoch = %self.epoch, "a partition does not fit the memory");
            self.backup.iter_mut().for_each(|backup| backup.close(context));
            (self.tree, self.gathering, context.shared.has_news) = (Tree::default(), None, true);
            self.charge.give_up();
        }
    }

    /// The shortest key that cuts it between a third and a half. That lies between two index keys,
    /// unless one has a sixth of all entries, and never between the entries of one place.
    fn split_key(&self) -> Option<Vec<u8>> {
        let (low, high) = (self.tree.entry_near(1, 3)?, self.tree.entry_near(1, 2)?);
        let (place, _) = split_entry(&high).ok()?;
        let shared = low.iter().zip(place).take_while(|(low, high)| low == high).count();
        // One indexlet has to judge all that want a unique key.
        let place = self.spec.unique_key(place).unwrap_or(place);
        place.get(..=shared).filter(|key| key.len() <= SPLIT_KEY_BYTES_MAX).map(Vec::from)
    }
}

impl Partition for Indexlet {
    #[inline]
    fn handle_frame(&mut self, link: LinkId, frame: Frame, context: &mut Context) -> Taken {
        match frame.kind {
            Insert::KIND | InsertUnique::KIND => self.insert(link, split_insert(frame)?, context),
            Remove::KIND | EntryPage::KIND | Probed::KIND if self.charge.is_unfit() => Ok(None),
            // It must not overtake an insert that has had to wait.
            Remove::KIND if !self.is_loaded() => Ok(Some(Wait::Load)),
            Remove::KIND
                if self
                    .backup
                    .as_ref()
                    .is_some_and(|backup| !backup.is_full() && !backup.is_half_empty(context)) =>
            {
                Ok(Some(Wait::Room))
            }
            Remove::KIND => self.remove(frame.split::<Remove>()?.1, context).map(|()| None),
            Probed::KIND => self.take_probed(frame.split()?, context),
            Seek::KIND | SeekBack::KIND if self.serves(context) => {
                self.seek(link, Walk::parse(frame)?, context)
            }
            SeekRow::KIND if self.serves(context) => self.seek_row(link, frame.split()?, context),
            Seek::KIND | SeekBack::KIND | SeekRow::KIND => Ok(Some(Wait::Service)),
            Describe::KIND => self.describe(link, frame.head()?, context),
            EntryPage::KIND if self.gathering.is_some() => self.take_gathered(frame.split()?),
            EntryPage::KIND => self.take_sifted(frame.split()?, context),
            _ => Err(Malformed("a message that an indexlet does not take")),
        }
    }

    fn handle_table(&mut self, table: &Arc<Table>, _: &mut Context) {
        let own = table.indexlets().find(|(_, indexlet)| indexlet.epoch == self.epoch);
        self.is_serving = own.is_some_and(|(_, indexlet)| indexlet.stage == Stage::Serving);
        let epochs =
            |table: &Arc<Table>| Vec::from_iter(table.tablets.iter().map(|tablet| tablet.epoch));
        if epochs(&std::mem::replace(&mut self.table, table.clone())) != epochs(table) {
            self.gathering.iter_mut().for_each(|gathering| gathering.handle_table(table));
            self.sweep.handle_loss();
        }
        if self.is_covered() {
            self.census = None;
        }
    }

    fn handle_relink(&mut self, _: &mut Context) {
        self.gathering.iter_mut().for_each(Gathering::handle_relink);
        self.sweep.handle_loss();
    }

    fn handle_tick(&mut self, context: &mut Context) -> bool {
        self.backup.iter_mut().for_each(|backup| backup.handle_tick(context));
        self.sweep.handle_tick();
        self.census.iter_mut().for_each(Census::handle_tick);
        std::mem::take(&mut self.has_progressed)
    }

    #[inline]
    fn poll(&mut self, context: &mut Context) -> bool {
        let worked = self.tend_backup(context);
        self.account(context);
        if !self.is_loaded() || self.charge.is_unfit() {
            return worked;
        }
        if self.gathering.is_some() {
            return worked | self.gather(context);
        }
        if self.census.is_some() {
            return worked | self.take_census(context);
        }
        if !self.is_built
            && self.backup.as_ref().is_none_or(|backup| backup.committed() >= self.gathered)
        {
            debug!(epoch = %self.epoch, entries = self.tree.len(), "built an indexlet");
            (self.is_built, context.shared.has_news) = (true, true);
            self.sweep.handle_loss();
        }
        worked | self.sift(context)
    }

    #[inline]
    fn partition_log(&mut self) -> Option<&mut PartitionLog> {
        self.backup.as_mut()
    }

    #[inline]
    fn is_unfit(&self) -> bool {
        self.charge.is_unfit()
    }

    fn is_sweeping(&self) -> bool {
        self.sweep.is_on()
    }

    fn report(&self, findings: &mut Vec<Finding>) {
        self.backup.iter().for_each(|backup| backup.report(findings));
        let duplicate = self.census.as_ref().and_then(|census| census.duplicate.clone());
        findings.extend(duplicate.map(|why| Finding::Misfit(self.table.id, self.index, why)));
        findings.extend((self.is_built && !self.is_serving).then_some(Finding::Built(self.epoch)));
        let is_large = self.tree.bytes() as u64 > self.spec.split_bytes;
        if self.is_serving && is_large && self.tree.len() >= SPLIT_ENTRIES_MIN {
            findings.extend(self.split_key().map(|key| Finding::Oversize(self.epoch, key)));
        }
    }
}
