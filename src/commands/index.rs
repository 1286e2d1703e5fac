//! `tailrace index`

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::{
    self as client, ErrorKind, Index, IndexPlacement, IndexSpec, IndexStats, PartStats, Row, Table,
};
use tailrace_tables_session::field;
use tailrace_text::reword;
use tailrace_text::tables::{find_table, survey};

use crate::connection::Connection;
use crate::failure::usage;
use crate::output::{list, note, spinner};
use crate::values::{name, size};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Index a field of a table's rows, and wait until the index is ready. The table stays in use
    Create(Create),
    /// List the indexes, with their states and sizes
    List {
        /// Without one, those of all tables
        #[arg(value_parser = name)]
        table: Option<String>,
        /// Print one JSON object for each, with its indexlets
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Split an indexlet of a global index in two, while it serves
    Split {
        /// The key that the second is to start at
        #[arg(long, value_name = "V", allow_hyphen_values = true)]
        at: String,
        #[command(flatten)]
        named: Named,
    },
    /// Move an indexlet of a global index to another node, while it serves
    Move {
        /// Any key that the indexlet has [default: the first indexlet]
        #[arg(long, value_name = "V", allow_hyphen_values = true)]
        at: Option<String>,
        /// The node's id
        #[arg(long, value_name = "NODE")]
        to: u32,
        #[command(flatten)]
        named: Named,
    },
    /// Drop an index. The rows stay
    Drop(Named),
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(value_parser = name)]
    table: String,
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Create {
    /// It may be dotted, as in `address.city`. Where it is missing, null or empty, a row has no entry. Repeat it, each time with a
    /// --type, to sort by several
    #[arg(long = "field", value_name = "PATH", value_parser = name, required = true)]
    fields: Vec<String>,
    /// How the keys sort. Text that spells a number will do for one
    #[arg(long = "type", value_name = "TYPE", required = true)]
    key_types: Vec<KeyType>,
    /// Refuse a row whose key another has
    #[arg(long)]
    unique: bool,
    /// Where the entries are
    #[arg(long, default_value = "global")]
    placement: Placement,
    /// How a global index gets its entries back after a failure
    #[arg(long, default_value = "rebuild")]
    recovery: Recovery,
    /// The memory at which an indexlet splits [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    split_bytes: Option<u64>,
    #[command(flatten)]
    named: Named,
}

#[derive(Clone, Copy, ValueEnum)]
enum KeyType {
    String,
    Integer,
    Float,
}

#[derive(Clone, Copy, ValueEnum)]
enum Placement {
    /// In indexlets, by key, so that a lookup asks few servers
    Global,
    /// Beside each tablet, so that writes are cheaper and a lookup asks all
    Local,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recovery {
    /// From a scan of the table, which costs writes nothing
    Rebuild,
    /// From the log, which is faster and costs each new key an append
    Backup,
}

#[derive(Serialize)]
struct Listed<'a> {
    table: &'a str,
    name: &'a str,
    field: Option<&'a str>,
    #[serde(rename = "type")]
    key_type: String,
    /// All of them, if there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Field<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unique: bool,
    placement: String,
    recovery: String,
    state: &'static str,
    failure: Option<&'a str>,
    entries: u64,
    bytes: u64,
    indexlets: Vec<Indexlet<'a>>,
}

#[derive(Serialize)]
struct Field<'a> {
    field: &'a str,
    #[serde(rename = "type")]
    key_type: String,
}

/// Or one tablet's share of a local index.
#[derive(Serialize)]
struct Indexlet<'a> {
    node: u32,
    start: Option<&'a str>,
    entries: u64,
    bytes: u64,
    reads: u64,
}

impl<'a> From<&'a PartStats> for Indexlet<'a> {
    fn from(part: &'a PartStats) -> Self {
        let &PartStats { node, items: entries, bytes, reads, .. } = part;
        Self { node, start: part.start.as_deref(), entries, bytes, reads }
    }
}

impl<'a> Listed<'a> {
    fn new(
        table: &'a Table,
        IndexStats { index, is_ready, failure, parts, .. }: &'a IndexStats,
    ) -> Self {
        let word = |choice: &dyn std::fmt::Debug| format!("{choice:?}").to_lowercase();
        let fields = index.fields().filter(|_| index.fields().count() > 1);
        Self {
            fields: fields
                .map(|(field, key_type)| Field { field, key_type: word(&key_type) })
                .collect(),
            unique: index.is_unique(),
            table: table.name(),
            name: index.name(),
            field: index.field(),
            key_type: word(&index.key_type()),
            placement: word(&index.placement()),
            recovery: word(&index.recovery()),
            state: match (failure, is_ready) {
                (Some(_), _) => "failed",
                (None, true) => "ready",
                (None, false) => "building",
            },
            failure: failure.as_deref(),
            entries: parts.iter().map(|part| part.items).sum(),
            bytes: parts.iter().map(|part| part.bytes).sum(),
            indexlets: parts.iter().map(Indexlet::from).collect(),
        }
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create(arguments) => create(arguments)?,
        Command::List { table, json, connection } => list_all(table.as_deref(), *json, connection)?,
        Command::Split { at, named } => {
            let (_, index) = named.open()?;
            while_spinning("splitting", || index.split(at.as_str()))?;
            note(format_args!("an indexlet of {} starts at {at}", index.name()));
        }
        Command::Move { at, to, named } => {
            let (_, index) = named.open()?;
            while_spinning("moving", || index.move_indexlet(at.as_deref().map(Into::into), *to))?;
            note(format_args!("the indexlet of {} is on node {to}", index.name()));
        }
        Command::Drop(named) => {
            let (table, index) = named.open()?;
            table.drop_index(&index)?;
            note(format_args!("dropped {} from {}", index.name(), table.name()));
        }
    }
    Ok(())
}

impl Named {
    fn table(&self) -> Result<Table> {
        find_table(&self.connection.connect()?, &self.table)
    }

    fn open(&self) -> Result<(Table, Index)> {
        let table = self.table()?;
        find(&table, &self.name).map(|index| (table, index))
    }
}

/// An index that must exist.
pub fn find(table: &Table, name: &str) -> Result<Index> {
    table.index(name).map_err(|error| match error.kind() {
        ErrorKind::NoSuchIndex => anyhow!(
            "{error}. `tailrace index list` shows the indexes, and `tailrace index create` makes one"
        ),
        _ => error.into(),
    })
}

fn while_spinning<T>(deed: &str, work: impl FnOnce() -> T) -> T {
    let _spinner = spinner(deed);
    work()
}

impl Create {
    fn spec(&self) -> IndexSpec {
        let types = self.key_types.iter().map(|key_type| match key_type {
            KeyType::String => client::KeyType::String,
            KeyType::Integer => client::KeyType::Integer,
            KeyType::Float => client::KeyType::Float,
        });
        let mut fields = self.fields.iter().zip(types);
        let (path, key_type) = fields.next().expect("one is required");
        let spec = IndexSpec::new(&self.named.name, key_type).field(path);
        let spec = fields.fold(spec, |spec, (path, key_type)| spec.then(path, key_type));
        let spec = if self.unique { spec.unique() } else { spec };
        let spec = self.split_bytes.into_iter().fold(spec, IndexSpec::split_bytes);
        match (self.placement, self.recovery) {
            (Placement::Global, Recovery::Rebuild) => spec,
            (Placement::Global, Recovery::Backup) => spec.recovery(client::Recovery::Backup),
            (Placement::Local, _) => spec.placement(IndexPlacement::Local),
        }
    }
}

const SEVERAL: &str = "as in `--field customer --type string --field date --type integer`";

/// A name with a comma is taken for a list, unless some row has such a field.
fn check_commas(table: &Table, paths: &[String]) -> Result<()> {
    for path in paths.iter().filter(|path| path.contains(',')) {
        let has_it = |row: &Row| {
            field::find(row.value(), &[Some(path)]).is_ok_and(|found| found[0].is_some())
        };
        if table.scan().find(|row| row.as_ref().ok().is_none_or(has_it)).transpose()?.is_none() {
            return Err(usage(format_args!(
                "no row has a field named {path:?}. For several fields, repeat the flags, {SEVERAL}"
            )));
        }
    }
    Ok(())
}

fn create(arguments: &Create) -> Result<()> {
    if arguments.fields.len() != arguments.key_types.len() {
        return Err(usage(format_args!("each --field needs a --type of its own, {SEVERAL}")));
    }
    let (table, name) = (arguments.named.table()?, &arguments.named.name);
    check_commas(&table, &arguments.fields)?;
    if let (Placement::Local, Recovery::Backup) = (arguments.placement, arguments.recovery) {
        note("a local index needs no backup: it is rebuilt with its tablet");
    }
    let built = while_spinning("building", || table.create_index(&arguments.spec()));
    built.map_err(|error| match error.kind() {
        ErrorKind::InUse => {
            reword!(error, "{error}. Choose another name, or drop that index first")
        }
        ErrorKind::Invalid if arguments.unique => reword!(error, "{error}. No index was made"),
        ErrorKind::Invalid => {
            reword!(error, "{error}. No index was made: change that row, or choose another --type")
        }
        _ => error.into(),
    })?;
    let stats = table.stats()?;
    let parts = stats.indexes.iter().filter(|index| index.index.name() == name);
    let entries: u64 = parts.flat_map(|index| &index.parts).map(|part| part.items).sum();
    let noun = if entries == 1 { "entry" } else { "entries" };
    note(format_args!("{name} is ready, with {entries} {noun}"));
    if entries == 0 && stats.tablets.iter().any(|tablet| tablet.items > 0) {
        note(format_args!("no row has a value in {:?}: check its spelling", arguments.fields[0]));
    }
    Ok(())
}

fn list_all(only: Option<&str>, json: bool, connection: &Connection) -> Result<()> {
    let client = connection.connect()?;
    let tables = survey(match only {
        Some(name) => vec![find_table(&client, name)?],
        None => client.tables()?,
    })?;
    let listed = tables
        .iter()
        .flat_map(|(table, stats)| stats.indexes.iter().map(|index| Listed::new(table, index)));
    let heads = [
        "TABLE",
        "INDEX",
        "FIELD",
        "TYPE",
        "PLACEMENT",
        "RECOVERY",
        "STATE",
        "PARTS",
        "ENTRIES",
        "SIZE",
    ];
    Ok(list(&Vec::from_iter(listed), json, heads, |listed| {
        let more = || listed.fields.iter().skip(1);
        let types = more().fold(listed.key_type.clone(), |all, own| all + ", " + &own.key_type);
        [
            listed.table.into(),
            listed.name.into(),
            more().fold(listed.field.unwrap_or("-").to_owned(), |all, own| all + ", " + own.field),
            if listed.unique { types + " (unique)" } else { types },
            listed.placement.clone(),
            listed.recovery.clone(),
            listed.state.into(),
            listed.indexlets.len().to_string(),
            listed.entries.to_string(),
            HumanBytes(listed.bytes).to_string(),
        ]
    })?)
}
