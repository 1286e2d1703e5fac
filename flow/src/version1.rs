//! What version 1 of the formats has stored, turned into today's as it is read.
//!
//! ```text
//! item     │ length: 4 │ time: 8 │ watermark: 8 │ JSON … │   or   │ 0xffffffff │ Signal: 24 │
//! commit   │ format: 8 │ Facts: 120 │ list of Determinant: 32 │ and on as today … │
//! Mark     │ base: 8 │ Input position: 16 │ Signal: 24 │ has_copies: 8 │ list of Signal │ list of Offset │
//! ```
//!
//! Its records get the position 0, so a task takes them as they come. A replay of what it has committed must
//! close the same windows as it did, or they would be given twice. So its idle channels stay so until their
//! senders speak again, and its sources believe every time that they have already read.

use tailrace_flow_logic::parse_duration;
use tailrace_flow_plan::Sources;
use tailrace_wire::{Malformed, Offset, Position, take, take_bytes};
use toml_edit::{DocumentMut, TableLike, value};
use zerocopy::FromBytes;

use crate::batch::{self, Item, SIGNAL};
use crate::checkpoint::Mark;
use crate::envelope::{Envelope, Role};
use crate::progress::{self, Counts, InputPlace, Progress, Saved, take_list};
use crate::{DefinitionVersion, Files};

/// In a signal: the channel is idle by itself, whatever the others of its source are.
pub(crate) const IDLE: Sources = Sources::MAX;

#[derive(FromBytes)]
#[repr(C)]
struct Signal {
    watermark: i64,
    definition_version: DefinitionVersion,
    drains: u32,
    is_idle: u32,
}

#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
struct InputPosition {
    offset: Offset,
    item: u32,
    determinants: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct Determinant {
    input_position: InputPosition,
    definition_version: DefinitionVersion,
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
    definition_version: DefinitionVersion,
    records_in: u64,
    records_out: u64,
    errors: u64,
    keys: u64,
    state_bytes: u64,
    checkpoint_bytes: u64,
}

const _: () = assert!(size_of::<Signal>() == 24 && size_of::<Facts>() == 120);

impl From<Signal> for batch::Signal {
    fn from(Signal { watermark, definition_version, drains, is_idle }: Signal) -> Self {
        Self {
            watermark,
            definition_version,
            drains,
            idle: if is_idle == 0 { 0 } else { IDLE },
            ..Self::default()
        }
    }
}

impl From<InputPosition> for progress::InputPosition {
    fn from(InputPosition { offset, item, determinants }: InputPosition) -> Self {
        Self { offset, item, determinants, released: 0 }
    }
}

pub(crate) fn items(mut old: &[u8], new: &mut Vec<u8>) -> Result<(), Malformed> {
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

/// The start of a commit.
pub(crate) fn facts_and_determinants(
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
        definition_version: old.definition_version,
        counts: Counts { records_in, records_out, errors, checkpoint_bytes, ahead: 0 },
        believes_until: old.input_position.offset,
        keys: old.keys,
        state_bytes: old.state_bytes,
        ..progress::Facts::default()
    };
    let determinant =
        |Determinant { input_position, definition_version, drains, .. }| progress::Determinant {
            input_position: input_position.into(),
            signal: batch::Signal { definition_version, drains, ..batch::Signal::default() },
        };
    Ok((facts, take_list(bytes)?.into_iter().map(determinant).collect()))
}

/// What follows a mark's base.
pub(crate) fn mark(bytes: &mut &[u8]) -> Result<Mark, Malformed> {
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

/// Writes the defaults that its state depends on into a definition.
pub(crate) fn definition(files: &mut Files) -> Result<(), Malformed> {
    files.has_typed_keys = true;
    let mut file: DocumentMut =
        files.text.parse().map_err(|_| Malformed("a flow's definition that is not TOML"))?;
    let unchanged = file.to_string();
    let mut operators = Vec::from_iter(
        file.iter_mut()
            .filter_map(|(_, all)| all.as_table_like_mut())
            .flat_map(|all| all.iter_mut().filter_map(|(_, own)| own.as_table_like_mut())),
    );
    // A flow that only passes changes to streams gives the same either way.
    let has_state = operators.iter().any(|operator| {
        is_kind(*operator, "aggregate")
            || is_kind(*operator, "join")
            || is_kind(*operator, "wasm")
            || is_kind(*operator, "sink") && setting(*operator, "table").is_some()
    });
    for operator in &mut operators {
        if has_state && is_kind(*operator, "source") && setting(*operator, "table").is_some() {
            operator.insert("as", value("changes"));
            operator.fmt();
        }
        ["window", "slide"].into_iter().for_each(|name| fix_length(*operator, name));
    }
    if file.to_string() != unchanged {
        files.text = file.to_string();
    }
    Ok(())
}

/// Its name as the file spells it, and its text.
fn setting<'a>(operator: &'a dyn TableLike, name: &str) -> Option<(&'a str, &'a str)> {
    let (own, text) = operator.iter().find(|(own, _)| tailrace_flow_plan::is_word(own, name))?;
    Some((own, text.as_str()?))
}

fn is_kind(operator: &dyn TableLike, kind: &str) -> bool {
    setting(operator, "kind").is_some_and(|(_, own)| tailrace_flow_plan::is_word(own, kind))
}

/// Weeks, months and years had fixed lengths, and began at their multiples since 1970.
fn fix_length(operator: &mut dyn TableLike, name: &str) {
    let Some((name, text)) = setting(operator, name) else { return };
    let (name, text) = (name.to_owned(), text.to_lowercase());
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    let is_calendar = units.any(|unit| unit.starts_with(['w', 'y']) || unit.starts_with("mo"));
    if let Some(length) = parse_duration(&text).filter(|_| is_calendar) {
        let fixed = format!("{}s {}ms", length.as_secs(), length.subsec_millis());
        operator.insert(&name, value(fixed.trim_end_matches(" 0ms")));
    }
}
