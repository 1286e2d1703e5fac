//! A failure in words for a person, with its kind and fate for a program.

use std::fmt;

use serde_json::{Value, json};
use tailrace_client::{Error, ErrorKind};

/// A failure in new words, which are all that is printed of it.
#[derive(Debug)]
pub struct Reworded(pub String, pub anyhow::Error);

impl fmt::Display for Reworded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Reworded {}

/// Like `anyhow!`, and keeps the kind and the fate of the error that it is given first.
#[macro_export]
macro_rules! reword {
    ($error:ident, $text:literal) => {
        anyhow::Error::new($crate::failure::Reworded(format!($text), $error.into()))
    };
}

pub fn client_error(failure: &anyhow::Error) -> Option<&Error> {
    failure.chain().find_map(|cause| match cause.downcast_ref() {
        Some(Reworded(_, inner)) => client_error(inner),
        None => cause.downcast_ref(),
    })
}

/// `{"kind", "fate", "message"}`. The kind is `otherwise` unless the client has given one.
pub fn as_json(failure: &anyhow::Error, otherwise: ErrorKind) -> Value {
    let error = client_error(failure);
    let kind = format!("{:?}", error.map_or(otherwise, Error::kind));
    let fate = error.and_then(Error::fate).map(|fate| format!("{fate:?}"));
    json!({"kind": kind, "fate": fate, "message": format!("{failure:#}")})
}
