//! A group's settings, and those that one worker chooses.
//!
//! ```text
//! 0             8            16             20           24
//! ┌─────────────┬────────────┬──────────────┬────────────┬──────────────────────────┐
//! │ ack_wait_ns │ backoff_ns │ attempts_max │ is_ordered │ Name of the dead letters │
//! └─────────────┴────────────┴──────────────┴────────────┴──────────────────────────┘
//! ```

use tailrace_wire::catalog::{put_name, take_name};
use tailrace_wire::limits::{is_system_stream, stream_name};
use tailrace_wire::{Malformed, Objection, Offset, Refusal, take};
use zerocopy::IntoBytes;

use crate::limits::{DOUBLINGS_MAX, MILLISECOND_NS, SECOND_NS};
use crate::names::Group;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub ack_wait_ns: u64,
    pub backoff_ns: u64,
    pub attempts_max: u32,
    pub is_ordered: bool,
    /// A valid name of a stream.
    pub dead_letters: String,
}

impl Settings {
    /// How long after its claim a record may reach the program. A lease lasts this much longer than the wait for its
    /// acknowledgement, so the program has all of that.
    pub(crate) fn grace_ns(&self) -> u64 {
        (self.ack_wait_ns / 4).clamp(250 * MILLISECOND_NS, SECOND_NS)
    }

    /// The wait after a record has been refused at this attempt.
    pub(crate) fn delay_ns(&self, attempt: u32) -> u64 {
        self.backoff_ns.saturating_mul(1 << attempt.saturating_sub(1).min(DOUBLINGS_MAX))
    }

    pub(crate) fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice([self.ack_wait_ns, self.backoff_ns].as_bytes());
        bytes.extend_from_slice([self.attempts_max, self.is_ordered.into()].as_bytes());
        put_name(bytes, Some(&self.dead_letters));
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let ([ack_wait_ns, backoff_ns], [attempts_max, is_ordered]) =
            (take::<[u64; 2]>(bytes)?, take::<[u32; 2]>(bytes)?);
        let dead_letters = take_name(bytes)?.into();
        Ok(Self {
            ack_wait_ns,
            backoff_ns,
            attempts_max,
            is_ordered: is_ordered != 0,
            dead_letters,
        })
    }
}

/// Where a new group begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    First,
    At(Offset),
    Tail,
}

/// What a worker leaves open stays as its group has it, or for a new group gets the default.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub ack_wait_ns: Option<u64>,
    pub backoff_ns: Option<u64>,
    pub attempts_max: Option<u32>,
    pub is_ordered: bool,
    pub dead_letters: Option<String>,
    pub start: Start,
    /// Whether the worker goes on past the tail.
    pub follows: bool,
}

impl Choices {
    /// The settings that a new group would have.
    pub(crate) fn founding(&self, group: &Group) -> Result<Settings, Objection> {
        let defaults = Settings {
            ack_wait_ns: 30 * SECOND_NS,
            backoff_ns: SECOND_NS,
            attempts_max: 5,
            is_ordered: self.is_ordered,
            dead_letters: format!("{}.{}.dead", group.source_name, group.name),
        };
        let settings = self.applied_to(&defaults)?;
        let name = &settings.dead_letters;
        let fault = if settings.ack_wait_ns == 0 {
            "the wait for an acknowledgement must be longer than zero".into()
        } else if settings.attempts_max == 0 {
            "a record needs at least one attempt".into()
        } else if *name == group.source_name {
            "dead letters cannot go to the stream that they come from".into()
        } else if stream_name(name.as_bytes()).is_err() || is_system_stream(name) {
            format!("{name:?} cannot name a stream: choose another for the dead letters")
        } else {
            return Ok(settings);
        };
        Err(Objection(Refusal::BadDefinition, fault))
    }

    pub(crate) fn applied_to(&self, settings: &Settings) -> Result<Settings, Objection> {
        if self.is_ordered && !settings.is_ordered {
            let text = "the group is not ordered by key, and cannot become so: use a new group";
            return Err(Objection(Refusal::NameTaken, text.into()));
        }
        Ok(Settings {
            ack_wait_ns: self.ack_wait_ns.unwrap_or(settings.ack_wait_ns),
            backoff_ns: self.backoff_ns.unwrap_or(settings.backoff_ns),
            attempts_max: self.attempts_max.unwrap_or(settings.attempts_max),
            is_ordered: settings.is_ordered,
            dead_letters: self.dead_letters.as_ref().unwrap_or(&settings.dead_letters).clone(),
        })
    }
}
