//! Scopes: the names that a token may use.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::StreamId;
use crate::limits::{PREFIXES_MAX, is_system_stream, stream_name};

/// The names that start with one of these prefixes. No system's name does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope(pub Arc<[String]>);

/// What a scope allows with a stream or a cursor, as far as the token's rights go. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    /// It can be found by its name, and nothing more.
    Find,
    Read,
    /// Its writer can be fenced, by opening another that cannot append.
    Fence,
    Full,
}

/// Whose one of the system's streams or cursors is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Belonging<'a> {
    /// It goes with a stream of this name, or with what a service has under it.
    Named(&'a str, Access),
    /// It is read by a job of this name, which writes within that scope, or with none anywhere. So only a scope that
    /// includes the job's may write to it. Another that covers the name may stop the job.
    Job(&'a str, Option<&'a Scope>),
    /// It goes with this stream in every way.
    Stream(StreamId),
    /// Anyone may append short records to it, and nobody reads it.
    Shared,
    /// Only a later state can tell.
    Unknown,
}

impl Scope {
    pub fn check(&self) -> Result<(), String> {
        let is_bad = |own: &&String| stream_name(own.as_bytes()).is_err() || is_system_stream(own);
        match self.0.iter().find(is_bad) {
            Some(bad) => Err(format!(
                "{bad:?} is no prefix: one is 1 to 255 bytes without control characters, and does not start with `_`"
            )),
            None if self.0.len() > PREFIXES_MAX => {
                Err(format!("a token has {PREFIXES_MAX} prefixes at most"))
            }
            None => Ok(()),
        }
    }

    #[inline]
    pub fn covers(&self, name: &str) -> bool {
        self.0.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Whether it covers every name that `other` does. `None` covers all.
    pub fn includes(&self, other: Option<&Self>) -> bool {
        other.is_some_and(|other| other.0.iter().all(|prefix| self.covers(prefix)))
    }
}
