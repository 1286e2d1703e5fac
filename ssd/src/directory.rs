//! A role's directory on a real file system.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tailrace_uring::{Buffer, PAGE_BYTES};

use crate::disk::{FileId, Volume};

#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    pub(crate) handle: File,
    /// `O_DIRECT`, unless the file system refuses it.
    pub(crate) open_flags: i32,
}

impl Directory {
    /// Durably makes the directory if there is none.
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        File::open(path.join(".."))?.sync_all()?;
        let open_flags = match probe(path) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                static ANNOUNCED: Once = Once::new();
                ANNOUNCED.call_once(|| {
                    tracing::warn!(
                        "the file system of {} refuses O_DIRECT: writes go through the page cache, \
                         and are still synced",
                        path.display()
                    )
                });
                0
            }
            other => other.map(|()| libc::O_DIRECT)?,
        };
        Ok(Self { path: path.to_owned(), handle: File::open(path)?, open_flags })
    }
}

/// Opens a file with `O_DIRECT`. It makes one only in an empty directory, since the disk may be full.
fn probe(dir: &Path) -> io::Result<()> {
    if let Some(file) = list(dir)?.first() {
        return options(libc::O_DIRECT).open(dir.join(file.to_string())).map(drop);
    }
    let path = dir.join("probe");
    let opened = options(libc::O_DIRECT).create(true).truncate(true).open(&path).map(drop);
    opened.and(fs::remove_file(path))
}

pub(crate) fn list(dir: &Path) -> io::Result<Vec<FileId>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        files.extend(entry?.file_name().to_str().and_then(FileId::from_name));
    }
    Ok(files)
}

fn options(flags: i32) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(flags);
    options
}

impl Volume for Directory {
    fn list(&self) -> io::Result<Vec<FileId>> {
        list(&self.path)
    }

    fn read(&self, file: FileId) -> io::Result<Option<Buffer>> {
        let mut file = match options(self.open_flags).open(self.path.join(file.to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        // A killed process leaves writes that can be read and are not synced, and a failed sync
        // leaves pages in the cache that the disk never got.
        file.sync_data()?;
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        let bytes = file.metadata()?.len() as usize / PAGE_BYTES * PAGE_BYTES;
        let mut buffer = Buffer::with_capacity(bytes);
        buffer.pad_to(bytes);
        file.read_exact(&mut buffer)?;
        Ok(Some(buffer))
    }

    fn create(&mut self, file: FileId, buffer: &Buffer, copies: u64) -> io::Result<()> {
        let path = self.path.join(file.to_string());
        let mut file = options(self.open_flags).create(true).truncate(true).open(path)?;
        (0..copies).try_for_each(|_| file.write_all(buffer))?;
        file.sync_all()?;
        self.handle.sync_all()
    }

    fn remove(&mut self, files: &[FileId]) -> io::Result<()> {
        files.iter().try_for_each(|file| fs::remove_file(self.path.join(file.to_string())))?;
        self.handle.sync_all()
    }
}
