//! What operators change: policies, passports, freezes, approvers and keys. Each is a ledger entry.

pub(crate) mod anchors;
pub(crate) mod apply;
pub(crate) mod approvers;
pub(crate) mod change;
pub(crate) mod erasure;
mod rotation;

use permitslip_core::{ApiKey, Approver, CallId, Change, KeyId, KeyState, Passport, Role, Status};

use self::apply::{Occasion, Plan};
use self::change::{Author, record_checked};
use self::erasure::{Erase, Erased};
use crate::config::{PolicyFile, check_limits};
use crate::error::Result;
use crate::keys::random;
use crate::query::policy_history::EarlierPolicy;
use crate::store::{Active, Store, lookup_keys};

/// Makes changes in one person's name.
pub struct Admin<'a> {
    store: &'a Store,
    by: Author,
}

impl<'a> Admin<'a> {
    pub(crate) fn new(store: &'a Store, actor: &str) -> Self {
        Self { store, by: Author { actor: actor.into(), reason: String::new() } }
    }

    /// Gives the reason that the ledger records.
    pub fn because(self, reason: &str) -> Self {
        Self { by: Author { reason: reason.into(), ..self.by }, ..self }
    }

    /// What [`Admin::apply`] would change now.
    pub async fn plan(&self, file: &PolicyFile) -> Result<Plan> {
        Plan::of(file, self.store.reader().await?.db(), self.store.now()).await
    }

    /// Makes a policy file the active one, on every worker. Suspensions and revocations stay.
    #[tracing::instrument(skip_all, fields(file = %file.digest()))]
    pub async fn apply(&self, file: &PolicyFile) -> Result<Plan> {
        let data = (self.by.clone(), file.clone());
        self.store
            .write(data, |tx, (by, file)| Box::pin(apply::apply(tx, by, file, Occasion::Command)))
            .await
    }

    /// Makes an earlier policy the active one again, as [`Admin::apply`] does. From then on, a
    /// worker that starts with one of the files that came after it does not apply that file.
    #[tracing::instrument(skip_all, fields(version = to.version))]
    pub async fn roll_back(&self, to: &EarlierPolicy) -> Result<Plan> {
        let rolled_back = self.store.write((self.by.clone(), to.clone()), |tx, (by, to)| {
            Box::pin(apply::apply(tx, by, &to.file, Occasion::Rollback(&to.later_files)))
        });
        rolled_back.await
    }

    /// Applies a worker's file unless it is the last one that a worker applied or was rolled back,
    /// so that a restart undoes nothing.
    #[tracing::instrument(skip_all, fields(file = %file.digest()))]
    pub async fn apply_at_start(&self, file: &PolicyFile) -> Result<Plan> {
        let data = (self.by.clone(), file.clone());
        self.store
            .write(data, |tx, (by, file)| {
                Box::pin(apply::apply(tx, by, file, Occasion::WorkerStart))
            })
            .await
    }

    /// Signs a passport and makes it its agent's. A suspension of that agent stays.
    #[tracing::instrument(skip_all, fields(agent = passport.agent()))]
    pub async fn issue(&self, passport: &Passport) -> Result<Passport> {
        let active = self.store.active().await?;
        check_limits(passport, &active.tools().values().map(|it| &**it).collect::<Vec<_>>())?;
        let data = (self.by.clone(), passport.clone());
        self.store.write(data, |tx, (by, passport)| Box::pin(change::issue(tx, by, passport))).await
    }

    /// Suspends, resumes or revokes an agent. The next call on any worker sees it, and the requests
    /// of a stopped agent become void.
    #[tracing::instrument(skip_all, fields(agent = agent, %status))]
    pub async fn set_status(&self, agent: &str, status: Status) -> Result<()> {
        self.change(Change::Status { agent: agent.into(), status }).await?;
        if status == Status::Active {
            return Ok(());
        }
        crate::requests::void_all_of(self.store, agent, "its agent was suspended or revoked").await
    }

    /// Makes the calls of one tool, or of all, wait until they are thawed. Running tools go on.
    #[tracing::instrument(skip_all, fields(tool = tool, frozen = frozen))]
    pub async fn set_frozen(&self, tool: Option<&str>, frozen: bool) -> Result<()> {
        self.change(Change::Freeze { frozen, tool: tool.map(String::from) }).await
    }

    /// Adds an approver, or replaces all groups and credentials of one.
    #[tracing::instrument(skip_all)]
    pub async fn set_approver(&self, approver: Approver) -> Result<()> {
        self.change(Change::Approver(approver)).await
    }

    /// Adds an approver, or adds these groups and credentials to those that one has.
    #[tracing::instrument(skip_all)]
    pub async fn add_approver(&self, more: Approver) -> Result<Approver> {
        self.store
            .write((self.by.clone(), more), |tx, (by, more)| Box::pin(approvers::add(tx, by, more)))
            .await
    }

    /// Takes some credentials and groups from an approver. The votes that rest on them are void for good.
    #[tracing::instrument(skip_all)]
    pub async fn take_from_approver(
        &self,
        name: &str,
        keys: &[KeyId],
        groups: &[String],
    ) -> Result<Approver> {
        let data = (self.by.clone(), name.to_owned(), keys.to_vec(), groups.to_vec());
        self.store
            .write(data, |tx, (by, name, keys, groups)| {
                Box::pin(approvers::take(tx, by, name, keys, groups))
            })
            .await
    }

    /// Removes an approver. Their sessions, and their votes on calls that have not run, are void for good.
    #[tracing::instrument(skip_all)]
    pub async fn remove_approver(&self, name: &str) -> Result<()> {
        self.change(Change::ApproverRemoved(name.into())).await
    }

    /// Makes an API key that speaks for these agents, and gives its secret, which is kept nowhere.
    pub async fn add_api_key(&self, name: &str, agents: &[String]) -> Result<String> {
        self.add_secret(name, agents, false).await
    }

    /// The same for an application, which reads these agents' requests and passes on votes. It makes no call.
    pub async fn add_application_key(&self, name: &str, agents: &[String]) -> Result<String> {
        self.add_secret(name, agents, true).await
    }

    async fn add_secret(&self, name: &str, agents: &[String], application: bool) -> Result<String> {
        let secret = format!("permitslip_{}", const_hex::encode(random::<24>()?));
        let key = ApiKey {
            agents: agents.into(),
            application,
            hash: Active::api_key_hash(&secret),
            name: name.trim().into(),
        };
        self.change(Change::ApiKey(key)).await.map(|()| secret)
    }

    /// Revokes an API key. The next request to any server sees it.
    pub async fn revoke_api_key(&self, name: &str) -> Result<()> {
        self.change(Change::ApiKeyRevoked(name.into())).await
    }

    /// Makes a key as `ROLE-ID.key` in the key folder, and records it beside the current ones.
    pub async fn add_key(&self, role: Role) -> Result<KeyState> {
        rotation::add(self.store, &self.by, role).await
    }

    /// Retires a key, unless it is the last of its role. The entries that it signed stay valid, and
    /// so do the tokens of a server secret. Passports are signed again if it is a registry key.
    pub async fn retire_key(&self, id: KeyId) -> Result<KeyState> {
        self.store
            .write((self.by.clone(), id), |tx, (by, id)| Box::pin(rotation::retire(tx, by, *id)))
            .await
    }

    /// Adds a key and retires all others of its role. Every process must share the key folder.
    pub async fn rotate(&self, role: Role) -> Result<KeyState> {
        let before = self.store.active().await?;
        let new = self.add_key(role).await?;
        for old in before.authority().current(role) {
            self.retire_key(old.id).await?;
        }
        Ok(new)
    }

    /// Erases texts for good, and records that it did. Doing it again does no harm.
    pub async fn erase(&self, which: &Erase) -> Result<Erased> {
        erasure::erase(self.store, &self.by, which).await
    }

    /// The calls that [`Admin::erase`] would look at.
    pub async fn erasable(&self, which: &Erase) -> Result<Vec<CallId>> {
        erasure::erasable(self.store, which).await
    }

    /// Writes a ledger's first keys, approver and policy, all or none.
    pub(crate) async fn found(
        &self,
        keys: Vec<KeyState>,
        project: Option<(PolicyFile, Approver)>,
    ) -> Result<()> {
        let founded =
            self.store.write((self.by.clone(), keys, project), |tx, (by, keys, project)| {
                Box::pin(async move {
                    lookup_keys::create(
                        tx,
                        &keys.iter().filter_map(|key| key.public).collect::<Vec<_>>(),
                    )
                    .await?;
                    for key in keys {
                        record_checked(tx, by, Change::Key(*key)).await?;
                    }
                    let Some((file, approver)) = project else { return Ok(()) };
                    record_checked(tx, by, Change::Approver(approver.clone())).await?;
                    apply::apply(tx, by, file, Occasion::Command).await.map(drop)
                })
            });
        founded.await
    }

    async fn change(&self, change: Change) -> Result<()> {
        let data = (self.by.clone(), change);
        self.store
            .write(data, |tx, (by, change)| Box::pin(record_checked(tx, by, change.clone())))
            .await
    }
}
