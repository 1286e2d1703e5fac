//! How a command that has failed says so.

use std::fmt;
use std::io::{self, Write};

use tailrace_client::ErrorKind;
use tailrace_text::failure::as_json;

/// Of flags that do not go together. It ends the command as the parser's own errors do.
pub fn usage(text: impl fmt::Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{text}\n")).into()
}

/// With `--json`, a second line has the kind and the fate for a program.
pub fn tell(failure: &anyhow::Error, is_json: bool) {
    let _ = writeln!(io::stderr(), "error: {failure:#}");
    if is_json {
        let _ = writeln!(io::stderr(), "{}", as_json(failure, ErrorKind::Other));
    }
}
