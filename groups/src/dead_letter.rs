//! A record that has had its last attempt, on its way to the dead letters.

use tailrace_wire::limits::VALUE_BYTES_MAX;
use tailrace_wire::record::{Draft, Extras, ExtrasBuilder, Record, encode_entry};
use tailrace_wire::{Refusal, StreamId};

use crate::names::Group;
use crate::state::{Cause, Grant};

#[derive(Clone)]
pub(crate) struct DeadLetter {
    pub grant: Grant,
    /// What its worker has said when it refused it.
    pub reason: Option<String>,
    pub record: Box<[u8]>,
}

impl DeadLetter {
    /// Appends it to `records`. A record that has no room for more headers goes as it is.
    pub fn encode(&self, group: &Group, stream: StreamId, records: &mut Vec<u8>) {
        let draft = Record::parse(&self.record).expect("it has been read as a record").draft();
        let extras = self.extras(group, draft.extras).ok();
        let encoded = extras.as_ref().map(ExtrasBuilder::encoded);
        let encoded =
            encoded.filter(|encoded| encoded.len() + draft.value.len() <= VALUE_BYTES_MAX);
        let extras = Extras { encoded: encoded.unwrap_or(draft.extras.encoded), ..draft.extras };
        encode_entry(records, [Draft { stream, extras, ..draft }].into_iter(), false);
    }

    fn extras(&self, group: &Group, own: Extras) -> Result<ExtrasBuilder, Refusal> {
        let mut extras = ExtrasBuilder::default();
        own.timestamp().map(|time| extras.set_timestamp(time)).transpose()?;
        let reason = self.reason.as_deref().unwrap_or(match self.grant.cause {
            Cause::Overdue => "its worker died, left, or took too long",
            Cause::Refused | Cause::None => "its worker refused it",
        });
        let added = [
            ("tailrace-reason", reason),
            ("tailrace-stream", &group.source_name),
            ("tailrace-group", &group.name),
            ("tailrace-offset", &self.grant.offset.to_string()),
            ("tailrace-attempts", &self.grant.attempt.to_string()),
        ];
        // A dead letter that is tried again has those of its first death.
        let mut kept =
            own.headers().filter(|(name, _)| added.iter().all(|(other, _)| other != name));
        kept.try_for_each(|(name, value)| extras.add_header(name, value))?;
        added
            .iter()
            .try_for_each(|(name, value)| extras.add_header(name, Some(value.as_bytes())))?;
        Ok(extras)
    }
}
