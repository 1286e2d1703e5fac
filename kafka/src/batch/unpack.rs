//! Undoing a batch's compression, up to a bound.

use std::io::{self, ErrorKind, Read};

use kafka_protocol::ResponseError;

use crate::Rejection;
use crate::limits::BATCH_BYTES_MAX;

/// Java's clients put this ahead of blocks with lengths, and others send one bare block.
const SNAPPY_JAVA: &[u8] = b"\x82SNAPPY\0";
const SNAPPY_JAVA_HEAD_BYTES: usize = 16;

/// Returns the records, which are either `packed` itself or in `buffer`.
pub(super) fn unpack<'a>(
    attributes: i16,
    packed: &'a [u8],
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [u8], Rejection> {
    buffer.clear();
    let mut read = |from: &mut dyn Read| from.take(BATCH_BYTES_MAX as u64 + 1).read_to_end(buffer);
    let bytes = match attributes & 7 {
        0 => Ok(packed.len()),
        1 => read(&mut flate2::bufread::MultiGzDecoder::new(packed)),
        2 => unpack_snappy(packed, buffer),
        3 => read(&mut lz4_flex::frame::FrameDecoder::new(packed)),
        4 => zstd::Decoder::with_buffer(packed).and_then(|mut decoder| read(&mut decoder)),
        _ => return Err(ResponseError::UnsupportedCompressionType.into()),
    };
    match bytes {
        Ok(..=BATCH_BYTES_MAX) => Ok(if attributes & 7 == 0 { packed } else { buffer }),
        Ok(_) => {
            Err(Rejection::new(ResponseError::MessageTooLarge, "the batch unpacks to over 4 MiB"))
        }
        Err(why) => Err(Rejection::new(
            ResponseError::CorruptMessage,
            format!("the batch does not unpack: {why}"),
        )),
    }
}

/// Returns the size, and stops once that is past the bound.
fn unpack_snappy(packed: &[u8], buffer: &mut Vec<u8>) -> io::Result<usize> {
    let mut add_block = |block| {
        let (start, bytes) = (buffer.len(), snap::raw::decompress_len(block)?);
        if start + bytes <= BATCH_BYTES_MAX {
            buffer.resize(start + bytes, 0);
            snap::raw::Decoder::new().decompress(block, &mut buffer[start..])?;
        }
        Ok(start + bytes)
    };
    if !packed.starts_with(SNAPPY_JAVA) {
        return add_block(packed);
    }
    let (mut rest, mut bytes) = (packed.get(SNAPPY_JAVA_HEAD_BYTES..).unwrap_or_default(), 0);
    while !rest.is_empty() && bytes <= BATCH_BYTES_MAX {
        let (&length, after) = rest.split_first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
        let block;
        (block, rest) = after
            .split_at_checked(u32::from_be_bytes(length) as usize)
            .ok_or(ErrorKind::UnexpectedEof)?;
        bytes = add_block(block)?;
    }
    Ok(bytes)
}
