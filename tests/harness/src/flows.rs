//! Running flows on a fleet, through the commands.

use std::collections::VecDeque;
use std::fs;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use serde::Deserialize;
use tailrace_client::{Draft, Read, Transport};

use crate::{Fleet, await_value, text};

/// What `tailrace flow status --json` prints, as far as tests need it.
#[derive(Debug, Deserialize)]
pub struct FlowStatus {
    pub state: String,
    pub version: u32,
    pub tasks: Vec<TaskStatus>,
}

#[derive(Debug, Deserialize)]
pub struct TaskStatus {
    pub operators: Vec<String>,
    pub node: Option<u32>,
    pub standby: Option<u32>,
    pub backlog: u64,
    pub records_in: u64,
    pub errors: u64,
    pub keys: u64,
    pub state_bytes: u64,
    pub checkpoint_bytes: u64,
    pub trouble: Option<String>,
    pub watermark: Option<String>,
    pub idle: bool,
    pub ahead: u64,
    pub held_back_by: Option<String>,
}

impl FlowStatus {
    /// The first that has this operator.
    pub fn task(&self, operator: &str) -> &TaskStatus {
        let found =
            self.tasks.iter().find(|task| task.operators.iter().any(|text| text == operator));
        found.expect("the flow has such an operator")
    }
}

impl Fleet {
    /// Returns the output of a command that has to succeed.
    pub fn done(&self, line: &str) -> Result<String> {
        let output = self.run(line)?;
        ensure!(output.status.success(), "{line}: {}", text(&output.stderr));
        Ok(text(&output.stdout))
    }

    /// Returns its path.
    pub fn flow_file(&self, text: &str) -> Result<String> {
        let name = format!("flow-{:x}.toml", RandomState::new().hash_one(text));
        let path = self.dir.path().join(name);
        Ok(fs::write(&path, text).map(|()| path.display().to_string())?)
    }

    pub fn start_flow(&self, text: &str) -> Result<()> {
        self.done(&format!("flow start {}", self.flow_file(text)?)).map(drop)
    }

    pub fn drain(&self, flow: &str) -> Result<()> {
        self.done(&format!("flow drain {flow} --timeout 60s")).map(drop)
    }

    pub fn flow_status(&self, flow: &str) -> Result<FlowStatus> {
        Ok(serde_json::from_str(&self.done(&format!("flow status {flow} --json --timeout 60s"))?)?)
    }

    pub fn await_flow(
        &self,
        flow: &str,
        what: &str,
        is_so: impl Fn(&FlowStatus) -> bool,
    ) -> Result<FlowStatus> {
        await_value(what, || self.flow_status(flow).ok().filter(&is_so))
    }

    pub fn append(
        &self,
        stream: &str,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<()> {
        let client = self.client(Transport::Tcp)?;
        let (stream, mut writer, mut pending) =
            (client.create_stream(stream)?, client.writer()?, VecDeque::new());
        for value in values {
            pending.push_back(writer.submit(&[Draft::new(&stream, value.as_ref())])?);
            if pending.len() == 4096 {
                pending.drain(..2048).try_for_each(|pending| pending.wait())?;
            }
        }
        Ok(pending.into_iter().try_for_each(|pending| pending.wait())?)
    }

    pub fn read(&self, stream: &str) -> Result<Vec<String>> {
        let client = self.client(Transport::Tcp)?;
        let (mut reader, mut values) =
            (client.read(Read::stream(&client.stream(stream)?))?, Vec::new());
        while let Some(record) = reader.receive()? {
            values.push(text(record.value()));
        }
        Ok(values)
    }
}
