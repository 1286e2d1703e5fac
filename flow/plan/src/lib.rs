//! Flow files, and the tasks that they make.
//!
//! This crate is internal, and does no I/O. [`Plan::parse`] turns a file into [`Operator`]s with their
//! logic compiled, or into the first [`Mistake`]. Operators that are chained make a [`Stage`], which
//! runs as one or more tasks. An [`Update`] says which operators of two plans have to switch together.

mod cover;
mod file;
mod graph;
mod mermaid;
mod operator;
mod section;
mod stages;
mod update;

pub use cover::{Component, Graph};
pub use operator::{
    Aggregate, Fold, Logic, Operator, Origin, Output, Sink, Source, Standby, Start, Window,
};
pub use section::Mistake;
pub use stages::{Channel, Stage};
pub use update::{Carry, Method, Update};

pub struct Plan {
    pub name: String,
    /// Whether every entry records its task's progress, so that no output repeats.
    pub is_precise: bool,
    /// The memory at which a task's state takes nothing new.
    pub state_bytes_max: u64,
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
}

impl Plan {
    pub fn order(&self) -> Vec<String> {
        self.operators.iter().map(|its| its.name.clone()).collect()
    }

    pub fn errors_stream(&self) -> String {
        format!("{}.errors", self.name)
    }
}
