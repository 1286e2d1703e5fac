//! A tablet's background work: loading, checkpoints, and building local indexes.

use tailrace_tables_session::key::put_entry;
use tailrace_tables_session::note::{Body, DedupRecord, HeldKey, Note};
use tailrace_tables_session::page::each;
use tailrace_tables_session::{EntryId, RowVersion, Stamp, hash};
use tailrace_wire::limits::{KEY_BYTES_MAX, KIB};
use tailrace_wire::{Malformed, items};
use tracing::debug;
use zerocopy::IntoBytes;

use super::Tablet;
use super::intents::{Intent, IntentRow, Stage};
use super::keys::key_in;
use super::rows::Row;
use crate::partition::{Context, Shared};

const SLICE_BYTES: usize = 64 * KIB;

/// What a checkpoint has left to copy.
#[derive(Default)]
pub(super) struct Copying {
    /// As they were when it began.
    records: Option<(Stamp, Vec<DedupRecord>)>,
    intents: Vec<EntryId>,
    from: Option<u64>,
}

/// Stored bytes must not be able to make an entry of any size.
fn check_body(body: &[u8]) -> Result<&[u8], Malformed> {
    let is_sound = |held: HeldKey| held.key.len() <= 2 * KEY_BYTES_MAX + 1;
    let is_sound =
        each(Body::decode(body)?.keys, HeldKey::take).all(|held| held.is_ok_and(is_sound));
    is_sound.then_some(body).ok_or(Malformed("a row whose keys are not sound"))
}

impl Tablet {
    #[inline]
    pub(super) fn load(&mut self, context: &mut Context) -> bool {
        let (now, count_max) = (context.now, context.shared.tuning.dedup_records_max);
        self.log.load(context, |record| {
            let Some((record, note)) = record else {
                (self.rows, self.dedup, self.intents, self.ages) = Default::default();
                return Ok(());
            };
            let (key, version) =
                (record.key().unwrap_or_default(), RowVersion(record.header.offset.next().0));
            let mut change = |version, body: Option<&[u8]>| {
                let new = body.map(check_body).transpose()?.map(|body| Row {
                    hash: hash(key),
                    version,
                    key,
                    body,
                });
                let old = match new {
                    Some(row) => self.rows.put(row),
                    None => self.rows.remove(hash(key), key),
                };
                if self.table.spec.ttl_ns.is_some() {
                    self.ages.replace([old.as_ref().map(|slot| slot.row()), new]);
                }
                Ok::<_, Malformed>(())
            };
            let origin = match note {
                Note::Put(origin, body) => change(version, Some(body)).map(|()| origin)?,
                Note::Delete(origin) => change(version, None).map(|()| origin)?,
                Note::Copy(version, body) => return change(version, Some(body)),
                Note::Intent(head, effect) | Note::IntentCopy(head, effect) => {
                    effect.put().map(check_body).transpose()?;
                    if self.intents.get(head.id).is_none() {
                        let stage = Stage::Prepared { is_inherited: true, is_sought: false };
                        self.intents.add(Intent { head, rows: Vec::new(), stage, since: now });
                    }
                    self.intents.add_row(
                        head.id,
                        IntentRow {
                            hash: hash(key),
                            key: key.into(),
                            effect: effect.map(Vec::from),
                        },
                    );
                    return Ok(());
                }
                Note::Finished(id) => {
                    self.intents.remove(id);
                    return Ok(());
                }
                Note::DedupRecords(horizon, records) => {
                    self.dedup.horizon = self.dedup.horizon.max(horizon);
                    items(records)?.for_each(|record| self.dedup.record(record, now, count_max));
                    return Ok(());
                }
                Note::End(_) => return Ok(()),
                Note::Insert(_) | Note::Remove(_) | Note::Decision(_) => {
                    return Err(Malformed("a record that is no tablet's"));
                }
            };
            if origin.intent().is_none() {
                self.dedup.record(DedupRecord { origin, code: 0, version }, now, count_max);
            }
            Ok(())
        })
    }

    /// Brings its charge up to date, and gives up if it is loading and the budget is spent.
    #[inline]
    pub(super) fn account(&mut self, context: &mut Context) {
        self.charge.set((self.bytes() + self.dedup.bytes()) as u64);
        if self.charge.is_spent() && self.log.is_loading() && self.rows.len() > 0 {
            debug!(name: "PartUnfit", table = %self.table.id, number = self.number, "a partition does not fit the memory");
            self.log.close(context);
            context.shared.remains.push(std::mem::take(&mut self.rows).into_remains());
            (self.dedup, self.intents, self.ages) = Default::default();
            context.shared.has_news = true;
            self.charge.give_up();
        }
    }

    #[inline]
    pub(super) fn checkpoint(&mut self, context: &mut Context) -> bool {
        if self.log.begin_checkpoint(
            (self.rows.bytes() + self.dedup.bytes() + self.intents.bytes(), &self.table),
            context,
        ) {
            let Shared { services, cluster, .. } = &*context.shared;
            let records = self.dedup.save(context.now, |id| services.have_client(cluster, id.0));
            let intents = self
                .intents
                .iter()
                .filter(|intent| intent.is_in_log())
                .map(|intent| intent.head.id)
                .collect();
            self.copying =
                Copying { records: Some((self.dedup.horizon, records)), intents, from: Some(0) };
        }
        let copying = &mut self.copying;
        self.log.copy(context, |log, start, context| {
            if let Some((horizon, records)) = &mut copying.records {
                let slice = records.split_off(
                    records.len().saturating_sub(SLICE_BYTES / size_of::<DedupRecord>()),
                );
                log.append(None, Note::DedupRecords(*horizon, slice.as_bytes()), context);
                copying.records.take_if(|(_, left)| left.is_empty());
                return true;
            }
            if let Some(intent) =
                std::iter::from_fn(|| copying.intents.pop()).find_map(|id| self.intents.get(id))
            {
                debug!(name: "IntentCopied", id = %intent.head.id, "a checkpoint copies an intent");
                for row in &intent.rows {
                    log.stage(Some(&row.key), Note::IntentCopy(intent.head, row.effect.as_slice()));
                }
                log.append_staged(context);
                return true;
            }
            let (mut left, mut bytes) = (context.shared.tuning.slice_rows, 0);
            let Some(from) = copying.from else { return false };
            copying.from = self.rows.visit(from, |row| {
                let is_full = (left == 0 || bytes >= SLICE_BYTES) && row.hash != from;
                if is_full || !log.has_room(context) {
                    return false;
                }
                left = left.saturating_sub(1);
                // Any later commit will outlast the trim by itself.
                if row.version.0 <= start.0 {
                    log.append(Some(row.key), Note::Copy(row.version, row.body), context);
                    bytes += row.body.len();
                }
                true
            });
            copying.from.is_some()
        })
    }

    /// Writes keep a local index up to date from its start, so it is whole when the scan ends.
    #[inline]
    pub(super) fn build(&mut self, context: &mut Context) -> bool {
        let has_failed = |id| self.misfits.iter().any(|&(index, _)| index == id);
        let mut locals = self.locals.iter_mut().filter(|local| !has_failed(local.id));
        let unbuilt = locals
            .find_map(|local| Some((local.unbuilt?, self.table.index(local.id).ok()?, local)));
        let Some((from, index, local)) = unbuilt.filter(|_| {
            self.log.is_open()
                && !self.charge.is_spent()
                && !self.intents.has_writer_below(self.indexed_from)
        }) else {
            return false;
        };
        let (mut left, mut misfit, place) =
            (context.shared.tuning.slice_rows, None, &mut self.scratch.entry);
        local.unbuilt = self.rows.visit(from, |row| {
            if left == 0 && row.hash != from {
                return false;
            }
            left = left.saturating_sub(1);
            match key_in(index, row, &mut self.scratch.key) {
                Ok(Some(held)) => {
                    place.clear();
                    put_entry(place, held.key, row.key, None);
                    local.tree.insert(place);
                }
                Ok(None) => {}
                Err(why) => misfit = Some((index.id, why)),
            }
            misfit.is_none()
        });
        misfit.into_iter().for_each(|(index, why)| self.note_misfit(index, why, context));
        true
    }
}
