//! How commands print. Data goes to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tailrace_client::admin::Progress;

pub const BUFFER_BYTES: usize = 256 << 10;

pub type Stdout = BufWriter<StdoutLock<'static>>;

pub fn stdout() -> Stdout {
    BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock())
}

/// Writes one JSON object and a line end.
pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// Tells the user something. Nobody listening is no reason to fail.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// "1 record", "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes rows in columns that line up.
pub fn table<const N: usize>(
    out: &mut impl Write,
    heads: [&str; N],
    rows: &[[String; N]],
) -> io::Result<()> {
    let heads = heads.map(String::from);
    let rows = || [&heads].into_iter().chain(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in rows() {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Prints a list as JSON Lines, or as a table.
pub fn list<T: Serialize, const N: usize>(
    items: &[T],
    json: bool,
    heads: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    let mut out = stdout();
    match json {
        true => items.iter().try_for_each(|item| json_line(&mut out, item))?,
        false => table(&mut out, heads, &Vec::from_iter(items.iter().map(row)))?,
    }
    out.flush()
}

/// A bar that shows only on a terminal, and goes away at the end.
pub fn progress(total: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {counts}, {{eta}} left"));
    let style = style.expect("the template is ours");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// The same, for work whose size is not known.
pub fn spinner(label: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {label}, {{elapsed}}"));
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is ours"));
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner.with_finish(ProgressFinish::AndClear)
}

/// Shows how far an admin call has got. The bar goes away when the teller is dropped.
pub fn progress_teller() -> impl Fn(Progress) + Send + Sync {
    let shown: Mutex<Option<(&str, ProgressBar)>> = Mutex::default();
    move |news| {
        let mut shown = shown.lock().expect("no holder panics");
        let mut bar = |what: &'static str, make: &dyn Fn() -> ProgressBar| {
            shown.take_if(|(shown, _)| *shown != what);
            shown.get_or_insert_with(|| (what, make())).1.clone()
        };
        match news {
            Progress::Waiting(text) => bar("", &|| spinner("{msg}")).set_message(text.to_owned()),
            Progress::Counting { what, done, total } => {
                bar(what, &|| progress(total, &format!("{{pos}} of {{len}} {what}")))
                    .set_position(done)
            }
            Progress::Note(text) => {
                *shown = None;
                note(text);
            }
            _ => {}
        }
    }
}
