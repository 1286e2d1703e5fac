//! Memory in huge pages: the host's reserved ones if it has any, and otherwise transparent ones.
//!
//! A device takes a huge page as one piece, where small ones would split its request.

use std::io;

use memmap2::{Advice, MmapOptions, MmapRaw};

/// The alignment of direct I/O: in memory, in a file and in length.
pub const PAGE_BYTES: usize = 4096;
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// At least `bytes` of reserved pages, if there are as many. `prepare` comes before they are taken.
pub fn reserved(bytes: usize, prepare: impl FnOnce(&MmapRaw)) -> Option<MmapRaw> {
    let mut options = MmapOptions::new();
    options.len(bytes.next_multiple_of(HUGE_PAGE_BYTES)).huge(Some(HUGE_PAGE_BYTES.ilog2() as u8));
    let memory = MmapRaw::from(options.map_anon().ok()?);
    prepare(&memory);
    // A cgroup's limit is then an error here, and never a SIGBUS later.
    memory.advise(Advice::PopulateWrite).ok().map(|()| memory)
}

pub(crate) fn transparent(bytes: usize) -> io::Result<MmapRaw> {
    let memory = MmapRaw::from(MmapOptions::new().len(bytes).map_anon()?);
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Zeroed memory for a pool. Less than a huge page is not worth a reserved one.
pub fn map(bytes: usize, prepare: impl Fn(&MmapRaw)) -> io::Result<MmapRaw> {
    if let Some(memory) = (bytes >= HUGE_PAGE_BYTES).then(|| reserved(bytes, &prepare)).flatten() {
        return Ok(memory);
    }
    transparent(bytes).inspect(prepare)
}
