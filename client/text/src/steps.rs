//! A transaction as one step a line.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use tailrace_client::{Client, Error, Stream, Table, Transaction, Write};
use tailrace_tables_session::field;
use tailrace_tables_session::limits::TRANSACTION_BYTES_MAX;
use tailrace_wire::limits::{ENTRY_BYTES_MAX, stream_name};

use crate::json_record::{self, Content, cause_of};
use crate::lines::{Lines, Next, Source};
use crate::reword;
use crate::rows::one_line;
use crate::tables::{find_table, key_field};

/// JSON may spell each byte with six.
const INPUT_BYTES_MAX: usize = 6 * (TRANSACTION_BYTES_MAX + ENTRY_BYTES_MAX);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenRow<'a> {
    put: Option<String>,
    delete: Option<String>,
    check: Option<String>,
    #[serde(borrow)]
    row: Option<&'a RawValue>,
    #[serde(rename = "key")]
    _key: Option<serde::de::IgnoredAny>,
    if_version: Option<u64>,
}

enum Step {
    /// Without a value it is a delete.
    Write {
        table: Table,
        key: Vec<u8>,
        value: Option<String>,
        version: Option<u64>,
    },
    Check {
        table: Table,
        key: Vec<u8>,
        version: u64,
    },
    Append {
        stream: String,
        content: Content<'static>,
    },
}

struct Parser {
    client: Client,
    tables: BTreeMap<String, Table>,
}

impl Parser {
    fn table(&mut self, name: &str) -> Result<Table> {
        if !self.tables.contains_key(name) {
            self.tables.insert(name.into(), find_table(&self.client, name)?);
        }
        Ok(self.tables[name].clone())
    }

    fn parse(&mut self, line: &[u8]) -> Result<Step> {
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(line).map_err(|error| {
                anyhow!("{}. Each step is one JSON object on a line of its own", cause_of(error))
            })?;
        ensure!(
            fields.get("if_version").is_none_or(|own| own.get() != "null"),
            "`if_version` is null. Leave it out, or write 0 for no row"
        );
        if let Some(stream) = fields.remove("append") {
            let stream =
                String::deserialize(stream).ok().context("`append` must be a stream's name")?;
            stream_name(stream.as_bytes())?;
            for name in ["key", "value"] {
                let is_text = fields.get(name).is_none_or(|own| own.get().starts_with(['"', 'n']));
                ensure!(is_text, "an append's `{name}` must be text, in quotes");
            }
            let given = serde_json::from_value(serde_json::to_value(fields)?).map_err(cause_of)?;
            return Ok(Step::Append { stream, content: json_record::content_of(given)? });
        }
        let key = || {
            Ok::<_, anyhow::Error>(
                field::primary_key(line, "key")
                    .map_err(|_| anyhow!("it needs a `key`, as text or a number"))?
                    .as_bytes()
                    .to_vec(),
            )
        };
        let GivenRow { put, delete, check, row, if_version: version, .. } =
            serde_json::from_slice(line).map_err(cause_of)?;
        Ok(match (put, delete, check, row) {
            (Some(name), None, None, Some(row)) => {
                let (table, row) = (self.table(&name)?, one_line(row.get()).into_owned());
                let (path, own) = (key_field(&table)?, table.key_of(row.as_bytes())?);
                ensure!(
                    !fields.contains_key("key") || key()? == own,
                    "`key` is not what the row has in {path:?}"
                );
                Step::Write { table, key: own, value: Some(row), version }
            }
            (None, Some(name), None, None) => {
                Step::Write { table: self.table(&name)?, key: key()?, value: None, version }
            }
            (None, None, Some(name), None) => Step::Check {
                table: self.table(&name)?,
                key: key()?,
                version: version.context("a check needs `if_version`")?,
            },
            _ => bail!(
                "a step has just one of `put`, `delete`, `check` and `append`, and only a put has a `row`"
            ),
        })
    }

    fn parse_all(&mut self, mut lines: Lines<impl Source>) -> Result<Vec<Step>> {
        let (mut steps, mut bytes) = (Vec::new(), 0);
        loop {
            match lines.read()? {
                Next::Line(_, line) if line.trim_ascii().is_empty() => {}
                Next::Line(number, line) => {
                    bytes += line.len();
                    ensure!(
                        bytes <= INPUT_BYTES_MAX,
                        "line {number}: the input is past the limits of a transaction"
                    );
                    steps.push(self.parse(line).with_context(|| format!("line {number}"))?);
                }
                Next::Idle => {}
                Next::End => return Ok(steps),
            }
        }
    }
}

impl Step {
    fn take(&self, transaction: &mut Transaction, streams: &BTreeMap<&str, Stream>) {
        match self {
            Self::Write { table, key, value, version } => {
                let write = value
                    .as_ref()
                    .map_or(Write::delete(key), |value| Write::put(key, value.as_bytes()));
                transaction.write(table, &version.iter().copied().fold(write, Write::if_version));
            }
            Self::Check { table, key, version } => transaction.check(table, key, *version),
            Self::Append { stream, content } => {
                transaction.append(content.draft(&streams[stream.as_str()]))
            }
        }
    }
}

/// Commits all steps or none, and returns how many there were. Streams that they append to are made.
pub fn commit(client: &Client, source: impl Source) -> Result<usize> {
    let mut parser = Parser { client: client.clone(), tables: BTreeMap::new() };
    let steps =
        Lines::open(source, None, INPUT_BYTES_MAX).and_then(|lines| parser.parse_all(lines));
    let steps = steps.map_err(|error| reword!(error, "{error:#}. Nothing was written"))?;
    let mut streams = BTreeMap::new();
    for step in &steps {
        if let Step::Append { stream, .. } = step
            && !streams.contains_key(stream.as_str())
        {
            streams.insert(stream.as_str(), client.create_stream(stream)?);
        }
    }
    client.transact(|transaction| {
        steps.iter().for_each(|step| step.take(transaction, &streams));
        Ok::<_, Error>(())
    })?;
    Ok(steps.len())
}
