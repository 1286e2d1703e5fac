//! `tailrace flow test`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use tailrace_client::flows::FlowFile;
use tailrace_flow::{Given, Keyed, rehearse};
use tailrace_flow_plan::{Logic, Origin, Plan};
use tailrace_tables_session::field::primary_key;
use tailrace_text::lines::{Lines, Next};
use tailrace_wire::Timestamp;
use tailrace_wire::limits::VALUE_BYTES_MAX;

use crate::commands::append::open;
use crate::output::{counted, note, stdout};

const OUTPUT: &str = "It ends with a drain. Records go to standard output, and errors to standard error. A table gives its rows as they are in the end. \
With several sinks, each line is {\"stream\" or \"table\", \"value\"}.";

#[derive(clap::Args)]
#[command(after_help = OUTPUT)]
pub struct Test {
    /// TOML. The paths of Wasm modules are relative to it
    file: PathBuf,
    /// A stream's records, or a table's rows as JSON, one on each line. FILE may be `-`
    #[arg(long, value_name = "NAME=FILE", value_parser = pair)]
    input: Vec<(String, String)>,
    /// The key of a table that it reads or writes
    #[arg(long, value_name = "TABLE=FIELD", value_parser = pair)]
    key: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).context("it needs a `=`")
}

impl Test {
    fn key_field(&self, table: &str) -> Result<&str> {
        let found = self.key.iter().find(|(name, _)| name == table);
        found.map(|(_, field)| &**field).with_context(|| {
            format!("say which field is the key of the table {table:?}: --key {table}=FIELD")
        })
    }

    /// Each with its key, if it is a row.
    fn read(&self, origin: &Origin, path: &Path) -> Result<Vec<Keyed>> {
        let key_field = matches!(origin, Origin::Table(_))
            .then(|| self.key_field(origin.name()))
            .transpose()?;
        let (file, _) = open(Some(path))?;
        let (mut lines, mut records) = (Lines::open(&file, None, VALUE_BYTES_MAX)?, Vec::new());
        loop {
            match lines.read()? {
                Next::Line(number, line) if !line.trim_ascii().is_empty() => {
                    ensure!(
                        line.len() <= VALUE_BYTES_MAX,
                        "{}, line {number}: it is longer than the limit of 1 MiB",
                        path.display()
                    );
                    let key = key_field.map(|field| primary_key(line, field)).transpose();
                    let key =
                        key.map_err(|why| anyhow!("{}, line {number}: {why}", path.display()))?;
                    records.push((key.map(|key| key.as_bytes().into()), line.into()));
                }
                Next::End => return Ok(records),
                _ => {}
            }
        }
    }

    /// What each `--input` is to the flow.
    fn origins(&self, plan: &Plan) -> Result<Vec<Origin>> {
        let source = |logic: &Logic| {
            if let Logic::Source(source) = logic { Some(source.origin.clone()) } else { None }
        };
        let sources =
            Vec::from_iter(plan.operators.iter().filter_map(|operator| source(&operator.logic)));
        let origin = |(name, _): &(String, String)| {
            let mut either =
                [Origin::Stream(name.clone()), Origin::Table(name.clone())].into_iter();
            let known = Vec::from_iter(sources.iter().map(Origin::name)).join(", ");
            either
                .find(|own| sources.iter().any(|source| source.covers(own)))
                .with_context(|| format!("the flow does not read {name:?}, only {known}"))
        };
        let origins = self.input.iter().map(origin).collect::<Result<Vec<_>>>()?;
        if let Some(bare) =
            sources.iter().find(|source| !origins.iter().any(|origin| source.covers(origin)))
        {
            bail!("the flow reads {0:?}. Give it records: --input {0}=FILE", bare.name());
        }
        Ok(origins)
    }
}

pub fn run(test: &Test) -> Result<()> {
    let plan = FlowFile::read_plan(&test.file, |table| {
        test.key_field(table).map(String::from).map_err(|error| error.to_string())
    })?;
    let read = |(origin, (_, path)): (Origin, &(String, String))| {
        test.read(&origin, Path::new(path)).map(|records| (origin, records))
    };
    let inputs =
        test.origins(&plan)?.into_iter().zip(&test.input).map(read).collect::<Result<Vec<_>>>()?;
    let sinks = plan.operators.iter().filter(|own| matches!(own.logic, Logic::Sink(_))).count();
    let (has_several, mut out, mut written) = (sinks > 1, stdout(), Ok(()));
    let (mut records, mut errors, mut rows) = (0, 0, BTreeMap::new());
    let mut print = |kind: &str, name: &str, value: &[u8]| {
        let value = if value.is_empty() { b"null" } else { value };
        let head = if has_several {
            format!("{{\"{kind}\":{},\"value\":", json!(name))
        } else {
            String::new()
        };
        records += 1;
        if written.is_ok() {
            written = out.write_all(
                &[head.as_bytes(), value, if has_several { b"}\n" } else { b"\n" }].concat(),
            );
        }
    };
    let now = Timestamp(SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as u64);
    let mut report = |error: &[u8]| {
        errors += 1;
        _ = std::io::stderr().write_all(&[error, b"\n"].concat());
    };
    let ran = rehearse(plan, &inputs, now, &mut |given| match given {
        Given::Record(stream, value) => print("stream", stream, value),
        Given::Row(table, row) => match primary_key(row, test.key_field(table).unwrap_or_default())
        {
            Ok(key) => _ = rows.insert((table.to_owned(), key.as_bytes().to_vec()), row.to_vec()),
            Err(why) => report(
                json!({"table": table, "reason": why, "text": String::from_utf8_lossy(row)})
                    .to_string()
                    .as_bytes(),
            ),
        },
        Given::Delete(table, key) => _ = rows.remove(&(table.into(), key.into())),
        Given::Error(error) => report(error),
    });
    ran.map_err(|trouble| anyhow!("{trouble}"))?;
    rows.iter().for_each(|((table, _), row)| print("table", table, row));
    written.and_then(|()| out.flush())?;
    note(format_args!("{} and {}", counted(records, "record"), counted(errors, "error")));
    Ok(())
}
