//! Reads input as UTF-8 if a byte-order mark or `--encoding` says what it is, and else unchanged.

use std::io::{self, BufRead, BufReader, Chain, Cursor, ErrorKind, Read, Take};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const READ_BYTES: usize = 256 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
/// It begins like the mark of UTF-16.
const UTF_32_MARK: &[u8] = b"\xff\xfe\0\0";

/// Unlike `encoding_rs_io`, this neither holds back a short first line nor replaces damaged text.
pub struct Decoded<R> {
    /// The first bytes without any mark, and then the rest.
    input: Chain<Cursor<Vec<u8>>, Take<BufReader<R>>>,
    decoder: Option<Decoder>,
    /// Why the decoder last stopped, once it has met damage or the end.
    outcome: Option<DecoderResult>,
}

impl<R: Read> Decoded<R> {
    /// Waits for the first bytes, but not beyond a line end. A mark among them overrides `encoding`.
    pub fn new(input: R, encoding: Option<&'static Encoding>) -> Result<Self> {
        let mut rest = BufReader::with_capacity(READ_BYTES, input).take(UTF_32_MARK.len() as u64);
        let mut start = Vec::new();
        rest.read_until(b'\n', &mut start).context("cannot read the input")?;
        // A terminal reports its end only once.
        let has_ended = rest.limit() > 0 && !start.ends_with(b"\n");
        rest.set_limit(if has_ended { 0 } else { u64::MAX });
        ensure!(
            !start.starts_with(GZIP_MAGIC),
            "the input is compressed with gzip. Pipe it through `gzip -dc`"
        );
        ensure!(start != UTF_32_MARK, "the input is UTF-32. Pipe it through `iconv -f UTF-32`");
        let (encoding, mark_bytes) = match Encoding::for_bom(&start) {
            Some((marked, bytes)) => ((marked != UTF_8).then_some(marked), bytes),
            None => (encoding, 0),
        };
        start.drain(..mark_bytes);
        Ok(Self {
            input: Cursor::new(start).chain(rest),
            decoder: encoding.map(Encoding::new_decoder_without_bom_handling),
            outcome: None,
        })
    }
}

impl<R: Read> Read for Decoded<R> {
    /// Reads the input at most once, and is `Interrupted` if that completes no character.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(decoder) = &mut self.decoder else { return self.input.read(buffer) };
        match self.outcome {
            Some(DecoderResult::Malformed(..)) => Err(io::Error::other(format!(
                "this is not {} text. Mend it, or give the right --encoding",
                decoder.encoding().name()
            ))),
            Some(_) => Ok(0),
            None => {
                let bytes = self.input.fill_buf()?;
                let is_last = bytes.is_empty();
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(bytes, buffer, is_last);
                self.input.consume(read);
                let is_damaged = matches!(result, DecoderResult::Malformed(..));
                self.outcome = (is_last || is_damaged).then_some(result);
                if written == 0 { Err(ErrorKind::Interrupted.into()) } else { Ok(written) }
            }
        }
    }
}

/// Parses `--encoding`.
pub fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("give a label such as windows-1252, latin2, macintosh, shift_jis, gbk or utf-16le")
}
