//! The stream index on disk.
//!
//! A sealed segment's index file has one *node* for each stream with records in the segment, and
//! one each for the whole log and the map, whose offsets are positions.
//!
//! A stream's nodes form a binomial forest in offset order: a new node adopts the newest roots of
//! heights 0, 1, 2 and so on, for as long as they are there. So memory holds only a logarithm of
//! roots for each stream, a seek reads a logarithm of nodes, a scan reads each of its own stream's
//! nodes once, and nothing is rewritten.
//!
//! The file is a sequence of blocks. The last is a summary, from which start-up takes all roots.
//!
//! ```text
//! node     │ kind = 1: 8 │ stream: 8 │ children: 8 │ Link × children │ Extent … │
//! summary  │ kind = 2: 8 │ next: 16 │ Reach │ end: 8 × segments so far │
//!          │ slices: 8 │ Slice × slices │ ( stream: 8 │ Link ) … │
//! Reach    │ entry end: 8 │ timestamp: 8 │ highest stream: 8 │
//! Slice    │ stream: 8 │ first offset: 8 │ last offset: 8 │ bytes: 8 │
//! Link     │ last offset: 8 │ segment: 4 │ offset in index: 4 │ bytes: 4 │ height: 4 │
//! Extent   │ last offset: 8 │ offset in segment: 4 │ bytes: 4 │
//!   of map │ last position: 8 │ zero: 4 │ positions: 4 │
//! ```

use std::collections::{BTreeMap, BTreeSet};

use tailrace_uring::Buffer;
use tailrace_wire::limits::MIB;
use tailrace_wire::{Malformed, Offset, Position, StreamId, items, take, take_bytes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::extent::Extent;
use super::open_index::OpenIndex;
use super::reach::Reach;
use super::tally::{Slice, Tally};
use crate::block::{Block, HEADER_BYTES, Header, Location, Mark};
use crate::block_writer::Shape;
use crate::disk::{FileId, StorageError};

const NODE: u64 = 1;
const SUMMARY: u64 = 2;
/// More than the index of a segment can take.
pub(super) const INDEX_BYTES_MAX: usize = 256 * MIB;

/// Where a node is, and the last offset under it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Link {
    pub last: Offset,
    pub segment: u32,
    pub offset: u32,
    pub bytes: u32,
    height: u32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Root {
    stream: StreamId,
    link: Link,
}

const _: () = assert!(size_of::<Extent>() == 16 && size_of::<Link>() == 24);

/// The location that is written into the block at `offset` of a segment's index.
fn location(segment: u32, offset: usize) -> Location {
    Location(u64::from(segment) << 32).plus(offset)
}

/// A stream's blocks in one segment, and links to the nodes just before it, oldest first.
pub(super) struct Node {
    pub link: Link,
    pub children: Vec<Link>,
    pub extents: Vec<Extent>,
}

impl Node {
    /// The node that `link` points to, from bytes that start with it.
    pub fn decode(shape: Shape, stream: StreamId, link: Link, bytes: &[u8]) -> Option<Self> {
        let location = location(link.segment, link.offset as usize);
        let mut payload = Block::parse(shape.salt, bytes, 0, location)?.payload;
        let [kind, owner, children]: [u64; 3] = take(&mut payload).ok()?;
        let children_bytes = (children as usize).checked_mul(size_of::<Link>())?;
        let children: Vec<Link> =
            items(take_bytes(&mut payload, children_bytes).ok()?).ok()?.collect();
        let extents: Vec<Extent> = items(payload).ok()?.collect();
        let end = |extent: &Extent| u64::from(extent.offset) + u64::from(extent.bytes);
        // These make every step of a scan or a check move forward, within the segment.
        let are_blocks = extents.iter().all(|extent| extent.bytes as usize >= HEADER_BYTES)
            && extents.is_sorted_by(|earlier, later| end(earlier) <= later.offset.into())
            && end(extents.last()?) <= shape.lap_bytes;
        let sound = (kind, owner) == (NODE, stream.0)
            && extents.last()?.last == link.last
            && extents.is_sorted_by_key(|extent| extent.last)
            && (are_blocks || stream == StreamId::MAP)
            && children.iter().all(|child| child.segment < link.segment);
        sound.then_some(Self { link, children, extents })
    }
}

/// The roots of every stream's nodes, oldest first.
#[derive(Default)]
pub(super) struct Forest {
    roots: BTreeMap<StreamId, Vec<Link>>,
    /// Just past the last record of each sealed segment.
    pub ends: Vec<Position>,
    pub reach: Reach,
    pub tally: Tally,
}

impl Forest {
    pub fn roots(&self, stream: StreamId) -> &[Link] {
        self.roots.get(&stream).map_or(&[], Vec::as_slice)
    }

    /// Adds a full segment, and returns its index file.
    pub fn seal(&mut self, shape: Shape, full: &OpenIndex, next: Mark, end: Position) -> Buffer {
        let segment = shape.lap(full.start);
        let mut file = Vec::new();
        for stream in full.streams() {
            let extents: Vec<Extent> = full.extents(stream, Offset(0)).collect();
            let Some(&Extent { last, .. }) = extents.last() else { continue };
            self.tally.extend(stream, full.slices(stream), shape.lap_bytes / 64);
            let roots = self.roots.entry(stream).or_default();
            let height =
                (0..).zip(roots.iter().rev()).take_while(|(height, root)| root.height == *height);
            let height = height.count();
            let children = roots.split_off(roots.len() - height);

            let (offset, head) = (file.len(), [NODE, stream.0, height as u64]);
            let payload = [head.as_bytes(), children.as_bytes(), extents.as_bytes()];
            let bytes =
                Header::lone(location(segment, offset)).append(shape.salt, &mut file, &payload);
            let [offset, bytes, height] = [offset, bytes, height].map(|value| value as u32);
            roots.push(Link { last, segment, offset, bytes, height });
        }

        let roots: Vec<Root> = (self.roots.iter())
            .flat_map(|(&stream, links)| links.iter().map(move |&link| Root { stream, link }))
            .collect();
        self.ends.push(end);
        self.reach = self.reach.max(full.reach);
        let slices: Vec<Slice> = self.tally.slices().copied().collect();
        let count = slices.len() as u64;
        let summary = [
            SUMMARY.as_bytes(),
            next.as_bytes(),
            self.reach.as_bytes(),
            self.ends.as_bytes(),
            count.as_bytes(),
            slices.as_bytes(),
            roots.as_bytes(),
        ];
        Header::lone(location(segment, file.len())).append(shape.salt, &mut file, &summary);
        Buffer::padded(&file)
    }
}

/// An index file in which every block is intact.
pub(super) struct IndexFile {
    /// As of this segment.
    pub forest: Forest,
    /// The next segment's first block, or [`Mark::END`] if the run is finished.
    pub next: Mark,
    /// The segment's blocks with records.
    pub blocks: Vec<Extent>,
}

impl IndexFile {
    pub fn check_format(
        shape: Shape,
        segment: u32,
        file: (FileId, &[u8]),
    ) -> Result<(), StorageError> {
        Block::check_format(shape.salt, file, 0, location(segment, 0))
    }

    pub fn decode(shape: Shape, segment: u32, file: &[u8]) -> Result<Self, Malformed> {
        let (mut offset, unsound) = (0, Malformed("an index block fails its checks"));
        let mut summary = loop {
            let block =
                Block::parse(shape.salt, file, offset, location(segment, offset)).ok_or(unsound)?;
            offset += block.header.length as usize;
            let mut payload = block.payload;
            if take::<u64>(&mut payload)? == SUMMARY {
                break payload;
            }
        };
        let (next, mut forest) = (take::<Mark>(&mut summary)?, Forest::default());
        let end = shape.start(segment).plus(shape.lap_bytes as usize);
        if next.location != end && next.location != Mark::END.location {
            return Err(unsound);
        }
        forest.reach = take(&mut summary)?;
        forest.ends = (0..=segment).map(|_| take(&mut summary)).collect::<Result<_, _>>()?;
        for _ in 0..take::<u64>(&mut summary)? {
            forest.tally.push(take(&mut summary)?);
        }
        for Root { stream, link } in items(summary)? {
            forest.roots.entry(stream).or_default().push(link);
        }
        let blocks = match forest.roots(StreamId::LOG).last().filter(|link| link.segment == segment)
        {
            Some(&link) => Node::decode(shape, StreamId::LOG, link, file).ok_or(unsound)?.extents,
            None => Vec::new(),
        };
        Ok(Self { forest, next, blocks })
    }

    /// The segment's blocks that hold a record which is not below `before(stream)`.
    pub fn live_blocks(
        shape: Shape,
        segment: u32,
        file: &[u8],
        before: impl Fn(StreamId) -> Offset,
    ) -> Option<Vec<Extent>> {
        let Self { forest, mut blocks, .. } = Self::decode(shape, segment, file).ok()?;
        let mut live = BTreeSet::new();
        for (&stream, roots) in forest.roots.range(StreamId::LOG.next()..StreamId::MAP) {
            let (&link, before) = (roots.last()?, before(stream));
            if link.segment == segment && link.last >= before {
                let node = Node::decode(shape, stream, link, file.get(link.offset as usize..)?)?;
                let extents = node.extents.iter().filter(|extent| extent.last >= before);
                live.extend(extents.map(|extent| extent.offset));
            }
        }
        blocks.retain(|block| live.contains(&block.offset));
        Some(blocks)
    }
}
