//! Signing checkpoints, holding the store against earlier ones, and what each anchor has.

use permitslip_core::merkle::{self, Tree};
use permitslip_core::{Checkpoint, Digest, Fault, Time};

use crate::store::{self, Tx, entries, parsed};
use crate::{Error, Gate, Records, Result};

/// How far one anchor has come.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Anchored {
    /// The anchor's place.
    pub anchor: String,
    /// The last checkpoint that it took, and when. `None` if it has yet to take one.
    pub last: Option<(Checkpoint, Time)>,
    /// The time of the oldest entry that it lacks. Its lag counts from here; `None` is no lag.
    pub behind_since: Option<Time>,
}

impl Gate {
    /// Names the anchors that should hold checkpoints, so that even one that was never reached shows
    /// its lag. Any others are forgotten.
    pub async fn expect_anchors(&self, mut names: Vec<String>) -> Result<()> {
        names.sort();
        let mut known: Vec<_> =
            self.records().anchored().await?.into_iter().map(|it| it.anchor).collect();
        known.sort();
        if known == names {
            return Ok(());
        }
        let written = self.store.write((known, names), |tx, (known, names)| {
            Box::pin(async move {
                for gone in known.iter().filter(|name| !names.contains(name)) {
                    let query = sqlx::query("DELETE FROM anchors WHERE name = $1");
                    query.bind(gone).execute(tx.writing().await?).await?;
                }
                for name in names {
                    tx.note_anchored(name, 0, "").await?;
                }
                Ok(())
            })
        });
        written.await
    }

    /// Records that an anchor holds a checkpoint.
    pub async fn note_anchored(&self, anchor: &str, checkpoint: &Checkpoint) -> Result<()> {
        let data = (anchor.to_owned(), checkpoint.tree().size, checkpoint.to_string());
        self.store
            .write(data, |tx, (anchor, size, note)| Box::pin(tx.note_anchored(anchor, *size, note)))
            .await
    }
}

impl Tx {
    async fn note_anchored(&mut self, anchor: &str, size: u64, note: &str) -> Result<()> {
        let sql = "INSERT INTO anchors VALUES ($1, $2, $3, $4) ON CONFLICT (name) \
                   DO UPDATE SET size = $2, time = $3, note = $4 WHERE anchors.size < $2";
        let query = sqlx::query(sql).bind(anchor).bind(size as i64).bind(self.now.0).bind(note);
        query.execute(self.writing().await?).await?;
        Ok(())
    }
}

impl Records<'_> {
    /// Signs the ledger's present size and root.
    pub async fn checkpoint(self) -> Result<Checkpoint> {
        loop {
            // The signer must be current at this very size.
            let active = self.active().await?;
            let mut db = self.0.reader().await?;
            let (head, changed) = store::head(&mut db).await?;
            if changed == active.changed {
                let first_key = entries::at(&mut db, 0).await?.entry.key_id;
                let key = self.0.keys.signer(Checkpoint::SIGNERS, active.authority())?;
                return Ok(Checkpoint::sign(first_key, head.tree(), key));
            }
        }
    }

    /// Checks that the store still holds all that an earlier checkpoint covers. One that was cut,
    /// rewritten or restored from an older copy gives [`Error::Ledger`].
    pub async fn check_against(self, earlier: &Checkpoint) -> Result<()> {
        self.consistency(earlier, self.head().await?.tree()).await.map(drop)
    }

    /// The proof that `later`, a tree of this ledger, extends an earlier checkpoint.
    pub async fn consistency(self, earlier: &Checkpoint, later: Tree) -> Result<Vec<Digest>> {
        let (old, mut db) = (earlier.tree(), self.0.reader().await?);
        if !earlier.is_of(entries::at(&mut db, 0).await?.entry.key_id) {
            return Err(Error::Ledger { index: 0, fault: Fault::ForeignCheckpoint(old.size) });
        }
        if later.size < old.size {
            return Err(Error::Ledger { index: later.size, fault: Fault::Cut(old.size) });
        }
        let proof = entries::hashes(&mut db, merkle::consistency(old.size, later.size)).await?;
        let rewritten = Error::Ledger { index: 0, fault: Fault::Rewritten(old.size) };
        if later.extends(&old, &proof) { Ok(proof) } else { Err(rewritten) }
    }

    /// How far each anchor has come, by name.
    pub async fn anchored(self) -> Result<Vec<Anchored>> {
        let sql = "SELECT name, note, anchors.time, entries.time FROM anchors \
                   LEFT JOIN entries ON idx = size ORDER BY name";
        let rows: Vec<(String, String, i64, Option<i64>)> =
            sqlx::query_as(sql).fetch_all(&mut *self.0.reader().await?).await?;
        let read = rows.into_iter().map(|(anchor, note, time, behind_since)| {
            let last = if note.is_empty() { None } else { Some((parsed(&note)?, Time(time))) };
            Ok(Anchored { anchor, last, behind_since: behind_since.map(Time) })
        });
        read.collect()
    }
}
