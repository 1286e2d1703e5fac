//! Flow files, and the tasks that they make.
//!
//! This crate is internal, and does no I/O. [`Plan::parse`] turns a file into [`Operator`]s with their
//! logic compiled, or into the first [`Mistake`]. Operators that are chained make a [`Stage`], which
//! runs as one or more tasks. An [`Update`] says which operators of two plans have to switch together.

mod carry;
mod cover;
mod file;
mod graph;
mod inference;
pub mod limits;
mod mermaid;
mod operator;
mod properties;
mod section;
mod source;
mod stages;
mod stateful;
mod update;

pub use carry::{Instruction, Rewind};
pub use cover::{Component, Graph};
pub use operator::{Aggregate, Carry, Fold, Join, Logic, Operator, Output, Sink, Standby, Top};
pub use properties::{Contents, Properties, Sources};
pub use section::{Mistake, is_word};
pub use source::{Origin, Source, Start, Timing};
pub use stages::{Channel, Stage};
pub use update::{Method, Update};

use tailrace_wire::time::TimeReset;

pub struct Plan {
    pub name: String,
    /// Whether every entry records its task's progress, so that no output repeats.
    pub is_precise: bool,
    /// The memory at which a task's state takes nothing new.
    pub state_bytes_max: u64,
    /// Whether `7` and `"7"` are two keys, as they are in state of version 1.
    pub has_typed_keys: bool,
    /// Those that it corrects timestamps by. A replay must use the same, so only a restart changes them.
    pub time_resets: Vec<TimeReset>,
    /// Each comes after its inputs.
    pub operators: Vec<Operator>,
    /// Likewise. Tasks are numbered through them.
    pub stages: Vec<Stage>,
}

/// What a flow file refers to.
pub trait Surroundings {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String>;

    /// How many a table has.
    fn tablets(&mut self, table: &str) -> Result<usize, String>;

    /// Of a table that is there.
    fn key_field(&mut self, table: &str) -> Option<String>;
}

impl Plan {
    pub fn order(&self) -> Vec<String> {
        self.operators.iter().map(|operator| operator.name.clone()).collect()
    }

    pub fn errors_stream(&self) -> String {
        format!("{}.errors", self.name)
    }
}
