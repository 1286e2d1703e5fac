//! What a flow does to one record: CEL [`Expression`]s over JSON [`Value`]s, Wasm [`Guest`]s, and
//! the [`Window`]s that hold its time.
//!
//! This crate is internal. Nothing in it has I/O, a clock or randomness, and all work is paid for from
//! a [`Scope`], so the same record always gives the same result or the same [`Fault`].

mod compare;
mod expression;
mod guest;
mod json;
mod key;
mod number;
mod scope;
mod sketch;
mod sort_key;
mod time;
mod value;
mod window;

pub use expression::Expression;
pub use guest::{Guest, GuestOutput};
pub use scope::{Fault, Scope};
pub use sketch::Bucket;
pub use time::{TimeUnit, parse_duration};
pub use value::Value;
pub use window::Window;
