//! A throwaway gate, with approvers who do what a test tells them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use permitslip_core::{
    Approver, Caller, CastVote, Choice, Credential, Outcome, Role, Run, SecretKey,
};
use permitslip_gate::{
    Application, ApplicationVote, AuthorizeInput, Authorized, Error, Gate, KeyFile, Permit,
    PolicyFile, Request, Result, Setup, Voter,
};
use permitslip_protocol::{Advanced, Event};
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::Tool;
use crate::worker::FactsOf;

/// How long [`TestGate::waiting`] looks for requests.
const PATIENCE: Duration = Duration::from_secs(60);

/// A real gate with your policy, and with keys and a store that go when it is dropped.
///
/// Its keys are random, so no other gate accepts its permits, tokens or votes.
pub struct TestGate {
    gate: Gate,
    setup: Setup,
    folder: TempDir,
    calls: AtomicU64,
    enrolling: Mutex<()>,
    applications: Mutex<HashMap<String, Application>>,
}

impl TestGate {
    /// A gate with the policy in this file. It leaves the keys and the store beside the file alone.
    pub async fn load(policy: impl AsRef<Path>) -> Result<Self> {
        Self::with(&PolicyFile::load(policy.as_ref())?, None).await
    }

    /// A gate with the policy in this text.
    pub async fn new(policy: &str) -> Result<Self> {
        Self::with(&PolicyFile::parse(policy, Path::new(""))?, None).await
    }

    /// A gate whose store is an empty PostgreSQL database, if `postgres` is the URL of one.
    pub async fn with(policy: &PolicyFile, postgres: Option<String>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut setup = Setup::in_project(&folder);
        setup.store = postgres.unwrap_or(setup.store);
        let gate = setup.create("test").await?;
        gate.admin("test").apply(policy).await?;
        Ok(Self {
            gate,
            setup,
            folder,
            calls: AtomicU64::new(0),
            enrolling: Mutex::new(()),
            applications: Mutex::default(),
        })
    }

    /// The gate, for [`Tools::new`](crate::Tools::new) and for reading its records.
    pub fn gate(&self) -> Gate {
        self.gate.clone()
    }

    /// Where its keys and its store are, for a worker in another runtime or process.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// A permit to hand to [`Tool::run`]. If the call needs approval, it is approved.
    ///
    /// A call that the policy denies gives an error with the refusal's code and message.
    pub async fn permit<T: Tool>(
        &self,
        caller: &Caller,
        name: &str,
        tool: &T,
        args: impl Serialize,
    ) -> Result<Permit<T::Args>> {
        let args = serde_json::to_string(&args).map_err(|it| Error::Test(it.to_string()))?;
        let run_id = self.calls.fetch_add(1, Ordering::Relaxed).to_string();
        let run = Run { namespace: "test".into(), workflow_id: "test".into(), run_id };
        let mut input = AuthorizeInput::new(run, "1", name, &args, caller.clone());
        let mut answer = self.gate.authorize(input.clone(), &FactsOf(tool)).await?;
        if let Some(request) = answer.request() {
            self.approve(&self.gate.records().request(request).await?).await?;
            let advanced = self.gate.advance(request, Event::Opened).await?;
            if let Advanced::Approved(token) = advanced {
                input.token = Some(token);
            }
            answer = self.gate.authorize(input, &FactsOf(tool)).await?;
        }
        let why = match answer {
            Authorized::Run(permit) => return Ok(*permit),
            Authorized::Ended(Outcome::Refused(why)) => why.to_string(),
            Authorized::Ended(_) => "it repeats an earlier call".into(),
            Authorized::Waiting(wait) if wait.request().is_none() => {
                "the tool is frozen, or a call like this one is running".into()
            }
            Authorized::Waiting(_) | Authorized::NeedsFacts(_) => {
                "the tool's facts changed after the approval".into()
            }
        };
        Err(Error::Test(format!("the call got no permit: {why}")))
    }

    /// The oldest `N` requests, once that many wait. It gives up after a minute.
    pub async fn waiting<const N: usize>(&self) -> Result<[Request; N]> {
        let start = tokio::time::Instant::now();
        loop {
            match self.gate.records().pending(None, N as u32).await?.try_into() {
                Ok(requests) => return Ok(requests),
                Err(few) if start.elapsed() > PATIENCE => {
                    let message = format!("after a minute, {} of {N} requests wait", few.len());
                    return Err(Error::Test(message));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Approves a request with all that it requires: the votes of each group, and the user's
    /// confirmation.
    pub async fn approve(&self, request: &Request) -> Result<()> {
        let rule = request.rule();
        if rule.needs_user() {
            self.confirm(request).await?;
        }
        let seats = rule.seats().into_iter().filter(|it| it.by.is_none());
        for approver in approvers(request).take(seats.map(|it| it.quorum as usize).sum()) {
            self.gate.vote(self.sign(request, &approver, Choice::Approve, "").await?).await?;
        }
        Ok(())
    }

    /// Confirms a request as the user whom its agent acts for. Any approvers have yet to vote.
    pub async fn confirm(&self, request: &Request) -> Result<()> {
        self.vote_as_user(request, Choice::Approve, "").await
    }

    /// Rejects a request, as its user if that person must confirm it. The model is told the reason.
    pub async fn reject(&self, request: &Request, reason: &str) -> Result<()> {
        if request.rule().needs_user() {
            return self.vote_as_user(request, Choice::Reject, reason).await;
        }
        let approver = approvers(request).next().unwrap_or_default();
        let vote = self.sign(request, &approver, Choice::Reject, reason).await?;
        self.gate.vote(vote).await.map(drop)
    }

    /// Ends a request as its deadline would. Other requests keep waiting.
    pub async fn expire(&self, request: &Request) -> Result<()> {
        self.gate.expire(request.id).await
    }

    /// A signed vote that is not yet cast. `approver` is first enrolled in the request's groups.
    pub async fn sign(
        &self,
        request: &Request,
        approver: &str,
        choice: Choice,
        reason: &str,
    ) -> Result<CastVote> {
        let groups = request.rule().requirements().into_iter().filter_map(|it| it.group);
        let key = self.enrol(approver, groups.collect()).await?;
        let vote = request.draft(approver, key.id(), choice, reason, self.gate.now())?;
        Ok(CastVote { reason: reason.into(), signed: vote.sign(&key) })
    }

    /// Votes through an application, unless the policy takes only the user's own key.
    async fn vote_as_user(&self, request: &Request, choice: Choice, reason: &str) -> Result<()> {
        let caller = &request.plaintext()?.caller;
        let own = request.rule().requirements().into_iter().find(|it| it.by.is_some());
        let (Some(user), Some(own)) = (&caller.user, own) else {
            return Err(Error::Test("this request does not ask its user to confirm".into()));
        };
        if own.own_key {
            let key = self.enrol(user, Vec::new()).await?;
            let signed = request.draft(user, key.id(), choice, reason, self.gate.now())?.sign(&key);
            return self.gate.vote(CastVote { reason: reason.into(), signed }).await.map(drop);
        }
        let voter = Voter::User(user.clone());
        let mut vote = ApplicationVote::new(request.id, request.digest(), voter, choice);
        vote.reason = reason.into();
        self.application(&caller.agent).await?.vote(&vote).await.map(drop)
    }

    /// An application that reads this agent's requests and passes on votes, to test your own pages.
    pub async fn application(&self, agent: &str) -> Result<Application> {
        let mut applications = self.applications.lock().await;
        if let Some(application) = applications.get(agent) {
            return Ok(application.clone());
        }
        let name = format!("test-application-{}", applications.len() + 1);
        let secret = self.gate.admin("test").add_application_key(&name, &[agent.into()]).await?;
        let application = self.gate.application(&secret);
        applications.insert(agent.into(), application.clone());
        Ok(application)
    }

    async fn enrol(&self, name: &str, mut wanted: Vec<String>) -> Result<SecretKey> {
        let _alone = self.enrolling.lock().await;
        let file = self.folder.path().join(permitslip_core::Digest::labelled("", name).to_string());
        let key = if file.exists() {
            KeyFile::read(&file)
        } else {
            KeyFile::create(&file, Role::Approver)
        };
        let (key, active) = (key?.signer(), self.gate.records().active().await?);
        let known = active.authority().approver(name);
        let mut groups = known.map(|it| it.groups.clone()).unwrap_or_default();
        wanted.retain(|group| !groups.contains(group));
        groups.append(&mut wanted);
        let credentials = vec![Credential::Ed25519(key.public())];
        let approver = Approver { credentials, groups, name: name.into() };
        if known != Some(&approver) {
            self.gate.admin("test").set_approver(approver).await?;
        }
        Ok(key)
    }
}

/// The kit's approvers, without those whose edit somebody else must approve.
fn approvers(request: &Request) -> impl Iterator<Item = String> {
    let names = (1..=u32::MAX).map(|number| format!("test-approver-{number}"));
    names.filter(|name| !request.rule().editors.contains(name))
}
