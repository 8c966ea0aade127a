//! Lays an expert's matrices out in memory, so that reading them is all it takes.

use titan_checkpoint::{BLOCK_BYTES as BLOCK, ByteRange, Expert, Matrix, Weights};

/// What a device's kernels may ask of the start of a matrix's data, scales or biases.
pub(crate) const PART_ALIGNMENT: usize = 16;

/// Bytes of a file, usually whole blocks, and where in memory they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Read {
    pub file: usize,
    pub offset: u64,
    pub at: usize,
    pub len: usize,
    /// The leading bytes that hold weights; the rest only fills the last block.
    pub needed: usize,
}

impl Read {
    /// The part of the file that holds weights.
    pub fn range(&self) -> ByteRange {
        ByteRange { file: self.file, offset: self.offset, len: self.needed as u64 }
    }
}

pub(crate) struct Placement {
    /// In the order of the files.
    pub reads: Vec<Read>,
}

impl Placement {
    /// Just as they lie on disk, in whole blocks.
    pub fn of_expert(expert: &Expert) -> Self {
        Self { reads: plan_reads(expert.matrices().flat_map(Matrix::ranges)) }
    }

    /// One part after another, wherever they lie on disk.
    pub fn exact(expert: &Expert) -> Self {
        let ranges = expert.matrices().flat_map(Matrix::ranges).filter(|range| range.len > 0);
        let mut next = 0;
        let place = |ByteRange { file, offset, len }| {
            let (at, len) = (next, len as usize);
            next = (at + len).next_multiple_of(PART_ALIGNMENT);
            Read { file, offset, at, len, needed: len }
        };
        let mut reads: Vec<_> = ranges.map(place).collect();
        reads.sort_unstable_by_key(|read| (read.file, read.offset));
        Self { reads }
    }

    pub fn bytes(&self) -> usize {
        self.reads.iter().map(|read| read.at + read.len).max().unwrap_or(0)
    }

    /// One of the matrices that were placed, with ranges in the memory instead of a file.
    pub fn locate(&self, matrix: &Matrix) -> Matrix {
        let [data, scales, biases] = matrix.ranges().map(|range| {
            if range.len == 0 {
                return ByteRange::default();
            }
            let starts_before =
                |read: &Read| (read.file, read.offset) <= (range.file, range.offset);
            let read = self.reads[self.reads.partition_point(starts_before) - 1];
            ByteRange { file: 0, offset: read.at as u64 + range.offset - read.offset, ..range }
        });
        Matrix { data, scales, biases, ..*matrix }
    }

    /// One of the matrices that were placed.
    pub fn weights<'a>(&self, matrix: &Matrix, memory: &'a [u8]) -> Weights<'a> {
        let part = |range: ByteRange| &memory[range.offset as usize..][..range.len as usize];
        let [data, scales, biases] = self.locate(matrix).ranges().map(part);
        Weights {
            rows: matrix.rows,
            cols: matrix.cols,
            encoding: matrix.encoding,
            data,
            scales,
            biases,
        }
    }
}

/// The size of a slot: that of the model's largest expert, in whole blocks.
pub fn slot_bytes(experts: &[Vec<Expert>]) -> usize {
    let experts = experts.iter().flatten();
    experts.map(|expert| Placement::of_expert(expert).bytes()).max().unwrap_or(BLOCK)
}

/// Rounds the ranges out to blocks, and joins those that then touch.
fn plan_reads(ranges: impl Iterator<Item = ByteRange>) -> Vec<Read> {
    let mut ranges: Vec<_> = ranges.filter(|range| range.len > 0).collect();
    ranges.sort_unstable_by_key(|range| (range.file, range.offset));
    let mut reads: Vec<Read> = Vec::with_capacity(1);
    for range in ranges {
        let offset = range.offset - range.offset % BLOCK as u64;
        let last = reads.last();
        if !last
            .is_some_and(|read| read.file == range.file && offset <= read.offset + read.len as u64)
        {
            let at = last.map_or(0, |read| read.at + read.len);
            reads.push(Read { file: range.file, offset, at, len: 0, needed: 0 });
        }
        if let Some(read) = reads.last_mut() {
            read.needed = read.needed.max((range.offset + range.len - read.offset) as usize);
            read.len = read.needed.next_multiple_of(BLOCK);
        }
    }
    reads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_ranges_share_a_read() {
        let ranges = [(0, 5000, 4000), (1, 10, 10), (0, 4100, 900), (0, 40_960, 4096), (0, 0, 0)];
        let reads = plan_reads(
            ranges.map(|(file, offset, len)| ByteRange { file, offset, len }).into_iter(),
        );
        let expected = [
            Read { file: 0, offset: 4096, at: 0, len: 8192, needed: 4904 },
            Read { file: 0, offset: 40_960, at: 8192, len: 4096, needed: 4096 },
            Read { file: 1, offset: 0, at: 12_288, len: 4096, needed: 20 },
        ];
        assert_eq!(reads, expected);
    }
}
