//! Checks JSON Lines, and names the other shapes that JSON is saved in.

use std::io::Read;

use anyhow::{Result, bail};
use serde::de::IgnoredAny;

use super::Row;
use super::text::{Text, is_array, not_utf8, refuse_array};

/// Whether a file that begins with this line is meant as JSON.
pub fn begins(line: &str) -> bool {
    line.trim_start().starts_with('{') || is_array(line.as_bytes())
}

pub fn next<R: Read>(text: &mut Text<R>) -> Result<Option<Row<'_>>> {
    while text.advance()? {
        if !text.line().text().trim().is_empty() {
            let line = text.line();
            check(line.text(), line.number)?;
            return Ok(Some(Row { line: line.number, json: line.text().trim().as_bytes() }));
        }
    }
    Ok(None)
}

fn check(line: &str, number: u64) -> Result<()> {
    refuse_array(line.as_bytes(), number)?;
    if !line.trim_start().starts_with('{') {
        bail!("line {number}: this is not a JSON object, as other lines are. Fix or remove it");
    }
    match serde_json::from_str::<IgnoredAny>(line) {
        Ok(_) => Ok(()),
        Err(_) if line.contains('\0') => Err(not_utf8(number)),
        Err(error) if error.is_eof() => bail!(
            "line {number}: the JSON is pretty-printed or cut short. \
             Put one whole object on each line, as `jq -c .` does"
        ),
        Err(error) => {
            let cause = error.to_string().replace(" at line 1 column ", " at byte ");
            bail!("line {number}: invalid JSON, {cause}. Put exactly one object on each line")
        }
    }
}
