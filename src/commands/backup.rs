//! `tailrace backup`, `restore` and `salvage`

use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanBytes;
use tailrace_client::admin::BackupInfo;
use tailrace_node::Salvaged;

use crate::connection::Connection;
use crate::output::{counted, note};

pub fn take(dir: &Path, connection: &Connection) -> Result<()> {
    let BackupInfo { records, bytes, tail, .. } = connection.admin()?.backup(dir)?;
    let (records, size) = (counted(records, "record"), HumanBytes(bytes));
    note(format_args!("backed up {records} ({size}), which is all below position {tail}"));
    Ok(())
}

pub fn restore(dir: &Path, connection: &Connection) -> Result<()> {
    let backup = connection.admin()?.restore(dir)?;
    let [records, tables, flows] = counts(&backup);
    note(format_args!("restored {records}, {tables} and {flows}, as of {}", backup.taken));
    Ok(())
}

pub fn salvage(dirs: &[PathBuf], backup: &Path) -> Result<()> {
    let Salvaged { backup, streams, is_whole, notes } = tailrace_node::salvage(dirs, backup)?;
    let ([records, tables, flows], streams) = (counts(&backup), counted(streams, "stream"));
    let (how_much, tail) = (if is_whole { "all" } else { "part" }, backup.tail);
    note(format_args!(
        "salvaged {records} with {streams}, {tables} and {flows}: {how_much} of the log below position {tail}"
    ));
    notes.into_iter().for_each(note);
    Ok(())
}

fn counts(backup: &BackupInfo) -> [String; 3] {
    [
        counted(backup.records, "record"),
        counted(backup.tables, "table"),
        counted(backup.flows, "flow"),
    ]
}
