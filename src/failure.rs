//! How a command that has failed says so.

use std::fmt;
use std::io::{self, Write};

use serde_json::json;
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
macro_rules! reword {
    ($error:ident, $text:literal) => {
        anyhow::Error::new($crate::failure::Reworded(format!($text), $error.into()))
    };
}
pub(crate) use reword;

/// Of flags that do not go together. It ends the command as the parser's own errors do.
pub fn usage(text: impl fmt::Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{text}\n")).into()
}

fn client_error(failure: &anyhow::Error) -> Option<&Error> {
    failure.chain().find_map(|cause| match cause.downcast_ref() {
        Some(Reworded(_, inner)) => client_error(inner),
        None => cause.downcast_ref(),
    })
}

/// With `--json`, a second line has the kind and the fate for a program.
pub fn tell(failure: &anyhow::Error, is_json: bool) {
    let _ = writeln!(io::stderr(), "error: {failure:#}");
    if is_json {
        let error = client_error(failure);
        let kind = format!("{:?}", error.map_or(ErrorKind::Other, Error::kind));
        let fate = error.and_then(Error::fate).map(|fate| format!("{fate:?}"));
        let _ = writeln!(
            io::stderr(),
            "{}",
            json!({"kind": kind, "fate": fate, "message": format!("{failure:#}")})
        );
    }
}
