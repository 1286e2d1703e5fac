//! Looking at a group, and deleting it, without being one of its workers.

use tailrace_client_machines::script::Log;
use tailrace_client_machines::{Extension, Failure};
use tailrace_wire::Refusal;
use tailrace_wire::catalog::Amendment;

use crate::hold;
use crate::names::Group;
use crate::replica::Replica;
use crate::state::State;

/// `None` if the group is only half made, or half deleted.
pub async fn load<X: Extension + 'static>(
    log: &Log<X>,
    group: &Group,
) -> Result<Option<State>, Failure> {
    let Some(stream) = log.find_stream(group.command_stream()).await? else { return Ok(None) };
    let mut replica = Replica::new(stream);
    let loaded = log.until(move |context| {
        let result = loop {
            match replica.poll(context) {
                Some(Err(failure)) => break Err(failure),
                _ if replica.has_caught_up() => break Ok(replica.state().cloned()),
                Some(Ok(_)) => {}
                None => return None,
            }
        };
        replica.close(context);
        Some(result)
    });
    match loaded.await {
        Err(Failure::Refused(Refusal::NoSuchStream)) => Ok(None),
        loaded => loaded,
    }
}

/// Returns whether there was any of it. Its commands go first, since that stops its workers from keeping the cursor.
pub async fn delete<X: Extension + 'static>(log: &Log<X>, group: &Group) -> Result<bool, Failure> {
    let (commands, cursor) =
        (log.find_stream(group.command_stream()).await?, hold::find(log, group).await?);
    let (guard, name) = (log.find_stream(group.guard_stream()).await?, group.cursor());
    let streams = [commands, guard].into_iter().flatten().map(|stream| (stream, Amendment::Delete));
    for (stream, amendment) in streams.chain([(group.source, Amendment::DeleteCursor(&name))]) {
        match log.amend(stream, amendment).await {
            Ok(()) | Err(Failure::Refused(Refusal::NoSuchStream)) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(commands.is_some() || cursor.is_some())
}
