//! Worker groups.

mod commands;
mod faults;
mod library;
