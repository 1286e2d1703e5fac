//! Finding rows by a secondary index.

use std::ops::Bound;

use tailrace_tables_session::key::{KeyRange, after, is_below};
use tailrace_tables_session::limits::FIELDS_MAX;
use tailrace_tables_session::{IndexSpec, Order, Pages};

use super::token::place_of;
use super::{Index, Key, Rows};
use crate::{Error, ErrorKind};

/// Which rows to look up. An end that is not given is open.
///
/// In an index with several fields, [`equal`](Self::equal) and [`and`](Self::and) fix the leading ones, and the ends are those of the next.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Lookup<'a> {
    /// It has room for one too many, so that the index can refuse that.
    leading: [Option<Key<'a>>; FIELDS_MAX + 1],
    from: Bound<Key<'a>>,
    to: Bound<Key<'a>>,
    order: Order,
    token: Option<&'a str>,
    count: u64,
}

impl<'a> Lookup<'a> {
    /// Every row that has a key.
    pub fn all() -> Self {
        let (from, to) = (Bound::Unbounded, Bound::Unbounded);
        Self { leading: [None; _], from, to, order: Order::Ascending, token: None, count: u64::MAX }
    }

    /// The rows with this key, or with this value in the first field.
    pub fn equal(key: impl Into<Key<'a>>) -> Self {
        Self::all().and(key)
    }

    /// Of those, the rows with this value in the next field.
    pub fn and(mut self, key: impl Into<Key<'a>>) -> Self {
        if let Some(free) = self.leading.iter_mut().find(|own| own.is_none()) {
            *free = Some(key.into());
        }
        self
    }

    /// The lowest key.
    pub fn from(self, key: impl Into<Key<'a>>) -> Self {
        Self { from: Bound::Included(key.into()), ..self }
    }

    /// Only keys above this.
    pub fn above(self, key: impl Into<Key<'a>>) -> Self {
        Self { from: Bound::Excluded(key.into()), ..self }
    }

    /// The highest key.
    pub fn to(self, key: impl Into<Key<'a>>) -> Self {
        Self { to: Bound::Included(key.into()), ..self }
    }

    /// Only keys below this.
    pub fn below(self, key: impl Into<Key<'a>>) -> Self {
        Self { to: Bound::Excluded(key.into()), ..self }
    }

    /// Gives the same rows from the highest key down.
    pub fn reverse(self) -> Self {
        Self { order: Order::Descending, ..self }
    }

    /// Goes on behind the row at which [`Rows::token`] was taken, even if that row is gone.
    pub fn after(self, token: &'a str) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Ends after this many rows at most.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }
}

impl Index {
    /// The table whose rows it finds.
    pub fn table(&self) -> &super::Table {
        &self.table
    }

    fn identity(&self) -> [u64; 2] {
        [self.table.id().0, self.id.0.into()]
    }

    /// The rows, by their keys and then by their primary keys. Nothing is asked before the first is.
    ///
    /// A row that has a key in the range for all of the lookup is found, and a row that is found had
    /// its key at some moment of it. None comes twice under one key.
    #[inline]
    pub fn lookup(&self, lookup: Lookup) -> Result<Rows, Error> {
        let mut range = self.range_of(&lookup)?;
        let place = lookup.token.map(|token| self.place_of(token)).transpose()?;
        match (place.clone(), lookup.order) {
            (Some(place), Order::Ascending) => range.from = range.from.max(after(&place)),
            (Some(place), Order::Descending) if is_below(&place, &range.until) => {
                range.until = place
            }
            _ => {}
        }
        let mut rows = self.rows(range, lookup.order, lookup.count);
        rows.place = place.unwrap_or_default();
        Ok(rows)
    }

    #[inline]
    fn range_of(
        &self,
        &Lookup { ref leading, mut from, mut to, .. }: &Lookup,
    ) -> Result<KeyRange, Error> {
        let mut count = leading.iter().flatten().count();
        // An index of one field has no next, so its key stands for both ends.
        if let (1, [Some(key), ..], []) = (count, *leading, &self.spec.more[..]) {
            [from, to] = [from, to]
                .map(|end| if end == Bound::Unbounded { Bound::Included(key) } else { end });
            count = 0;
        }
        let mut fixed = Vec::new();
        for (number, &key) in leading[..count].iter().flatten().enumerate() {
            fixed.append(&mut self.encode(number, key)?);
        }
        let encode = |end| match end {
            Bound::Included(key) => self.encode(count, key).map(Bound::Included),
            Bound::Excluded(key) => self.encode(count, key).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok(IndexSpec::range(&fixed, encode(from)?, encode(to)?))
    }

    fn place_of(&self, token: &str) -> Result<Vec<u8>, Error> {
        place_of(self.identity(), token).ok_or_else(|| {
            Error::new(
                ErrorKind::Invalid,
                format!("that is no token from a lookup in the index {:?}", self.name()),
            )
        })
    }

    #[inline]
    pub(super) fn rows(&self, range: KeyRange, order: Order, count: u64) -> Rows {
        let (client, ids) = (&self.table.client, (self.table.id(), self.id));
        let mut pages = Pages::lookup(&mut client.driver.lock().session, ids, range, count);
        pages.order = order;
        Rows::new(client, pages, self.identity())
    }
}
