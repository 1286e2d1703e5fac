//! Appending lines to a stream, as steps of a script.

use tailrace_client_machines::{Answer, Failure, FencingToken, Query, Terms};
use tailrace_flow::{Log, Trouble};
use tailrace_wire::record::Draft;
use tailrace_wire::{Claim, Refusal, StreamId, WriterId};

use crate::time::MS;

/// Fences an earlier life's writer, whose last records could otherwise come late.
pub(super) async fn open(
    log: &Log,
    name: &str,
    life: u32,
) -> Result<(WriterId, StreamId), Trouble> {
    let fencing_token =
        FencingToken { stream: log.stream(name.into()).await?, claim: Claim(1 + u64::from(life)) };
    let Answer::WriterOpened(writer, ..) = log.ask(Query::OpenByEpoch(fencing_token)).await? else {
        unreachable!()
    };
    log.with(move |context| {
        context.session.add_writer(writer);
        context.session.writer(writer).fencing_token = fencing_token;
    })
    .await;
    Ok((writer, fencing_token.stream))
}

pub(super) async fn append(
    log: &Log,
    (writer, stream): (WriterId, StreamId),
    lines: Vec<String>,
) -> Result<(), Failure> {
    let submitted = log.with(move |context| {
        let drafts = lines.iter().map(|line| Draft::new(stream, None, line.as_bytes()));
        context.session.submit(writer, drafts, Terms::default()).expect("it waits for each")
    });
    let entry = submitted.await?.entry;
    loop {
        match log.until(move |context| context.session.writer(writer).result(entry)).await {
            Err((Failure::Refused(Refusal::DiskFull), _)) => log.pause(100 * MS).await,
            result => return result.map_err(|(failure, _)| failure),
        }
        log.with(move |context| context.session.resume(writer)).await;
    }
}
