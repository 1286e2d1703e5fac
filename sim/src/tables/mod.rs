//! The simulated table, and the clients that use it.

pub(crate) mod rows;
pub(crate) mod transactor;
mod user;

pub(crate) use self::user::{Call, Habits, User, drain_pages};
