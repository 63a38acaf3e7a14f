//! Sorts records into partitions on disk, for a ledger that is larger than memory.
//!
//! Each record goes to one of 256 partitions of its table, by its key. At the end the partitions are
//! read one by one, so all records of one key meet, in the order in which they were written.

use std::io::{self, Read, Seek, SeekFrom, Write};

/// How many bytes a partition gathers before they are written.
pub(crate) const BLOCK: usize = 4096;

/// A kind of record.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    Counters,
    Sessions,
}

pub(crate) struct Scratch<S> {
    file: S,
    written: u64,
    partitions: Vec<Partition>,
}

#[derive(Clone, Default)]
struct Partition {
    /// The start and the length of each part in the file.
    blocks: Vec<(u64, usize)>,
    unwritten: Vec<u8>,
}

impl<S: Read + Write + Seek> Scratch<S> {
    pub(crate) fn new(file: S) -> Self {
        Self { file, written: 0, partitions: vec![Partition::default(); 512] }
    }

    /// Lets `write` add whole records to the partition of the keys that start with `key`.
    pub(crate) fn add(&mut self, table: Table, key: u8, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(partition) = self.partitions.get_mut(position(table, key)) {
            write(&mut partition.unwritten);
        }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        for Partition { blocks, unwritten } in &mut self.partitions {
            if unwritten.len() >= BLOCK {
                self.file.write_all(unwritten)?;
                blocks.push((self.written, unwritten.len()));
                self.written += std::mem::take(unwritten).len() as u64;
            }
        }
        Ok(())
    }

    /// Shows `visit` a partition's records, some at a time. Nothing may be added after this.
    pub(crate) fn read(
        &mut self,
        table: Table,
        key: u8,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let partition = self.partitions.get_mut(position(table, key)).map(std::mem::take);
        let Partition { blocks, unwritten } = partition.unwrap_or_default();
        for (start, length) in blocks {
            let mut block = vec![0; length];
            self.file.seek(SeekFrom::Start(start))?;
            self.file.read_exact(&mut block)?;
            visit(&block)?;
        }
        visit(&unwritten)
    }
}

fn position(table: Table, key: u8) -> usize {
    table as usize * 256 + usize::from(key)
}
