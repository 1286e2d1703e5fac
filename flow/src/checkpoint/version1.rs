//! The marks of format 1, turned into today's as they are read.
//!
//! ```text
//! Mark   │ base: 8 │ InputPosition: 16 │ Signal: 24 │ has_copies: 8 │ list of Signal │ list of Offset │
//! ```

use tailrace_wire::{Malformed, take};

use super::Mark;
use crate::batch;
use crate::batch::version1::Signal;
use crate::progress::version1::InputPosition;
use crate::progress::{InputPlace, take_list};

/// What follows a mark's base.
pub(super) fn mark(bytes: &mut &[u8]) -> Result<Mark, Malformed> {
    let (input_position, signal) = (
        take::<InputPosition>(bytes)?.into(),
        batch::Signal { idle: 0, ..take::<Signal>(bytes)?.into() },
    );
    let (has_copies, heard) = (take::<u64>(bytes)? != 0, take_list::<Signal>(bytes)?);
    let heard = Vec::from_iter(heard.into_iter().map(Signal::into));
    let mut mark = Mark {
        input_position,
        signal,
        waiting: vec![InputPlace::MAX; heard.len()],
        heard,
        ..Mark::default()
    };
    (mark.source.has_copies, mark.source.skips) = (has_copies, take_list(bytes)?);
    Ok(mark)
}
