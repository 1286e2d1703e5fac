//! Calls that take several steps. Each is a machine of its own, which its caller keeps and polls.

mod admin;
mod catalog;

use tailrace_wire::RequestId;

pub use self::admin::{CatchingUp, Requesting};
pub use self::catalog::{Amending, CursorListing, Listing, StreamListing};
use crate::Session;

/// A call that is under way. Dropping it without [`Session::end_job`] leaks its requests.
pub trait Job<X> {
    type Output;

    /// Its requests have this [`Topic::Call`](crate::Topic::Call).
    fn topic(&self) -> RequestId;

    /// Takes it as far as it can go. Returns `None` if it has to wait.
    fn poll(&mut self, session: &mut Session<X>) -> Option<Self::Output>;
}
