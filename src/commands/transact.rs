//! `tailrace transact`

use std::path::PathBuf;

use anyhow::Result;
use tailrace_text::steps;

use super::append::open;
use crate::connection::Connection;
use crate::output::{counted, note};

const STEPS: &str = r#"Each line is one step:
  {"put": "accounts", "row": {"id": "a", "balance": 5}, "if_version": 7}
  {"delete": "holds", "key": "h1"}
  {"check": "limits", "key": "a", "if_version": 3}
  {"append": "transfers", "key": "a", "value": "text"}
Only a check needs `if_version`, where 0 means no row. An append takes the fields of `append --json`."#;

#[derive(clap::Args)]
#[command(after_help = STEPS)]
pub struct Arguments {
    /// Standard input if it is left out, or is `-`
    file: Option<PathBuf>,
    /// Print a failure also as {"kind", "fate", "message"}
    #[arg(long = "json", id = "json")]
    _json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(Arguments { file, connection, .. }: &Arguments) -> Result<()> {
    let (file, _) = open(file.as_deref())?;
    let count = steps::commit(&connection.connect()?, &file)?;
    note(format_args!("committed {}", counted(count as u64, "step")));
    Ok(())
}
