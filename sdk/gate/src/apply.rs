//! Applying a policy file: what it would change, and making it the active one.

use permitslip_core::{Change, Closed, Passport, RequestId, Role, Time};
use serde::Serialize;
use sqlx::AnyConnection;

use crate::admin::By;
use crate::store::{Tx, requests};
use crate::{Active, Admin, PolicyFile, Result};

/// What applying a policy file changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The tools whose policy is new, different or gone.
    pub tools: Vec<String>,
    /// The agents whose passport is new, different or gone.
    pub agents: Vec<String>,
    /// The waiting requests that become void, so that their calls are decided afresh.
    pub voids: Vec<RequestId>,
}

impl Admin<'_> {
    /// What [`Admin::apply`] would change now.
    pub async fn plan(&self, file: &PolicyFile) -> Result<Plan> {
        let active = self.gate.store.active().await?;
        Plan::of(file, &active, &mut *self.gate.store.reader().await?, self.gate.now()).await
    }

    /// Makes a policy file the active one, on every worker. Suspensions and revocations stay.
    #[tracing::instrument(skip_all, fields(file = %file.digest()))]
    pub async fn apply(&self, file: &PolicyFile) -> Result<Plan> {
        let data = (self.by.clone(), file.clone());
        self.gate.store.write(data, |tx, (by, file)| Box::pin(tx.apply(by, file, false))).await
    }

    /// Applies a worker's file unless it is the last one that a worker applied, so that a restart
    /// undoes nothing.
    #[tracing::instrument(skip_all, fields(file = %file.digest()))]
    pub async fn apply_at_start(&self, file: &PolicyFile) -> Result<Plan> {
        let data = (self.by.clone(), file.clone());
        self.gate
            .store
            .write(data, |tx, (by, file)| {
                Box::pin(async move {
                    if tx.active.authority().worker_file() == Some(file.digest()) {
                        return Ok(Plan::default());
                    }
                    tx.apply(by, file, true).await
                })
            })
            .await
    }
}

impl Plan {
    /// Whether the file is the active policy already.
    pub fn is_empty(&self) -> bool {
        self.tools.is_empty() && self.agents.is_empty()
    }

    async fn of(
        file: &PolicyFile,
        active: &Active,
        db: &mut AnyConnection,
        now: Time,
    ) -> Result<Self> {
        let (tools, passports) = (active.authority().tools(), active.authority().passports());
        let mut plan = Self::default();
        let differs =
            |name: &&String| tools.get(*name).copied() != file.tools.get(*name).map(|it| it.hash());
        plan.tools = tools.keys().chain(file.tools.keys()).filter(differs).cloned().collect();
        let held =
            |agent: &String| passports.get(agent).filter(|it| it.from_file).map(|it| it.hash);
        let differs =
            |agent: &&String| held(agent) != file.passports.get(*agent).map(Passport::digest);
        plan.agents =
            passports.keys().chain(file.passports.keys()).filter(differs).cloned().collect();
        for names in [&mut plan.tools, &mut plan.agents] {
            names.sort();
            names.dedup();
        }
        for tool in &plan.tools {
            plan.voids.extend(requests::open_for_tool(db, tool, now).await?);
        }
        Ok(plan)
    }
}

impl Tx {
    pub(crate) async fn apply(
        &mut self,
        by: &By,
        file: &PolicyFile,
        by_worker: bool,
    ) -> Result<Plan> {
        let (active, now) = (self.active.clone(), self.now);
        let plan = Plan::of(file, &active, self.reading().await?, now).await?;
        let can_sign = self.keys.signer(&[Role::Registry], self.active.authority()).is_ok();
        // A worker notes even a file that changes nothing, so that its restart undoes no later change.
        if plan.is_empty() && !(by_worker && can_sign) {
            return Ok(plan);
        }
        for policy in plan.tools.iter().filter_map(|name| file.tools.get(name)) {
            self.keep_document(policy.hash(), policy.text()).await?;
        }
        let tools = file.tools.iter().map(|(name, policy)| (name.clone(), policy.hash())).collect();
        self.change(by, Change::Policy { by_worker, file: file.digest(), tools }).await?;
        for agent in &plan.agents {
            match file.passports.get(agent) {
                Some(passport) => self.grant(by, passport, true).await.map(drop)?,
                None => {
                    self.change(by, Change::Passport { agent: agent.clone(), holding: None })
                        .await?
                }
            }
        }
        for &id in &plan.voids {
            let mut request = requests::by_id(self.reading().await?, id).await?;
            self.close(&mut request, Closed::Void, "the tool's policy changed").await?;
        }
        Ok(plan)
    }
}
