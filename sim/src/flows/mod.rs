//! Drawn flows, the clients that feed and change them, and the checker of what they write.

mod analytics;
pub(crate) mod commands;
mod compare;
mod files;
mod input;
pub(crate) mod kinds;
mod pieces;
mod records;
mod reference;
pub(crate) mod routines;
mod run;
mod tables;
mod versions;
mod writer;

pub use self::commands::{Written, append, drain, read, start, update};
pub(crate) use self::compare::Comparison;
pub use self::compare::check;
pub(crate) use self::files::VIEW;
pub use self::files::{FlowFile, Recovery};
pub use self::input::{Appended, Change, Input};
pub use self::kinds::Kind;
pub(crate) use self::records::{Records, WALL_MS};
pub(crate) use self::routines::Shared;
pub(crate) use self::run::Run;
