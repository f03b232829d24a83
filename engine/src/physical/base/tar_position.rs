//! Follows a tar file as it streams past, to tell where each large file of a relation begins and ends.

use pg_repository::format::physical::RelationFile;

const BLOCK_BYTES: usize = 512;
/// A smaller file shares its chunk with others, and every recovery downloads it.
const LARGE_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct TarPosition {
    /// The next header, as far as it has come.
    header: Vec<u8>,
    /// What is left of the present file's content and padding.
    bytes_left: u64,
    relation: Option<RelationFile>,
}

/// Some bytes that belong to one file.
pub struct Run<'a> {
    pub bytes: &'a [u8],
    /// Set for a large file.
    pub relation: Option<RelationFile>,
}

impl TarPosition {
    /// Takes bytes from the front of `data`. The run is empty while a header is not complete.
    pub fn next<'a, 'd: 'a>(&'a mut self, data: &mut &'d [u8]) -> Run<'a> {
        if self.bytes_left > 0 {
            let length = data.len().min(self.bytes_left as usize);
            self.bytes_left -= length as u64;
            let bytes = data.split_off(..length).unwrap_or_default();
            return Run {
                bytes,
                relation: self.relation,
            };
        }
        if self.header.len() == BLOCK_BYTES {
            self.header.clear();
        }
        let length = data.len().min(BLOCK_BYTES - self.header.len());
        self.header
            .extend(data.split_off(..length).unwrap_or_default());
        if self.header.len() < BLOCK_BYTES {
            return Run {
                bytes: &[],
                relation: self.relation,
            };
        }
        let header = tar::Header::from_byte_slice(&self.header);
        // The blocks of zeros at the end have no size.
        let size = header.entry_size().unwrap_or(0);
        self.bytes_left = size.next_multiple_of(BLOCK_BYTES as u64);
        self.relation = RelationFile::of_path(&String::from_utf8_lossy(&header.path_bytes()))
            .filter(|_| size >= LARGE_FILE_BYTES);
        Run {
            bytes: &self.header,
            relation: self.relation,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(8))]

        #[test]
        fn the_rest_is_a_tar_file_without_the_large_relations(piece_bytes in 100..70_000_usize) {
            let tar_of = |files: &[(&str, usize)]| {
                let mut builder = tar::Builder::new(Vec::new());
                for (path, bytes) in files {
                    let mut header = tar::Header::new_ustar();
                    header.set_size(*bytes as u64);
                    builder.append_data(&mut header, path, &vec![7; *bytes][..]).unwrap();
                }
                builder.into_inner().unwrap()
            };
            let small = [("PG_VERSION", 3), ("log/large", 1 << 20), ("base/5/16401", 8192)];
            let all = tar_of(&[small[0], ("base/5/16400", 1 << 20), small[1], small[2]]);

            let mut position = TarPosition::default();
            let mut rest = Vec::new();
            for mut piece in all.chunks(piece_bytes) {
                while !piece.is_empty() {
                    let run = position.next(&mut piece);
                    if run.relation.is_none() {
                        rest.extend_from_slice(run.bytes);
                    }
                }
            }

            prop_assert!(rest == tar_of(&small));
        }
    }
}
