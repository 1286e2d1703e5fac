//! Holding a flow to the scope of the token that has defined it.
//!
//! Tasks have every right, and a definition is whatever its client has written. So a worker takes no name and no id in it on trust.

use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_flow_plan::{Logic, Operator, Origin, Plan, Sink};
use tailrace_tables_session::{Tables, tablet_stream};
use tailrace_wire::StreamId;
use tailrace_wire::scope::Scope;

use crate::schema::{Flow, Flows};
use crate::{Log, Trouble, prefix};

const FORGED: &str = "its definition names a stream that is not the flow's";

fn end_of(operator: &Operator) -> Option<&String> {
    match &operator.logic {
        Logic::Source(source) => match &source.origin {
            Origin::Stream(name) | Origin::Table(name) => Some(name),
        },
        Logic::Sink(Sink::Stream(name, _) | Sink::Table { name, .. }) => Some(name),
        _ => None,
    }
}

/// Of all that a plan reads and writes.
pub(crate) fn check_names(plan: &Plan, scope: &Scope) -> Result<(), Trouble> {
    let outside =
        |name: &str| format!("{name:?} is outside the flow's prefixes, which are {:?}", scope.0);
    if let Some(name) =
        [&plan.name, &plan.errors_stream()].into_iter().find(|name| !scope.covers(name))
    {
        return Err(outside(name).into());
    }
    plan.operators.iter().try_for_each(|operator| {
        let name = end_of(operator).map(|name| prefix::of(operator).unwrap_or(name));
        name.filter(|name| !scope.covers(name))
            .map_or(Ok(()), |name| Err(operator.mistake(outside(name)).into()))
    })
}

/// `None` if the stream has been deleted. Its id is never used again.
async fn name_of(log: &Log, id: StreamId) -> Result<Option<String>, Trouble> {
    match log
        .ask(Query::ListStreams { after: StreamId(id.0.saturating_sub(1)), through: id })
        .await?
    {
        Answer::Streams { last_stream, .. } if id == StreamId::LOG || id > last_stream => {
            Err(FORGED.into())
        }
        Answer::Streams { mut page, .. } => Ok(page.pop().map(|listed| listed.name)),
        _ => Err(Failure::UNEXPECTED.into()),
    }
}

pub(crate) async fn check_own(log: &Log, flow: &Flow, id: StreamId) -> Result<(), Trouble> {
    let is_own = name_of(log, id).await?.is_none_or(|name| Flows::owner(&name) == Some(flow.id));
    is_own.then_some(()).ok_or(FORGED.into())
}

/// Each task comes with the streams of its input, its progress and its state.
pub(crate) async fn check_streams(
    log: &Log,
    flow: &Flow,
    scope: &Scope,
    (plan, tasks): (&Plan, Vec<[StreamId; 3]>),
) -> Result<(), Trouble> {
    let state = log.state().await?;
    let is_own_tablet = |name: &String| {
        let mut tables =
            Tables::of(&state).all.iter().filter(|table| scope.covers(&table.spec.name));
        tables.any(|table| {
            (0..table.tablets.len()).any(|number| *name == tablet_stream(table.id, number))
        })
    };
    for (number, [input, progress, saved]) in tasks.into_iter().enumerate() {
        let head = plan.head(plan.stage_of(number));
        check_own(log, flow, progress).await?;
        check_own(log, flow, saved).await?;
        if !matches!(head.logic, Logic::Source(_)) {
            check_own(log, flow, input).await?;
        } else if input != StreamId::LOG || prefix::of(head).is_none() {
            let name = name_of(log, input).await?;
            // Nothing tells whose table it was.
            if name.as_ref().is_some_and(|name| Tables::of(&state).has_outlived(name)) {
                return Err("the table that it reads has been dropped".into());
            }
            name.is_none_or(|name| scope.covers(&name) || is_own_tablet(&name))
                .then_some(())
                .ok_or(FORGED)?;
        }
    }
    Ok(())
}
