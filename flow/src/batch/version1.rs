//! The items of format 1, turned into today's as they are read.
//!
//! ```text
//! item   │ length: 4 │ time: 8 │ watermark: 8 │ JSON … │   or   │ 0xffffffff │ Signal: 24 │
//! ```
//!
//! Its records get the position 0, so a task takes them as they come. A replay of what it has
//! committed must close the same windows as it did, or they would be given twice. So its idle
//! channels stay so until their senders speak again.

use tailrace_flow_plan::Sources;
use tailrace_wire::{Malformed, Position, take, take_bytes};
use zerocopy::FromBytes;

use crate::Revision;
use crate::batch::{self, Item, SIGNAL};
use crate::envelope::{Envelope, Role};

/// In a signal: the channel is idle by itself, whatever the others of its source are.
pub(crate) const IDLE: Sources = Sources::MAX;

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Signal {
    watermark: i64,
    revision: Revision,
    drains: u32,
    is_idle: u32,
}

const _: () = assert!(size_of::<Signal>() == 24);

impl From<Signal> for batch::Signal {
    fn from(Signal { watermark, revision, drains, is_idle }: Signal) -> Self {
        Self {
            watermark,
            revision,
            drains,
            idle: if is_idle == 0 { 0 } else { IDLE },
            ..Self::default()
        }
    }
}

pub(super) fn items(mut old: &[u8], new: &mut Vec<u8>) -> Result<(), Malformed> {
    while !old.is_empty() {
        let item = match take(&mut old)? {
            SIGNAL => Item::Signal(take::<Signal>(&mut old)?.into()),
            length => {
                let [time, watermark] = take::<[i64; 2]>(&mut old)?;
                let envelope = Envelope::regrouped(Role::Event, time, Position(0), time as u32);
                Item::Record { envelope, watermark, packed: take_bytes(&mut old, length as usize)? }
            }
        };
        item.put(new);
    }
    Ok(())
}
