//! What a slot's stream holds.
//!
//! ```text
//! entry    │ a partition's record … │ piece … │
//! pieces   │ format: 1 │ note … │
//! ```
//!
//! The notes of one entry are cut into *pieces*, which are the values of its last records. Each note is in the format of
//! `postcard`, so variants and fields keep their order for good. All but [`Note::Batch`] say what is so, and may be repeated.

use serde::{Deserialize, Serialize};
use tailrace_wire::{Malformed, StreamId};

use crate::producers::History;
use crate::{Batch, Sender};

const FORMAT: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// The records just ahead of this one, in its entry, are that batch.
    Batch(Sender, Batch),
    Sender(Sender, History),
    /// Producers below this serial number may have been forgotten.
    RememberedFrom(u64),
    Generation(String, Generation),
    /// `None` deletes an offset.
    Offsets(String, Vec<(StreamId, Option<Committed>)>),
    GroupDeleted(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    pub metadata: String,
}

/// A group as it is once its leader has given out the partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    /// Of a static member.
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: u32,
    pub rebalance_timeout_ms: u32,
    /// The one that it prefers is first.
    pub protocols: Vec<Protocol>,
    pub assignment: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    pub name: String,
    pub metadata: Vec<u8>,
}

impl Protocol {
    /// The topics that a consumer subscribes to. Every version of its metadata starts with those.
    pub fn topics(&self) -> Option<Vec<&str>> {
        let (&[_, _, count @ ..], mut rest) = self.metadata.split_first_chunk::<6>()?;
        let topic = |_| {
            let (&length, after) = rest.split_first_chunk()?;
            let name;
            (name, rest) = after.split_at_checked(u16::from_be_bytes(length).into())?;
            str::from_utf8(name).ok()
        };
        let mut topics: Vec<_> =
            (0..u32::from_be_bytes(count)).map(topic).collect::<Option<_>>()?;
        topics.sort_unstable();
        Some(topics)
    }
}

impl Note {
    /// An entry's pieces, as yet without a note.
    pub fn begin_entry() -> Vec<u8> {
        vec![FORMAT]
    }

    pub fn encode(&self, entry: Vec<u8>) -> Vec<u8> {
        postcard::to_extend(self, entry).expect("a note has no value that postcard lacks")
    }

    /// Takes the pieces of one entry, joined.
    pub fn decode(entry: &[u8]) -> Result<Vec<Self>, Malformed> {
        let Some((&FORMAT, mut rest)) = entry.split_first() else {
            return Err(Malformed("Kafka's notes are of a later format"));
        };
        let mut notes = Vec::new();
        while !rest.is_empty() {
            let taken = postcard::take_from_bytes(rest);
            let (note, after) = taken.or(Err(Malformed("one of Kafka's notes is garbled")))?;
            notes.push(note);
            rest = after;
        }
        Ok(notes)
    }
}
