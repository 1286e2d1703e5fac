//! A row's secondary keys.

use tailrace_tables_session::field::{self, Fields, Paths, quote};
use tailrace_tables_session::note::{Body, HeldKey};
use tailrace_tables_session::page::each;
use tailrace_tables_session::{EntryId, Index, Table};
use tailrace_wire::Malformed;

use super::rows::Row;

/// The key that a stored row has in an index. One from before the index has it worked out, in
/// `buffer`. An error says why the row does not fit.
#[inline]
pub(super) fn key_in<'a>(
    index: &Index,
    row: Row<'a>,
    buffer: &'a mut Vec<u8>,
) -> Result<Option<HeldKey<'a>>, String> {
    let Body { last_index, keys, value } = row.body();
    if index.id <= last_index || index.spec.field.is_none() {
        return Ok(HeldKey::find(keys, index.id));
    }
    buffer.clear();
    index.spec.encode_row(value, buffer).map_err(|why| {
        format!("in the row {:?}, {why}", quote(&String::from_utf8_lossy(row.key)))
    })?;
    Ok((!buffer.is_empty()).then_some(HeldKey { index: index.id, id: EntryId(0), key: buffer }))
}

/// Whether an entry is that of this row.
#[inline]
pub(super) fn holds(
    index: &Index,
    row: Option<Row>,
    (place, id): (&[u8], EntryId),
    buffer: &mut Vec<u8>,
) -> bool {
    let held = row.and_then(|row| key_in(index, row, buffer).ok().flatten());
    held.is_some_and(|held| held.id == id && place.starts_with(held.key))
}

/// Checks the keys that a writer has given.
#[inline]
pub(super) fn check_given(table: &Table, given: &[u8]) -> Result<(), Malformed> {
    each(given, HeldKey::take).try_for_each(|held| {
        let HeldKey { index, key, .. } = held?;
        let index = table.indexes.iter().find(|listed| listed.id == index);
        let rest = index.map(|index| index.spec.split(key)).transpose()?;
        rest.is_none_or(|(_, rest)| rest.is_empty())
            .then_some(())
            .ok_or(Malformed("not an index key"))
    })
}

/// The entries that one attempt gives a row: those of its `keys` that have this id.
#[derive(Clone, Copy)]
pub(super) struct NewEntries<'a> {
    pub hash: u64,
    pub key: &'a [u8],
    pub keys: &'a [u8],
    pub id: EntryId,
}

/// The keys of a row that is to be written.
#[derive(Default)]
pub(super) struct NewKeys {
    /// [`HeldKey`]s.
    pub held: Vec<u8>,
    new: Vec<u8>,
    old: Vec<u8>,
}

impl NewKeys {
    /// A key that the `old` row has keeps its id, and any other gets `id`.
    #[inline]
    pub fn work_out(
        &mut self,
        table: &Table,
        (value, given): (&[u8], &[u8]),
        old: Option<Row>,
        id: EntryId,
    ) -> Result<(), String> {
        self.held.clear();
        let mut paths = Paths::default();
        paths
            .iter_mut()
            .zip(&table.indexes)
            .for_each(|(path, index)| *path = index.spec.field.as_deref());
        let paths = &paths[..table.indexes.len()];
        let has_fields = paths.iter().any(Option::is_some);
        let fields = if has_fields { field::find(value, paths) } else { Ok(Fields::default()) };
        for (at, index) in table.indexes.iter().enumerate() {
            self.new.clear();
            let found = match (&index.spec.field, &fields) {
                (None, _) => {
                    self.new.extend_from_slice(
                        HeldKey::find(given, index.id).map_or(&[], |held| held.key),
                    );
                    Ok(())
                }
                (Some(_), Ok(fields)) => {
                    index.spec.encode_found((value, fields[at]), &mut self.new)
                }
                (Some(_), Err(why)) => Err(why.clone()),
            };
            // An index that is on its way out stands in no write's way.
            if index.ending.is_none() {
                found?;
            }
            if !self.new.is_empty() {
                let old = old.and_then(|old| key_in(index, old, &mut self.old).ok().flatten());
                let id = old.filter(|old| old.key == self.new).map_or(id, |old| old.id);
                HeldKey { index: index.id, id, key: &self.new }.put(&mut self.held);
            }
        }
        Ok(())
    }
}
