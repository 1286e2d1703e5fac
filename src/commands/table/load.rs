//! `tailrace table load`

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use encoding_rs::Encoding;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tailrace_client::{Error, Fate, Index, KeyType, Reply, Table, Write};
use tailrace_text::decode::encoding;
use tailrace_text::reword;
use tailrace_text::tables::{find_table, key_field};

use crate::commands::append::open;
use crate::connection::Connection;
use crate::output::{counted, note};
use crate::row_file::{DecimalMark, Fields, Format, Row, RowFile, delimiter};
use crate::values::name;

const IN_FLIGHT_MAX: usize = 2048;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = name)]
    table: String,
    /// Standard input if it is `-`. Cells stay text, and of rows with one key the last wins
    file: PathBuf,
    /// What separates cells, such as ';' or `tab` [default: told from the header]
    #[arg(long, value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The file's encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "LABEL", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Store numbers such as 1.234,5 as 1234.5, in every column but the key
    #[arg(long, group = "decimal")]
    decimal_comma: bool,
    /// Store numbers such as 1,234.5 as 1234.5, in every column but the key
    #[arg(long, group = "decimal")]
    decimal_point: bool,
    /// Skip so many lines, and take the next row that names the key field as the header
    #[arg(long, value_name = "LINES")]
    skip: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    fn format(&self) -> Format {
        let comma = self.decimal_comma.then_some(DecimalMark::Comma);
        Format {
            encoding: self.encoding,
            delimiter: self.delimiter,
            decimal_mark: comma.or(self.decimal_point.then_some(DecimalMark::Point)),
            skip_lines: self.skip,
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (file, bar) = open(Some(&arguments.file))?;
    let table = find_table(&arguments.connection.connect()?, &arguments.table)?;
    let (indexes, pipeline) = (table.indexes()?, RefCell::new(Pipeline::default()));
    let numeric =
        indexes.iter().flat_map(Index::fields).filter(|&(_, key_type)| key_type != KeyType::String);
    let fields = Fields {
        key: key_field(&table)?,
        indexed: indexes.iter().flat_map(Index::fields).map(|(path, _)| path).collect(),
        numeric: numeric.map(|(path, _)| path).collect(),
    };
    let input = bar.wrap_read(Input { file, pipeline: &pipeline });
    let mut rows = RowFile::open(input, &fields, arguments.format())
        .map_err(|error| reword!(error, "{error:#}. No row was loaded"))?;
    let mut feed = || -> Result<()> {
        while let Some(row) = rows.next()? {
            let mut pipeline = pipeline.borrow_mut();
            if pipeline.failure.is_some() {
                break;
            }
            let line = row.line;
            pipeline.submit(&table, &indexes, row).with_context(|| format!("line {line}"))?;
        }
        Ok(())
    };
    let fed = feed();
    let mut pipeline = pipeline.take();
    pipeline.drain();
    bar.finish_and_clear();
    rows.notes().into_iter().for_each(note);
    let loaded = counted(pipeline.loaded, "row");
    let replaced = match pipeline.repeated_keys {
        0 => String::new(),
        count => format!(", of which {count} replaced an earlier row of the file"),
    };
    match (pipeline.failure, fed) {
        (Some(failure), _) => bail!(
            "line {}: {}. Loaded: {loaded} before it{}",
            failure.line,
            failure.error,
            failure.aftermath()
        ),
        (None, Err(error)) => {
            return Err(reword!(error, "{error:#}. Loaded: {loaded} before it, and none after"));
        }
        (None, Ok(())) => note(format_args!("loaded {loaded} into {}{replaced}", table.name())),
    }
    Ok(())
}

/// Sees the rows in flight through before it waits for a slow pipe.
struct Input<'a> {
    file: File,
    pipeline: &'a RefCell<Pipeline>,
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut pipeline = self.pipeline.borrow_mut();
        if poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? == 0 {
            pipeline.drain();
        }
        match pipeline.failure {
            Some(_) => Err(io::Error::other("the load has failed")),
            None => self.file.read(buffer),
        }
    }
}

#[derive(Default)]
struct Pipeline {
    /// Each with its line.
    in_flight: VecDeque<(u64, Reply<u64>)>,
    /// Before any failure.
    loaded: u64,
    failure: Option<Failure>,
    /// Hashes stand in for the keys that were sent, so that long keys take no more memory.
    key_hashes: HashSet<u64>,
    repeated_keys: u64,
}

/// The first row that the cluster did not take, and what became of those in flight behind it.
struct Failure {
    line: u64,
    error: Error,
    loaded: u64,
    in_doubt: u64,
}

impl Failure {
    fn aftermath(&self) -> String {
        match (self.loaded, self.in_doubt) {
            (0, 0) => ", and none after".into(),
            (loaded, 0) => format!(", and {loaded} after it that had been sent already"),
            (loaded, in_doubt) => {
                format!(
                    ", and {loaded} to {} after it that had been sent already",
                    loaded + in_doubt
                )
            }
        }
    }
}

impl Pipeline {
    /// A bad row is found here, and not by its tablet, so that no later one has been sent.
    fn submit(&mut self, table: &Table, indexes: &[Index], Row { line, json }: Row) -> Result<()> {
        let key = table.key_of(json)?;
        indexes.iter().try_for_each(|index| index.check(json))?;
        self.in_flight.push_back((line, table.submit(&Write::put(&key, json))?));
        let key_hash = self.key_hashes.hasher().hash_one(&key);
        self.repeated_keys += u64::from(!self.key_hashes.insert(key_hash));
        if self.in_flight.len() >= IN_FLIGHT_MAX {
            self.complete(IN_FLIGHT_MAX / 4);
        }
        Ok(())
    }

    fn drain(&mut self) {
        self.complete(self.in_flight.len());
    }

    /// Waits for the oldest rows.
    fn complete(&mut self, count: usize) {
        for (line, reply) in self.in_flight.drain(..count) {
            match (reply.wait(), &mut self.failure) {
                (Ok(_), None) => self.loaded += 1,
                (Ok(_), Some(failure)) => failure.loaded += 1,
                (Err(error), None) => {
                    self.failure = Some(Failure { line, error, loaded: 0, in_doubt: 0 })
                }
                (Err(error), Some(failure)) => {
                    failure.in_doubt += u64::from(error.fate() == Some(Fate::Unknown))
                }
            }
        }
    }
}
