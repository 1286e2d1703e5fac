//! Raft's log and state machine. Both are small, so each write saves them whole.
//!
//! A vote, an append and a snapshot from the leader wait for the disk. So does a state that changes who is
//! let in, since a node that restarts alone goes by it. So does one that raises the level, since the cores may store
//! what that adds only once no earlier release would start on their files. Whatever else is applied, truncated or purged is
//! saved with the next of those, and until then could be done again.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};

use openraft::storage::{LogFlushed, RaftLogStorage, RaftStateMachine};
use openraft::{
    AnyError, Entry, LogId, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot, SnapshotMeta,
    StorageError, StorageIOError, StoredMembership, Vote,
};
use tailrace_control_machines::Memo;
use tailrace_wire::{Incarnation, Level};
use tokio::sync::{oneshot, watch};

use super::{Saved, State, Types, Voter};
use crate::raft_store::{Contents, RaftStore};

type Stored<T> = Result<T, StorageError<u64>>;
type Write = (Vec<u8>, oneshot::Sender<Result<(), String>>);

#[derive(Clone)]
pub(crate) struct Storage {
    contents: Arc<Mutex<Contents>>,
    disk: mpsc::Sender<Write>,
    committed: watch::Sender<State>,
    remembering: Arc<tokio::sync::Mutex<()>>,
}

impl Storage {
    /// Also returns the thread that writes, which ends with the last clone of the store.
    pub fn start(RaftStore { contents, copies }: RaftStore) -> io::Result<(Self, JoinHandle<()>)> {
        let (disk, writes) = mpsc::channel::<Write>();
        // After one failure, no later sync is trusted.
        let mut health = Ok(());
        let writer = thread::Builder::new().name("control-disk".into()).spawn(move || {
            for (bytes, done) in writes {
                let write =
                    || copies.iter().try_for_each(|copy| copy.write_when_there_is_room(&bytes));
                health = health.and_then(|()| write().map_err(|error| error.to_string()));
                let _ = done.send(health.clone());
            }
        })?;
        let committed = watch::Sender::new(contents.raft.state.clone());
        let (contents, remembering) = (Arc::new(Mutex::new(contents)), Arc::default());
        Ok((Self { contents, disk, committed, remembering }, writer))
    }

    pub fn incarnation(&self) -> Incarnation {
        self.lock().incarnation
    }

    pub fn level(&self) -> Level {
        self.lock().level
    }

    pub fn memo(&self) -> Memo {
        self.lock().memo
    }

    /// It is dropped while the disk is behind, and then goes with the next write.
    pub fn remember(&self, memo: Memo) {
        self.lock().memo = memo;
        if let Ok(turn) = self.remembering.clone().try_lock_owned() {
            let store = self.clone();
            tokio::spawn(async move { drop((store.save().await, turn)) });
        }
    }

    pub fn committed(&self) -> watch::Receiver<State> {
        self.committed.subscribe()
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("a panic ends the process")
    }

    /// Returns whether it has risen.
    fn raise_level(&self, level: Level) -> bool {
        let own = &mut self.lock().level;
        std::mem::replace(own, level.max(*own)) < level
    }

    async fn save(&self) -> Stored<()> {
        let (done, result) = oneshot::channel();
        self.disk.send((self.lock().encode(), done)).expect("the disk's thread outlives the store");
        let result = result.await.expect("the disk's thread answers every write");
        result.map_err(|cause| StorageIOError::write(AnyError::error(cause)).into())
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Stored<Vec<Entry<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let entries = &self.lock().raft.entries;
        Ok(entries.iter().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect())
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        let Saved { purged, entries, .. } = &self.lock().raft;
        let last_log_id = entries.last().map(|entry| entry.log_id).or(*purged);
        Ok(LogState { last_purged_log_id: *purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote<u64>) -> Stored<()> {
        self.lock().raft.vote = Some(*vote);
        self.save().await
    }

    /// A leader that restarts has to be elected again. Its log may be an old copy, and in its old term it
    /// would make other entries under ids that it has used.
    async fn read_vote(&mut self) -> Stored<Option<Vote<u64>>> {
        let contents = self.lock();
        let is_own = |vote: &Vote<u64>| vote.leader_id.voted_for == Some(contents.incarnation.0);
        Ok(contents
            .raft
            .vote
            .map(|vote| Vote { committed: vote.committed && !is_own(&vote), ..vote }))
    }

    async fn append<I>(&mut self, entries: I, flushed: LogFlushed<Types>) -> Stored<()>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        self.lock().raft.entries.extend(entries);
        self.save().await.map(|()| flushed.log_io_completed(Ok(())))
    }

    async fn truncate(&mut self, from: LogId<u64>) -> Stored<()> {
        self.lock().raft.entries.retain(|entry| entry.log_id.index < from.index);
        Ok(())
    }

    async fn purge(&mut self, through: LogId<u64>) -> Stored<()> {
        let saved = &mut self.lock().raft;
        saved.entries.retain(|entry| entry.log_id.index > through.index);
        saved.purged = Some(through);
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for Storage {
    async fn build_snapshot(&mut self) -> Stored<Snapshot<Types>> {
        Ok(self.lock().raft.snapshot())
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> Stored<(Option<LogId<u64>>, StoredMembership<u64, Voter>)> {
        let saved = &self.lock().raft;
        Ok((saved.applied, saved.membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Stored<Vec<bool>>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        let earlier = self.lock().raft.state.clone();
        let results =
            Vec::from_iter(entries.into_iter().map(|entry| self.lock().raft.apply(entry)));
        let Some(state) = self.lock().raft.state.clone().filter(|_| results.contains(&true)) else {
            return Ok(results);
        };
        if self.raise_level(state.level)
            | earlier.is_none_or(|earlier| !earlier.admits_like(&state))
        {
            self.save().await?;
        }
        self.committed.send_replace(Some(state));
        Ok(results)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<State>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<u64, Voter>,
        state: Box<State>,
    ) -> Stored<()> {
        {
            let saved = &mut self.lock().raft;
            (saved.applied, saved.membership) = (meta.last_log_id, meta.last_membership.clone());
            saved.state.clone_from(&state);
        }
        state.iter().for_each(|state| _ = self.raise_level(state.level));
        self.save().await?;
        self.committed.send_replace(*state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot<Types>>> {
        let saved = &self.lock().raft;
        Ok(saved.applied.map(|_| saved.snapshot()))
    }
}
