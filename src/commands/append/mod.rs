//! `tailrace append`

mod pipeline;

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use indicatif::ProgressBar;
use tailrace_client::{ErrorKind, Placement};
use tailrace_text::decode::encoding;
use tailrace_text::lines::{Lines, Next};
use tailrace_text::record_lines::{Atomic, Format, Shape, header};
use tailrace_text::reword;

use self::pipeline::Pipeline;
use crate::connection::{Connection, stream_name};
use crate::output::{counted, note, progress};
use crate::values::{placements, separator};

const PROGRESS_LINES: u64 = 1024;

#[derive(clap::Args)]
pub struct Arguments {
    /// It is made if there is none
    #[arg(value_parser = stream_name)]
    stream: String,
    /// Standard input if it is left out, or is `-`
    file: Option<PathBuf>,
    /// Convert the input from this encoding, such as windows-1252, to UTF-8
    #[arg(long, value_name = "LABEL", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Take the objects that `read --json` prints, with their keys, headers and binary values
    #[arg(long, group = "keys")]
    json: bool,
    /// Give every record this key
    #[arg(long, group = "keys")]
    key: Option<String>,
    /// Take what comes before this in each line as the record's key. `\t` is a tab
    #[arg(long, value_name = "TEXT", group = "keys", value_parser = separator)]
    key_separator: Option<String>,
    /// Give every record this header. It may be given again, also with the same name
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// Print {"line": n} as each line is acknowledged
    #[arg(long)]
    acks: bool,
    /// Wait for each record's place in the log, and add its position and offset to the acks
    #[arg(long)]
    eager: bool,
    /// Make the input one entry, so that all of it is appended or none
    #[arg(long)]
    atomic: bool,
    /// Append only if this is the stream's next offset. The input is then one eager entry
    #[arg(long, value_name = "K")]
    if_offset: Option<u64>,
    /// Have the stream to yourself while this runs. It fails if another writer has
    #[arg(long)]
    exclusive: bool,
    /// Like --exclusive, but a writer that has the stream is fenced
    #[arg(long)]
    take_over: bool,
    /// Send records through the sequencers, straight to a shard, or each by its size
    #[arg(long, default_value = "inline", value_parser = placements())]
    placement: Placement,
    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    fn format(&self) -> Result<Format> {
        let shape = match self.key_separator.clone() {
            Some(separator) => Shape::Keyed(separator),
            None if self.json => Shape::Json,
            None => Shape::Value(self.key.clone()),
        };
        Format::new(shape, self.header.clone())
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (file, bar) = open(arguments.file.as_deref())?;
    let format = arguments.format()?;
    let open_lines = || Lines::open(&file, arguments.encoding, format.line_bytes_max());
    // A file is refused before its stream is made or taken over. A pipe may be silent for long.
    let file_lines = file.metadata()?.is_file().then(open_lines).transpose();
    let file_lines =
        file_lines.map_err(|error| reword!(error, "{error:#}. Nothing was appended"))?;
    let client = arguments.connection.connect()?;
    let stream = match arguments.if_offset {
        // A new stream could not meet the condition.
        Some(1..) => super::stream::find(&client, &arguments.stream)?,
        _ => client.create_stream(&arguments.stream)?,
    };
    let writer = match (arguments.take_over, arguments.exclusive) {
        (true, _) => client.take_over(&stream),
        (_, true) => client.exclusive_writer(&stream),
        _ => client.writer(),
    };
    let mut writer = writer.map_err(|error| match error.kind() {
        ErrorKind::InUse => reword!(error, "{error} with --take-over"),
        _ => error.into(),
    })?;
    writer.set_placement(arguments.placement);
    let mut pipeline = Pipeline::new(stream, writer, arguments);
    let lines = file_lines.map_or_else(open_lines, Ok);
    let fed = lines.and_then(|lines| feed(&file, lines, (arguments, &format), &bar, &mut pipeline));
    // What came before a bad line is still appended, and the user is told how far that was.
    let drained = pipeline.drain();
    drop(bar);
    let Pipeline { writer, appended, last_line, acks, .. } = pipeline;
    let appended = counted(appended, "record");
    let blank = drained.and(fed).map_err(|error| match last_line {
        0 => reword!(error, "{error:#}. No line was acknowledged"),
        _ => reword!(error, "{error:#}. Acknowledged: {appended}, through line {last_line}"),
    })?;
    // Every record is safe by now, whatever becomes of the close.
    if let Err(error) = writer.close() {
        note(format_args!("the writer was left open: {error}"));
    }
    let skipped = if blank > 0 {
        format!(", and skipped {}", counted(blank, "blank line"))
    } else {
        String::new()
    };
    if arguments.acks == acks.is_some() {
        note(format_args!("appended {appended} to {}{skipped}", arguments.stream));
    }
    Ok(())
}

pub fn open(path: Option<&Path>) -> Result<(File, ProgressBar)> {
    let path = path.filter(|path| *path != Path::new("-"));
    let shown = path.map_or("standard input".into(), |path| path.display().to_string());
    let file =
        path.map_or_else(|| io::stdin().as_fd().try_clone_to_owned().map(File::from), File::open);
    let file = file.with_context(|| format!("cannot read {shown}"))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "cannot read {shown}: it is a directory");
    let bar = match metadata.is_file() {
        true => progress(metadata.len(), "{binary_bytes} of {binary_total_bytes}"),
        false => ProgressBar::hidden(),
    };
    Ok((file, bar))
}

/// Submits every line, and returns how many were blank.
fn feed(
    mut file: &File,
    mut lines: Lines<&File>,
    (arguments, format): (&Arguments, &Format),
    bar: &ProgressBar,
    pipeline: &mut Pipeline,
) -> Result<u64> {
    let is_endless = !file.metadata()?.is_file();
    let (mut blank, mut atomic) = (0, Atomic::default());
    // Input that may never end is given up when the acks' pipe closes, as in any pipeline.
    while !(is_endless && arguments.acks && pipeline.acks.is_none()) {
        let (number, line) = match lines.read()? {
            Next::Line(number, line) => (number, line),
            Next::Idle => {
                pipeline.drain()?;
                continue;
            }
            Next::End => break,
        };
        let taken = format.parse(line).and_then(|content| match content {
            Some(content) if arguments.atomic || arguments.if_offset.is_some() => {
                atomic.add(number, content)
            }
            Some(content) => pipeline.submit(&[content], &[number]),
            None => {
                blank += 1;
                Ok(())
            }
        });
        taken.with_context(|| format!("line {number}"))?;
        pipeline.make_room()?;
        if !is_endless && number.is_multiple_of(PROGRESS_LINES) {
            bar.set_position(file.stream_position()?);
        }
    }
    if !atomic.lines.is_empty() {
        pipeline.submit(&atomic.contents, &atomic.lines)?;
    }
    Ok(blank)
}
