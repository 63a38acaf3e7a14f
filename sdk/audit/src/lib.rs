//! The audit of a permitslip ledger, from public keys alone.
//!
//! An auditor should not have to trust whoever keeps the ledger. So [`verify`] checks every
//! signature and link of a bundle, its checkpoints, each vote and quorum, and that no call was
//! permitted after its end. It decides each call again, adds up budgets and `once_per` keys, works
//! out what each session remembered, and says what it could not prove. [`Auditor`] makes the same checks on lines from any other source.
//!
//! ```no_run
//! use std::fs::{self, File};
//! use std::io::{BufReader, Cursor};
//!
//! use permitslip_audit::{Trust, verify};
//!
//! let keys = vec![fs::read_to_string("trusted.pub")?.trim().parse()?];
//! let bundle = BufReader::new(File::open("ledger.jsonl")?);
//! let audit = verify(bundle, Trust { keys, ..Trust::default() }, Cursor::new(Vec::new()))?;
//! println!("{} entries verify. Not proved: {:?}", audit.size, audit.not_proved());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(unreachable_pub)]

mod auditor;
mod bundle;
mod calls;
mod counters;
mod documents;
mod engine;
mod findings;
mod passports;
mod rejections;
mod replay;
mod report;
mod requests;
mod reservations;
mod scratch;
mod sessions;
mod standings;

pub use auditor::{AuditError, Auditor, Trust};
pub use bundle::{Header, Line, verify};
pub use engine::is_refused_by_gate;
pub use report::Audit;
