//! What a user does with a flow, as steps of a script.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_flow::{Files, Log, Program, Trouble, admin};
use tailrace_flow_plan::{Method, Plan, Surroundings};
use tailrace_wire::ClusterState;

use super::files::{RESET, VIEW, writes_table};
use super::input::read_stream;
use super::{tables, writer};

/// What a flow has written, and what has been done to it.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub output: Vec<String>,
    /// Those of its table sink, by key.
    pub rows: BTreeMap<String, String>,
    pub errors: Vec<String>,
    pub drains: usize,
    /// Whether an update has made it read its tables again.
    pub has_reread: bool,
    /// The updates that have changed what follows a window, so that a drain's results are given again.
    pub repeating_updates: usize,
    /// Each of its versions, with the operators that it has changed.
    pub updates: Vec<(u32, Vec<String>)>,
}

/// The tables of a cluster. Without one, every table is there and has one tablet.
struct Tables(Option<Arc<ClusterState>>);

impl Surroundings for Tables {
    fn module(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("there are none".into())
    }

    fn tablets(&mut self, name: &str) -> Result<usize, String> {
        let Some(state) = &self.0 else { return Ok(1) };
        Ok(tailrace_tables_session::Tables::of(state)
            .named(name)
            .ok_or("there is no such table")?
            .tablets
            .len())
    }

    fn key_field(&mut self, _: &str) -> Option<String> {
        Some(tables::KEY_FIELD.into())
    }
}

pub(crate) fn parse(text: &str, state: Option<Arc<ClusterState>>) -> (Files, Plan) {
    Files::plan(text, &mut Tables(state)).unwrap_or_else(|why| panic!("{why}\n{text}"))
}

async fn parse_for_cluster(log: &Log, text: &str) -> (Files, Plan) {
    parse(text, Some(log.with(|context| context.session.cluster().clone()).await))
}

pub async fn start(log: &Log, text: &str) -> Result<(), Trouble> {
    let (files, plan) = parse_for_cluster(log, text).await;
    admin::start(log, files, &plan, String::new()).await.map(drop)
}

/// Returns once the update is recorded, if the flow is still at the version that `text` was made `from`.
pub async fn update(
    log: &Log,
    text: &str,
    method: Method,
    from: u32,
) -> Result<Option<Program>, Trouble> {
    match admin::Proposal::new(log, parse_for_cluster(log, text).await, method, None).await? {
        Some(proposal) if proposal.flow.version == from => {
            proposal.submit(log, String::new()).await.map(Some)
        }
        _ => Ok(None),
    }
}

pub async fn read(log: &Log, name: &str) -> Result<Vec<String>, Trouble> {
    Ok(read_stream(log, name).await?.into_iter().map(|record| record.text).collect())
}

pub async fn append(log: &Log, name: &str, lines: &[String]) -> Result<(), Trouble> {
    let writer = writer::open(log, name, u32::MAX).await?;
    for lines in lines.chunks(50) {
        writer::append(log, writer, lines.to_vec()).await?;
    }
    Ok(())
}

/// Resumes the flow if need be, and returns what it has written.
pub async fn drain(log: &Log, name: &str) -> Result<Written, Trouble> {
    let flow = admin::find(log, name).await?;
    admin::resume(log, &flow).await?;
    let number = admin::drain(log, &flow, u64::from(flow.drains) + 1).await?;
    admin::await_drain(log, name, number, u64::MAX).await?;
    written(log, name).await
}

/// What the flow has written so far.
pub(crate) async fn written(log: &Log, name: &str) -> Result<Written, Trouble> {
    let flow = admin::find(log, name).await?;
    let history = admin::history(log, &flow).await?;
    let has_view = writes_table(&history[0].files.text);
    Ok(Written {
        output: read(log, &format!("{name}.out")).await?,
        rows: if has_view { tables::scan(log, VIEW).await? } else { Default::default() },
        errors: read(log, &format!("{name}.errors")).await?,
        drains: flow.drains as usize,
        has_reread: history.iter().any(|version| version.files.text.contains(RESET)),
        repeating_updates: history.iter().filter(|version| version.gives_again).count(),
        updates: history.into_iter().map(|version| (version.version, version.changed)).collect(),
    })
}
