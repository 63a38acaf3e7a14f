//! Changes of authority: the active policy, passports, approvers and keys. Each is a ledger entry.

use permitslip_core::{
    Approver, Body, Change, Changed, Closed, Holding, Passport, RequestId, Role, Status, Time,
    folded, visible,
};
use serde::Serialize;
use sqlx::AnyConnection;

use crate::config::check_limits;
use crate::store::{Tx, requests};
use crate::{Active, Ask, Error, Gate, PolicyFile, Result};

/// Makes changes in one person's name.
pub struct Admin<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) by: By,
}

#[derive(Clone)]
pub(crate) struct By {
    pub actor: String,
    pub reason: String,
}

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

impl Gate {
    /// Makes changes, which the ledger records in the name of `actor`.
    pub fn admin(&self, actor: &str) -> Admin<'_> {
        Admin { gate: self, by: By { actor: actor.into(), reason: String::new() } }
    }
}

impl Admin<'_> {
    /// Gives the reason that the ledger records.
    pub fn because(self, reason: &str) -> Self {
        Self { by: By { reason: reason.into(), ..self.by }, ..self }
    }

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

    /// Signs a passport and makes it its agent's. A suspension of that agent stays.
    #[tracing::instrument(skip_all, fields(agent = passport.agent()))]
    pub async fn issue(&self, passport: &Passport) -> Result<Passport> {
        let active = self.gate.store.active().await?;
        check_limits(passport, &active.tools().values().map(|it| &**it).collect::<Vec<_>>())?;
        let data = (self.by.clone(), passport.clone());
        self.gate
            .store
            .write(data, |tx, (by, passport)| {
                Box::pin(async move {
                    let (agent, authority) = (passport.agent(), tx.active.authority());
                    if authority.passports().get(agent).is_some_and(|holding| holding.from_file) {
                        return Err(Error::Invalid(format!(
                            "the passport of {agent:?} comes from the policy file; change it there"
                        )));
                    }
                    not_revoked(&tx.active, agent)?;
                    tx.grant(by, passport, false).await
                })
            })
            .await
    }

    /// Suspends, resumes or revokes an agent. The next call on any worker sees it.
    #[tracing::instrument(skip_all, fields(agent = agent, %status))]
    pub async fn set_status(&self, agent: &str, status: Status) -> Result<()> {
        self.change(Change::Status { agent: agent.into(), status }).await
    }

    /// Makes the calls of one tool, or of all, wait until they are thawed. Running tools go on.
    #[tracing::instrument(skip_all, fields(tool = tool, frozen = frozen))]
    pub async fn set_frozen(&self, tool: Option<&str>, frozen: bool) -> Result<()> {
        self.change(Change::Freeze { frozen, tool: tool.map(String::from) }).await
    }

    /// Adds an approver, or replaces the groups and credentials of one.
    #[tracing::instrument(skip_all)]
    pub async fn set_approver(&self, approver: Approver) -> Result<()> {
        self.change(Change::Approver(approver)).await
    }

    /// Removes an approver. Their votes stop counting on calls that have not run.
    #[tracing::instrument(skip_all)]
    pub async fn remove_approver(&self, name: &str) -> Result<()> {
        self.change(Change::ApproverRemoved(name.into())).await
    }

    /// Writes a ledger's first changes and its first policy, all or none.
    pub(crate) async fn found(&self, changes: Vec<Change>, file: Option<PolicyFile>) -> Result<()> {
        self.gate
            .store
            .write((self.by.clone(), changes, file), |tx, (by, changes, file)| {
                Box::pin(async move {
                    for change in changes {
                        check(change, &tx.active)?;
                        tx.change(by, change.clone()).await?;
                    }
                    match file {
                        Some(file) => tx.apply(by, file, false).await.map(drop),
                        None => Ok(()),
                    }
                })
            })
            .await
    }

    pub(crate) async fn change(&self, change: Change) -> Result<()> {
        self.gate
            .store
            .write((self.by.clone(), change), |tx, (by, change)| {
                Box::pin(tx.checked_change(&by.actor, &by.reason, change.clone()))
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
    async fn apply(&mut self, by: &By, file: &PolicyFile, by_worker: bool) -> Result<Plan> {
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

    async fn grant(&mut self, by: &By, passport: &Passport, from_file: bool) -> Result<Passport> {
        let signed = passport.signed(self.keys.signer(&[Role::Registry], self.active.authority())?);
        self.keep_document(signed.digest(), signed.text()).await?;
        let holding = Some(Holding { from_file, hash: signed.digest() });
        self.change(by, Change::Passport { agent: signed.agent().into(), holding }).await?;
        Ok(signed)
    }

    pub(crate) async fn checked_change(
        &mut self,
        actor: &str,
        reason: &str,
        to: Change,
    ) -> Result<()> {
        check(&to, &self.active)?;
        self.see_off(&to).await?;
        self.change(&By { actor: actor.into(), reason: reason.into() }, to).await
    }

    pub(crate) async fn change(&mut self, by: &By, to: Change) -> Result<()> {
        let By { actor, reason } = by.clone();
        self.append(Body::Change(Changed { actor, reason, to }), None).await.map(drop)
    }
}

fn check(change: &Change, active: &Active) -> Result<()> {
    let authority = active.authority();
    match change {
        Change::Status { agent, .. }
            if active.standing(agent).is_none() && authority.hold(agent).is_none() =>
        {
            Err(Error::not_found("agent", agent))
        }
        Change::Status { agent, .. } => not_revoked(active, agent),
        Change::ApproverRemoved(name) if authority.approver(name).is_none() => {
            Err(Error::not_found("approver", name))
        }
        Change::Freeze { frozen: true, tool: Some(tool) }
            if !authority.tools().contains_key(tool) =>
        {
            Err(Error::not_found("tool", tool))
        }
        Change::Freeze { frozen: false, tool: Some(tool) }
            if authority.frozen().contains(&None) =>
        {
            Err(Error::Invalid(format!("all tools are frozen, so {tool:?} cannot thaw alone")))
        }
        Change::Freeze { frozen: false, tool: tool @ Some(name) }
            if !authority.frozen().contains(tool) =>
        {
            Err(Error::not_found("frozen tool", name))
        }
        Change::Approver(approver) => {
            approver.groups.iter().chain([&approver.name]).try_for_each(|name| plain(name))?;
            // One key under two names would be two votes from one person.
            let mut owners = approver.credentials.iter().filter_map(|it| authority.owner(it.id()));
            match owners.find(|&owner| Some(owner) != authority.approver(&approver.name)) {
                Some(owner) => {
                    Err(Error::Invalid(format!("this key already belongs to {:?}", owner.name)))
                }
                None => Ok(()),
            }
        }
        Change::ApiKey(key) if authority.api_keys().contains_key(&folded(&key.name)) => {
            Err(Error::Invalid(format!(
                "there is an API key {:?}; revoke it, or use another name",
                key.name
            )))
        }
        Change::ApiKey(key) => match key.agents.iter().find(|it| active.standing(it).is_none()) {
            Some(agent) => Err(Error::not_found("agent", agent)),
            None => plain(&key.name),
        },
        Change::ApiKeyRevoked(name) if !authority.api_keys().contains_key(&folded(name)) => {
            Err(Error::not_found("API key", name))
        }
        _ => Ok(()),
    }
}

fn plain(name: &str) -> Result<()> {
    if !name.trim().is_empty() && name.len() <= Ask::MAX_NAME && visible(name) == name {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the name {name:?} is empty, too long, or holds a hidden character"
    )))
}

fn not_revoked(active: &Active, agent: &str) -> Result<()> {
    match active.authority().hold(agent) {
        Some(Status::Revoked) => {
            Err(Error::Invalid(format!("{agent:?} is revoked, which is final; use a new name")))
        }
        _ => Ok(()),
    }
}
