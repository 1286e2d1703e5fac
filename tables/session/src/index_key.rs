//! The keys of one index, which may be made of several fields.
//!
//! ```text
//! index key     │ the first field's key │ later field … │
//! later field   │ 1 │ its key │    or, if the row has no value there,    │ 2 │
//! ```

use std::ops::Bound;

use tailrace_wire::{Malformed, take};

use crate::IndexSpec;
use crate::field::{self, Paths, quote};
use crate::key::{Key, KeyRange, KeyType, TEXT_BYTES_MAX, take_text};

const PRESENT: u8 = 1;
const ABSENT: u8 = 2;

impl IndexSpec {
    /// Appends the key of a row whose first field has been found, unless that has no value.
    #[inline]
    pub fn encode_found(
        &self,
        (row, first): (&[u8], Option<&str>),
        buffer: &mut Vec<u8>,
    ) -> Result<(), String> {
        let start = buffer.len();
        self.encode_field(
            (self.field.as_deref().unwrap_or_default(), self.key_type),
            first,
            buffer,
        )?;
        if self.more.is_empty() || buffer.len() == start {
            return Ok(());
        }
        self.encode_more(row, start, buffer).inspect_err(|_| buffer.truncate(start))
    }

    pub fn encode_row(&self, row: &[u8], buffer: &mut Vec<u8>) -> Result<(), String> {
        self.encode_found((row, field::find(row, &[self.field.as_deref()])?[0]), buffer)
    }

    fn encode_more(&self, row: &[u8], start: usize, buffer: &mut Vec<u8>) -> Result<(), String> {
        let mut paths = Paths::default();
        paths.iter_mut().zip(&self.more).for_each(|(path, own)| *path = Some(&own.path));
        for (own, found) in self.more.iter().zip(field::find(row, &paths[..self.more.len()])?) {
            let at = buffer.len();
            buffer.push(ABSENT);
            self.encode_field((&own.path, own.key_type), found, buffer)?;
            if buffer.len() > at + 1 {
                buffer[at] = PRESENT;
            }
        }
        match buffer.len() - start {
            ..=TEXT_BYTES_MAX => Ok(()),
            _ => Err(format!(
                "the fields of the index {:?} are past the limit of 2 KiB together",
                self.name
            )),
        }
    }

    #[inline]
    fn encode_field(
        &self,
        (path, key_type): (&str, KeyType),
        found: Option<&str>,
        buffer: &mut Vec<u8>,
    ) -> Result<(), String> {
        field::encode(key_type, found, buffer).map_err(|wanted| {
            let (found, name) = (quote(found.unwrap_or_default()), &self.name);
            format!("{path:?} is {found}, and the index {name:?} needs {wanted}")
        })
    }

    /// Appends what a lookup gives for the field with this number.
    #[inline]
    pub fn encode_given(
        &self,
        number: usize,
        key: Key,
        buffer: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let Some(later) = number.checked_sub(1) else { return self.key_type.encode(key, buffer) };
        buffer.push(PRESENT);
        self.more[later].key_type.encode(key, buffer)
    }

    /// The entries that start with `leading`, and whose next field lies between these. With either end, it must have a value.
    #[inline]
    pub fn range(leading: &[u8], from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> KeyRange {
        if leading.is_empty() {
            return KeyRange::between(from, to);
        }
        let open: &[u8] =
            if (&from, &to) == (&Bound::Unbounded, &Bound::Unbounded) { &[] } else { &[PRESENT] };
        let whole = |end: Bound<Vec<u8>>| match end {
            Bound::Unbounded => Bound::Included([leading, open].concat()),
            end => end.map(|key| [leading, &key].concat()),
        };
        KeyRange::between(whole(from), whole(to))
    }

    /// The key that `bytes` start with, and the rest.
    #[inline]
    pub fn split<'a>(&self, bytes: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), Malformed> {
        self.measure(bytes).map(|(length, _)| bytes.split_at(length))
    }

    /// The key of an entry, if no other row may have it. As in SQL, one that lacks a value equals no other.
    pub fn unique_key<'a>(&self, entry: &'a [u8]) -> Option<&'a [u8]> {
        let (length, is_whole) = self.measure(entry).ok()?;
        (self.is_unique && is_whole).then_some(&entry[..length])
    }

    /// The length of the key that `bytes` start with, and whether it has all its fields.
    #[inline]
    fn measure(&self, bytes: &[u8]) -> Result<(usize, bool), Malformed> {
        let (mut rest, mut is_whole) = (self.key_type.split(bytes)?.1, true);
        for own in &self.more {
            match take(&mut rest)? {
                PRESENT => rest = own.key_type.split(rest)?.1,
                _ => is_whole = false,
            }
        }
        Ok((bytes.len() - rest.len(), is_whole))
    }

    /// Makes `key` the primary key of a place or an entry.
    #[inline]
    pub fn primary_key(&self, place: &[u8], key: &mut Vec<u8>) -> Result<(), Malformed> {
        take_text(KeyType::String.split(self.split(place)?.1)?.0, key);
        Ok(())
    }
}
