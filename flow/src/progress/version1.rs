//! The commits of format 1, turned into today's as they are read.
//!
//! ```text
//! commit   │ format: 8 │ Facts: 120 │ list of Determinant: 32 │ and on as today … │
//! ```
//!
//! A replay must close the same windows as the first run did, so a source believes every time that
//! it has already read.

use tailrace_wire::{Malformed, Offset, take};
use zerocopy::FromBytes;

use crate::progress::{self, Counts, Progress, Saved, take_list};
use crate::{Revision, batch};

#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub(crate) struct InputPosition {
    offset: Offset,
    item: u32,
    determinants: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct Determinant {
    input_position: InputPosition,
    revision: Revision,
    drains: u32,
    zero: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct Facts {
    input_position: InputPosition,
    outputs: u64,
    saved_input_position: InputPosition,
    saved_base: Offset,
    saved_bytes: u64,
    run: u32,
    drains: u32,
    revision: Revision,
    records_in: u64,
    records_out: u64,
    errors: u64,
    keys: u64,
    state_bytes: u64,
    checkpoint_bytes: u64,
}

const _: () = assert!(size_of::<Facts>() == 120);

impl From<InputPosition> for progress::InputPosition {
    fn from(InputPosition { offset, item, determinants }: InputPosition) -> Self {
        Self { offset, item, determinants, released: 0 }
    }
}

/// The start of a commit.
pub(super) fn facts_and_determinants(
    bytes: &mut &[u8],
) -> Result<(progress::Facts, Vec<progress::Determinant>), Malformed> {
    let old: Facts = take(bytes)?;
    let Facts { records_in, records_out, errors, checkpoint_bytes, .. } = old;
    let facts = progress::Facts {
        progress: Progress { input_position: old.input_position.into(), outputs: old.outputs },
        saved: Saved {
            input_position: old.saved_input_position.into(),
            base: old.saved_base,
            bytes: old.saved_bytes,
        },
        run: old.run,
        drains: old.drains,
        revision: old.revision,
        counts: Counts { records_in, records_out, errors, checkpoint_bytes, ahead: 0 },
        believes_until: old.input_position.offset,
        keys: old.keys,
        state_bytes: old.state_bytes,
        ..progress::Facts::default()
    };
    let determinant =
        |Determinant { input_position, revision, drains, .. }| progress::Determinant {
            input_position: input_position.into(),
            signal: batch::Signal { revision, drains, ..batch::Signal::default() },
        };
    Ok((facts, take_list(bytes)?.into_iter().map(determinant).collect()))
}
