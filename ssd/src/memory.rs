//! A disk in memory, for driving the machines without I/O.

use std::collections::BTreeMap;
use std::io;

use tailrace_uring::Buffer;

use crate::disk::{DiskMachine, Done, FileId, Operation, Outcome, Request, StorageError, Volume};

/// Holds only what is durable. A request that is never executed is one that a power loss ate.
#[derive(Clone, Debug, Default)]
pub struct MemoryDisk {
    pub files: BTreeMap<FileId, Vec<u8>>,
    pub bytes_read: usize,
}

impl MemoryDisk {
    pub fn used_bytes(&self) -> usize {
        self.files.values().map(Vec::len).sum()
    }

    pub fn execute(&mut self, Request { file, id, operation }: Request) -> Done {
        let outcome = match operation {
            Operation::Allocate { bytes } => {
                let contents = self.files.entry(file).or_default();
                contents.resize(contents.len().max(bytes as usize), 0);
                Outcome::Allocated(Ok(()))
            }
            Operation::Write { offset, buffer } => {
                if let Some(contents) = self.files.get_mut(&file) {
                    contents.resize(contents.len().max(offset as usize + buffer.len()), 0);
                }
                let range = self.range(file, offset, buffer.len());
                Outcome::Written(range.map(|range| range.copy_from_slice(&buffer)))
            }
            Operation::Read { offset, bytes } => {
                self.bytes_read += bytes;
                let left =
                    self.files.get(&file).map_or(0, Vec::len).saturating_sub(offset as usize);
                let range = self.range(file, offset, bytes.min(left));
                Outcome::Read(range.map(|range| Buffer::padded(range)))
            }
            Operation::Discard { offset, bytes } => {
                // A file's length is the space that it takes, so one that loses its end shrinks.
                match self.files.get_mut(&file) {
                    Some(contents) if offset + bytes >= contents.len() as u64 => {
                        contents.truncate(offset as usize);
                    }
                    Some(contents) => contents[offset as usize..][..bytes as usize].fill(0),
                    None => {}
                }
                Outcome::Discarded
            }
            Operation::Remove => {
                self.files.remove(&file);
                Outcome::Removed(Ok(()))
            }
        };
        Done { file, id, outcome }
    }

    /// Executes the machine's requests until it has none. Returns whether it had any.
    pub fn serve(&mut self, machine: &mut dyn DiskMachine) -> Result<bool, StorageError> {
        let mut any = false;
        while let Some(request) = machine.poll_request() {
            machine.handle_done(self.execute(request))?;
            any = true;
        }
        Ok(any)
    }

    fn range(&mut self, file: FileId, offset: u64, bytes: usize) -> io::Result<&mut [u8]> {
        let contents = self.files.get_mut(&file).ok_or(io::ErrorKind::NotFound)?;
        let range = offset as usize..offset as usize + bytes;
        contents.get_mut(range).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Volume for MemoryDisk {
    fn list(&self) -> io::Result<Vec<FileId>> {
        Ok(self.files.keys().copied().collect())
    }

    fn read(&self, file: FileId) -> io::Result<Option<Buffer>> {
        Ok(self.files.get(&file).map(|contents| Buffer::padded(contents)))
    }

    fn create(&mut self, file: FileId, buffer: &Buffer, copies: u64) -> io::Result<()> {
        self.files.insert(file, buffer.repeat(copies as usize));
        Ok(())
    }

    fn remove(&mut self, files: &[FileId]) -> io::Result<()> {
        files.iter().for_each(|file| _ = self.files.remove(file));
        Ok(())
    }
}
