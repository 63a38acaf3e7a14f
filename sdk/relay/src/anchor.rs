//! An anchor: a place where checkpoints are added, and which the ledger's writer cannot rewrite.
//!
//! Each checkpoint is the file `SIZE.checkpoint`, with its size in twenty digits. Before it comes
//! `SIZE.from-OLD`, the proof that it extends the one before.

use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use permitslip_core::Checkpoint;
use permitslip_gate::Gate;

use crate::{Error, choose_tls_provider, with_causes};

/// A folder, or `s3://BUCKET/PREFIX` with the usual `AWS_…` variables.
#[derive(Debug, Clone)]
pub struct Anchor(String);

/// An anchor that is open.
struct Files<'a> {
    anchor: &'a Anchor,
    store: Box<dyn ObjectStore>,
}

impl Anchor {
    /// The folder or the URL.
    pub fn place(&self) -> &str {
        &self.0
    }

    /// Every checkpoint that it holds, oldest first.
    pub async fn checkpoints(&self) -> Result<Vec<Checkpoint>, Error> {
        let files = self.open()?;
        let reads = futures::stream::iter(files.list(0).await?).map(|file| files.read(file));
        reads.buffered(32).try_collect().await
    }

    /// The newest checkpoint that it holds. [`permitslip_gate::Records::check_against`] tells from
    /// it whether a store was cut, rewritten or restored from an older copy.
    pub async fn latest(&self) -> Result<Option<Checkpoint>, Error> {
        self.open()?.latest(0).await
    }

    /// Adds a checkpoint of the ledger as it stands, unless that does not extend the last one.
    pub async fn publish(&self, gate: &Gate) -> Result<Checkpoint, Error> {
        let (files, records) = (self.open()?, gate.records());
        let known = records.anchored().await?.into_iter().find(|it| it.anchor == self.0);
        let known = known.and_then(|it| it.last).map(|(checkpoint, _)| checkpoint);
        let held = files.latest(known.as_ref().map_or(0, |it| it.tree().size)).await?;
        let mut checkpoint = records.checkpoint().await?;
        let tree = checkpoint.tree();
        if let Some(last) = held.as_ref().or(known.as_ref()) {
            let (old, proof) = (last.tree().size, records.consistency(last, tree).await?);
            if old < tree.size {
                let lines = proof.iter().map(|hash| BASE64_STANDARD.encode(hash.0) + "\n");
                files.create(&format!("{:020}.from-{old}", tree.size), lines.collect()).await?;
            }
        }
        let name = format!("{:020}.checkpoint", tree.size);
        if let Some(same) = held.filter(|it| it.tree() == tree) {
            checkpoint = same;
        } else if !files.create(&name, checkpoint.to_string()).await? {
            // Another process was faster.
            let file = files.store.head(&name.into()).await.map_err(|it| self.failed(&it))?;
            checkpoint = files.read(file).await?;
            records.check_against(&checkpoint).await?;
        }
        if known.as_ref() != Some(&checkpoint) {
            gate.note_anchored(&self.0, &checkpoint).await?;
        }
        Ok(checkpoint)
    }

    /// A folder is never made here: a missing one is a typing error, or a volume that is not mounted.
    fn open(&self) -> Result<Files<'_>, Error> {
        let store: Result<Box<dyn ObjectStore>, _> = match self.0.strip_prefix("s3://") {
            None if !std::path::Path::new(&self.0).is_dir() => {
                return Err(self.refused("there is no such folder".into()));
            }
            None => LocalFileSystem::new_with_prefix(&self.0)
                .map(|it| Box::new(it.with_fsync(true)) as _),
            Some(rest) => {
                choose_tls_provider();
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let retry_timeout = Duration::from_secs(20);
                let retry = RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() };
                let bucket = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
                bucket.build().map(|it| Box::new(PrefixStore::new(it, prefix)) as _)
            }
        };
        Ok(Files { anchor: self, store: store.map_err(|it| self.failed(&it))? })
    }

    fn failed(&self, error: &dyn std::error::Error) -> Error {
        self.refused(with_causes(error))
    }

    fn refused(&self, cause: String) -> Error {
        Error::Anchor { anchor: self.0.clone(), cause }
    }
}

impl Files<'_> {
    /// The checkpoint files of this size or more, in order.
    async fn list(&self, from: u64) -> Result<Vec<ObjectMeta>, Error> {
        let all = self.store.list_with_offset(None, &format!("{from:020}").into());
        let is_checkpoint = |file: &ObjectMeta| {
            file.location.parts().count() == 1 && file.location.extension() == Some("checkpoint")
        };
        let files = all.try_filter(|file| std::future::ready(is_checkpoint(file)));
        let mut files: Vec<_> = files.try_collect().await.map_err(|it| self.anchor.failed(&it))?;
        files.sort_by(|one, other| one.location.cmp(&other.location));
        Ok(files)
    }

    async fn latest(&self, from: u64) -> Result<Option<Checkpoint>, Error> {
        match self.list(from).await?.pop() {
            Some(file) => self.read(file).await.map(Some),
            None => Ok(None),
        }
    }

    async fn read(
        &self,
        ObjectMeta { location, size, .. }: ObjectMeta,
    ) -> Result<Checkpoint, Error> {
        let unreadable = || self.anchor.refused(format!("{location} is not a checkpoint"));
        if size > Checkpoint::MAX_BYTES as u64 {
            return Err(unreadable());
        }
        let bytes = async { self.store.get(&location).await?.bytes().await };
        let bytes = bytes.await.map_err(|it| self.anchor.failed(&it))?;
        str::from_utf8(&bytes).ok().and_then(|text| text.parse().ok()).ok_or_else(unreadable)
    }

    /// Never overwrites. Says whether the file is new.
    async fn create(&self, name: &str, text: String) -> Result<bool, Error> {
        match self.store.put_opts(&Path::from(name), text.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.anchor.failed(&error)),
        }
    }
}

impl FromStr for Anchor {
    type Err = Error;

    fn from_str(place: &str) -> Result<Self, Error> {
        let refused = || Error::Settings("an anchor is a folder, or s3://BUCKET/PREFIX".into());
        match place.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") && !rest.is_empty() => {
                Ok(Self(format!("s3://{}", rest.trim_end_matches('/'))))
            }
            None if !place.trim().is_empty() => Ok(Self(place.trim().into())),
            _ => Err(refused()),
        }
    }
}
