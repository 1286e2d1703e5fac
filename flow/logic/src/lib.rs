//! What a flow does to one record: CEL [`Expression`]s over JSON [`Value`]s, and Wasm [`Guest`]s.
//!
//! This crate is internal. Nothing in it has I/O, a clock or randomness, and all work is paid for from
//! a [`Scope`], so the same record always gives the same result or the same [`Fault`].

mod expression;
mod guest;
mod json;
mod scope;
mod time;
mod value;

pub use expression::Expression;
pub use guest::{Guest, Harvest};
pub use scope::{Fault, Scope};
pub use time::parse_duration;
pub use value::Value;
