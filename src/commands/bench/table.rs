//! Making and filling the table that a benchmark runs on.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use tailrace_client::{
    Client, ErrorKind, IndexPlacement, IndexSpec, KeyType, Recovery, Table, TableSpec, Write,
};

use super::Options;
use super::rows::{PRIMARY_FIELD, RowMaker, UNIQUE_FIELD, changing_field, primary_key};
use crate::connection::stream_name;
use crate::output::{counted, note, progress};

const FILL_IN_FLIGHT: usize = 1024;

#[derive(clap::Args)]
pub struct TableOptions {
    /// The table to use. It is made and filled if need be, and stays [default: named after these flags]
    #[arg(long, value_name = "NAME", value_parser = stream_name)]
    table: Option<String>,
    /// The rows to pick from
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    rows: u32,
    /// The table's tablets [default: two for each node]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    tablets: Option<u16>,
    /// Keep an index's entries in indexlets, or beside each tablet
    #[arg(long, default_value = "global", value_parser = ["global", "local"])]
    index_placement: String,
    /// How a global index gets its entries back after a failure
    #[arg(long, default_value = "rebuild", value_parser = ["rebuild", "backup"])]
    recovery: String,
    #[command(flatten)]
    pub options: Options,
}

impl TableOptions {
    pub fn maker(&self, changing_fields: usize) -> Result<RowMaker> {
        RowMaker::new(self.rows, changing_fields, self.options.size)
    }

    /// Returns the names of the table, and of its index on the unique field.
    pub fn prepare_reads(&self, client: &Client) -> Result<(String, String)> {
        let table = self.open(client, "read")?;
        if !self.is_full(&table)? {
            self.fill(&table, 0)?;
        }
        self.create_index(&table, UNIQUE_FIELD)?;
        Ok((table.name().into(), self.index_name(UNIQUE_FIELD)))
    }

    /// Returns the name of a table that has just so many indexes on fields that a put changes.
    pub fn prepare_puts(&self, client: &Client, indexes: usize) -> Result<String> {
        let table = self.open(client, &format!("put{indexes}"))?;
        let fields = Vec::from_iter((0..indexes).map(changing_field));
        let mut present = table.indexes()?;
        present.retain(|index| index.field() != Some(UNIQUE_FIELD));
        for name in present.iter().map(|index| index.name()) {
            ensure!(
                fields.iter().any(|field| self.index_name(field) == name),
                "the table {:?} has an index {name:?}, which these flags do not ask for. Drop \
                 that, or pass another --table",
                table.name()
            );
        }
        // The rows have only the fields that were indexed when they were written.
        if present.len() < indexes || !self.is_full(&table)? {
            self.fill(&table, indexes)?;
        }
        fields.iter().try_for_each(|field| self.create_index(&table, field))?;
        Ok(table.name().into())
    }

    fn index_kind(&self) -> &str {
        match (self.index_placement.as_str(), self.recovery.as_str()) {
            ("global", "backup") => "backup",
            (placement, _) => placement,
        }
    }

    fn index_name(&self, field: &str) -> String {
        format!("{field}-{}", self.index_kind())
    }

    fn open(&self, client: &Client, purpose: &str) -> Result<Table> {
        let name = self.table.clone().unwrap_or_else(|| {
            let tablets = self.tablets.map(|count| format!("-{count}")).unwrap_or_default();
            let (rows, size, kind) = (self.rows, self.options.size, self.index_kind());
            format!("bench-{purpose}-{rows}x{size}-{kind}{tablets}")
        });
        match client.table(&name) {
            Ok(table) if table.key_field() != Some(PRIMARY_FIELD) => {
                bail!("the table {name:?} was not made by a benchmark. Pass another --table")
            }
            Ok(table) if self.tablets.is_none() => return Ok(table),
            Err(error) if error.kind() != ErrorKind::NoSuchTable => return Err(error.into()),
            _ => {}
        }
        let spec = TableSpec::new(&name).key_field(PRIMARY_FIELD);
        Ok(client.create_table(&self.tablets.into_iter().fold(spec, TableSpec::tablets))?)
    }

    fn is_full(&self, table: &Table) -> Result<bool> {
        let rows: u64 = table.stats()?.tablets.iter().map(|tablet| tablet.items).sum();
        Ok(rows >= u64::from(self.rows))
    }

    fn fill(&self, table: &Table, changing_fields: usize) -> Result<()> {
        note(format_args!("filling {} with {}", table.name(), counted(self.rows.into(), "row")));
        let (mut maker, mut replies) = (self.maker(changing_fields)?, VecDeque::new());
        for row in progress(self.rows.into(), "{pos} rows").wrap_iter(0..self.rows) {
            replies.push_back(table.submit(&Write::put(&primary_key(row), maker.value(row)?))?);
            if replies.len() == FILL_IN_FLIGHT {
                replies.drain(..FILL_IN_FLIGHT / 2).try_for_each(|reply| reply.wait().map(drop))?;
            }
        }
        Ok(replies.into_iter().try_for_each(|reply| reply.wait().map(drop))?)
    }

    fn create_index(&self, table: &Table, field: &str) -> Result<()> {
        let name = self.index_name(field);
        let spec = IndexSpec::new(&name, KeyType::Integer).field(field);
        let spec = match self.index_kind() {
            "local" => spec.placement(IndexPlacement::Local),
            "backup" => spec.recovery(Recovery::Backup),
            _ => spec,
        };
        table.create_index(&spec).with_context(|| format!("cannot make the index {name:?}"))?;
        Ok(())
    }
}
