//! Finds a call that started afresh after it had ended, without keeping every call in memory.
//!
//! Each call's first permit, or its end if it had none, goes to a scratch file. At the end that file
//! is searched for repeats, one share of the call ids at a time.

use std::io::{self, BufReader, Read, Seek, Write};

use crate::CallId;

/// How many notes are sorted at once. Past 256 shares of this size, the shares grow.
const SHARE: u64 = 1 << 16;

/// A call id, an entry's index, and whether that is a permit. It sorts by call, then index.
type Note = [u8; 25];

pub(super) struct Once<S> {
    scratch: S,
    unwritten: Vec<u8>,
    count: u64,
}

impl<S: Read + Write + Seek> Once<S> {
    pub fn new(scratch: S) -> Self {
        Self { scratch, unwritten: Vec::new(), count: 0 }
    }

    pub fn note(&mut self, call: CallId, index: u64, is_permit: bool) {
        self.unwritten
            .extend(call.0.into_iter().chain(index.to_be_bytes()).chain([is_permit.into()]));
        self.count += 1;
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.scratch.write_all(&std::mem::take(&mut self.unwritten))
    }

    /// The first permit whose call had been noted before.
    pub fn first_repeat(mut self) -> io::Result<Option<u64>> {
        let shares = self.count.div_ceil(SHARE).min(256);
        let mut repeats = Vec::new();
        for share in 0..shares {
            self.scratch.rewind()?;
            let (mut reader, mut notes) = (BufReader::new(&mut self.scratch), Vec::new());
            for _ in 0..self.count {
                let mut note = Note::default();
                reader.read_exact(&mut note)?;
                notes.extend((u64::from(note[0]) % shares == share).then_some(note));
            }
            notes.sort_unstable();
            let calls = notes.chunk_by(|one, other| one[..16] == other[..16]);
            let later = calls.flat_map(|call| call.iter().skip(1));
            repeats.extend(later.filter_map(index_of_permit).min());
        }
        Ok(repeats.into_iter().min())
    }
}

fn index_of_permit(note: &Note) -> Option<u64> {
    let (&is_permit, rest) = note.split_last()?;
    rest.last_chunk().filter(|_| is_permit == 1).copied().map(u64::from_be_bytes)
}
