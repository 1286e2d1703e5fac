//! The payloads of messages about tables.
//!
//! ```text
//! piece   │ length: 2 │ bytes … │
//! row     │ version: 8 │ value_bytes: 4 │ piece: place │ piece: primary key │ value … │
//! ```

use tailrace_wire::{Malformed, take, take_bytes};
use zerocopy::IntoBytes;

use crate::RowVersion;

#[inline]
pub fn put_piece(buffer: &mut Vec<u8>, bytes: &[u8]) {
    put_piece_with(buffer, |buffer| buffer.extend_from_slice(bytes));
}

/// Makes a piece of what `fill` appends.
#[inline]
pub fn put_piece_with<T>(buffer: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    buffer.extend_from_slice(&[0; 2]);
    let start = buffer.len();
    let result = fill(buffer);
    let length = u16::try_from(buffer.len() - start).expect("keys are checked where they come in");
    buffer[start - 2..start].copy_from_slice(length.as_bytes());
    result
}

#[inline]
pub fn take_piece<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = take::<u16>(bytes)?;
    take_bytes(bytes, length.into())
}

/// The items that `take` finds in `bytes`. Ends after the first error.
#[inline]
pub fn each<'a, T>(
    mut bytes: &'a [u8],
    take: impl Fn(&mut &'a [u8]) -> Result<T, Malformed>,
) -> impl Iterator<Item = Result<T, Malformed>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| take(&mut bytes).inspect_err(|_| bytes = &[]))
    })
}

/// A row on its way to a client.
#[derive(Clone, Copy, Debug, Default)]
pub struct PagedRow<'a> {
    /// Zero if a row that was asked for is not there.
    pub version: RowVersion,
    /// In the index by which it was found, if any.
    pub place: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> PagedRow<'a> {
    #[inline]
    pub fn put(&self, buffer: &mut Vec<u8>) {
        buffer.extend_from_slice(self.version.as_bytes());
        buffer.extend_from_slice((self.value.len() as u32).as_bytes());
        put_piece(buffer, self.place);
        put_piece(buffer, self.key);
        buffer.extend_from_slice(self.value);
    }

    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (version, value_bytes) = (take(bytes)?, take::<u32>(bytes)?);
        let (place, key) = (take_piece(bytes)?, take_piece(bytes)?);
        Ok(Self { version, place, key, value: take_bytes(bytes, value_bytes as usize)? })
    }
}
