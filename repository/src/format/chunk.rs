//! A chunk: whole rows of text COPY and one end mark, in one zstd frame of bounded size.

use std::io::{self, Read, Write};

use zstd::stream::raw::{CParameter, Encoder};
use zstd::stream::read::Decoder;
use zstd::stream::zio;

/// pg_restore drops what follows this mark, and `pg_restore -f - | psql` needs it.
const END: &[u8] = b"\\.\n\n\n";
/// A chunk ends with the first row that takes it past either size. The first size bounds memory.
/// The second keeps rows that compress very well from becoming one long piece of work in a restore.
const STORED_BYTES: usize = 8 << 20;
const TEXT_BYTES: i64 = 64 << 20;
/// No chunk of ordinary rows is larger than this.
pub const CAPACITY: usize = STORED_BYTES + (512 << 10);
/// Level 1 makes smaller output than level 3 on COPY text, at far less CPU.
const LEVEL: i32 = 1;
const PIECE: usize = 128 << 10;

pub struct Sealed {
    pub content: Vec<u8>,
    pub rows: i64,
    pub text_bytes: i64,
}

/// Makes one chunk after another. It keeps zstd's state between them, because setting that up costs
/// more than compressing a small table.
pub struct Writer {
    encoder: Option<Encoder<'static>>,
    open: Option<zio::Writer<Vec<u8>, Encoder<'static>>>,
    rows: i64,
    text_bytes: i64,
}

impl Writer {
    pub fn new() -> io::Result<Self> {
        let mut encoder = Encoder::new(LEVEL)?;
        encoder.set_parameter(CParameter::ChecksumFlag(true))?;
        Ok(Self {
            encoder: Some(encoder),
            open: None,
            rows: 0,
            text_bytes: 0,
        })
    }

    /// Takes whole rows. Returns the chunk if they have filled it.
    pub fn write(&mut self, text: &[u8], rows: i64) -> io::Result<Option<Sealed>> {
        if let Some(encoder) = self.encoder.take() {
            self.open = Some(zio::Writer::new(Vec::new(), encoder));
        }
        let open = self.open.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        open.write_all(text)?;
        self.rows += rows;
        self.text_bytes += text.len() as i64;
        if open.writer().len() >= STORED_BYTES || self.text_bytes >= TEXT_BYTES {
            self.seal()
        } else {
            Ok(None)
        }
    }

    /// Ends the chunk, if a row has been written since the last one.
    pub fn seal(&mut self) -> io::Result<Option<Sealed>> {
        let Some(mut open) = self.open.take() else {
            return Ok(None);
        };
        open.write_all(END)?;
        open.finish()?;
        let (mut content, encoder) = open.into_inner();
        content.shrink_to_fit();
        self.encoder = Some(encoder);
        Ok(Some(Sealed {
            content,
            rows: std::mem::take(&mut self.rows),
            text_bytes: std::mem::take(&mut self.text_bytes),
        }))
    }
}

/// A chunk's text in pieces, the end mark included. A frame that is cut short is an error.
pub fn pieces(content: &[u8]) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + Send + '_> {
    Ok(into_pieces(content))
}

/// Like [`pieces`], for content that the iterator is to own. zstd's state is allocated only when the
/// first piece is asked for, so a chunk that waits costs no more than its size.
pub fn into_pieces<C: AsRef<[u8]> + Send>(
    content: C,
) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<C> {
    let mut unopened = Some(content);
    let mut decoder = None;
    std::iter::from_fn(move || {
        if let Some(content) = unopened.take() {
            match Decoder::with_buffer(io::Cursor::new(content)) {
                Ok(opened) => decoder = Some(opened),
                Err(error) => return Some(Err(error)),
            }
        }
        let mut piece = Vec::with_capacity(PIECE);
        let mut limited = decoder.as_mut()?.take(PIECE as u64);
        match limited.read_to_end(&mut piece) {
            Ok(0) => None,
            Ok(_) => Some(Ok(piece)),
            Err(error) => Some(Err(error)),
        }
    })
}

/// How many of a chunk's bytes and lines are its end mark, and not rows.
pub const END_BYTES: i64 = END.len() as i64;
pub const END_LINES: i64 = 3;

#[cfg(test)]
mod tests {
    use super::*;

    fn text(content: &[u8]) -> io::Result<Vec<u8>> {
        Ok(pieces(content)?.collect::<io::Result<Vec<_>>>()?.concat())
    }

    #[test]
    fn each_chunk_ends_in_one_mark_and_no_rows_make_no_chunk() {
        let mut writer = Writer::new().unwrap();
        assert!(writer.seal().unwrap().is_none());
        for rows in ["a\nb\n", "c\nd\n"] {
            assert!(writer.write(rows.as_bytes(), 2).unwrap().is_none());
            let chunk = writer.seal().unwrap().unwrap();
            assert_eq!(chunk.rows, 2);
            assert_eq!(chunk.text_bytes, 4);
            assert_eq!(
                text(&chunk.content).unwrap(),
                format!("{rows}\\.\n\n\n").as_bytes()
            );
        }
    }

    #[test]
    fn rows_that_do_not_compress_still_give_a_bounded_chunk() {
        let mut writer = Writer::new().unwrap();
        let mut noise = vec![0; PIECE];
        let full = std::iter::repeat_with(|| {
            openssl::rand::rand_bytes(&mut noise).unwrap();
            writer.write(&noise, 1).unwrap()
        });
        assert!((STORED_BYTES..=CAPACITY).contains(&full.flatten().next().unwrap().content.len()));
    }

    #[test]
    fn a_truncated_chunk_cannot_be_read() {
        let mut writer = Writer::new().unwrap();
        writer.write(b"row\n", 1).unwrap();
        let content = writer.seal().unwrap().unwrap().content;
        assert_eq!(
            text(&content[..content.len() - 1]).unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }
}
