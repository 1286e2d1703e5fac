//! Reading a flow file, with the modules and tables that it names.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tailrace_client::Client;
use tailrace_flow::Files;
use tailrace_flow_plan::{Logic, Mistake, Plan, Sink, Surroundings};
use tailrace_wire::ClusterState;

use super::perform;
use crate::connection::Connection;

/// More than any file may have. The plan names the limit.
const READ_BYTES_MAX: u64 = 2 << 20;

/// It connects only for a table, so most mistakes are found without a cluster.
struct Host<'a> {
    dir: &'a Path,
    connection: &'a Connection,
    client: Option<Client>,
    state: Option<Arc<ClusterState>>,
}

impl Host<'_> {
    fn client(&mut self) -> Result<Client> {
        let client = self.client.take().map_or_else(|| self.connection.connect(), Ok)?;
        Ok(self.client.insert(client).clone())
    }

    fn state(&mut self) -> Result<&ClusterState> {
        let state = match self.state.take() {
            Some(state) => state,
            None => perform(&self.client()?, async |log| Ok(log.wish(None).await?))?,
        };
        Ok(self.state.insert(state))
    }
}

impl Surroundings for Host<'_> {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let (path, mut bytes) = (self.dir.join(path), Vec::new());
        let read =
            File::open(&path).and_then(|file| file.take(READ_BYTES_MAX).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    fn tablets(&mut self, name: &str) -> Result<usize, String> {
        let state = self.state().map_err(|error| error.to_string())?;
        let table = state.tables.named(name).map(|table| table.tablets.len());
        table.ok_or_else(|| {
            format!("there is no table named {name:?}. Make it with `tailrace table create`")
        })
    }

    fn key_field(&mut self, name: &str) -> Option<String> {
        self.state().ok()?.tables.named(name)?.spec.key_field.clone()
    }
}

/// Puts the file's name before a mistake's line.
pub fn locate(path: &Path, error: anyhow::Error) -> anyhow::Error {
    if error.is::<Mistake>() { anyhow!("{}, {error}", path.display()) } else { error }
}

pub fn read(path: &Path, connection: &Connection) -> Result<(Client, Files, Plan)> {
    let mut text = String::new();
    let decoded = |file: File| {
        DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(READ_BYTES_MAX))
    };
    let read = File::open(path).and_then(|file| decoded(file).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let mut host =
        Host { dir: path.parent().unwrap_or(path), connection, client: None, state: None };
    let located = |mistake: Mistake| locate(path, mistake.into());
    let (files, plan) = Files::plan(&text, &mut host).map_err(located)?;
    let client = host.client()?;
    for operator in &plan.operators {
        if let Logic::Sink(Sink::Table { key_field: None, .. }) = &operator.logic {
            return Err(located(
                operator.mistake("its table has no key field, so rows would have no key"),
            ));
        }
    }
    Ok((client, files, plan))
}
