//! A throwaway gate, with approvers who do what a test tells them.
//!
//! Nothing here takes a key folder, a store or another gate, so it cannot touch a real one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use permitslip_core::{
    Approver, CastVote, Choice, Credential, Digest, Proof, Request, RequestId, Requirement, Role,
    SecretKey, Vote, VoteTree, folded,
};
use permitslip_gate::{self as gate, Error, KeyFile, PolicyFile, Result, Setup};
use pyo3::prelude::*;
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::call::seconds;
use crate::gate::Gate;
use crate::task::{Answer, Task, runtime};
use crate::{id, raised, vote_refused};

/// The name that the ledger records for the kit's changes.
const ACTOR: &str = "test";

/// A real gate whose keys are random, so no other gate accepts its permits, tokens or votes.
#[pyclass(frozen, module = "permitslip._native")]
pub struct TestGate(Arc<Kit>);

struct Kit {
    gate: gate::Gate,
    policy: PathBuf,
    setup: Setup,
    folder: TempDir,
    /// Held by each operation, so that two never choose or enrol the same person.
    turn: Mutex<()>,
}

#[pymethods]
impl TestGate {
    #[new]
    fn new(py: Python<'_>, policy: PathBuf) -> PyResult<Self> {
        let runtime = runtime()?;
        let kit = py.detach(|| runtime.block_on(Kit::create(policy))).map_err(raised)?;
        Ok(Self(Arc::new(kit)))
    }

    #[getter]
    fn gate(&self) -> Gate {
        Gate::already_open(self.0.gate.clone(), self.0.policy.clone())
    }

    #[getter]
    fn folder(&self) -> PathBuf {
        self.0.folder.path().into()
    }

    #[getter]
    fn keys(&self) -> PathBuf {
        self.0.setup.keys.clone()
    }

    #[getter]
    fn store(&self) -> &str {
        &self.0.setup.store
    }

    fn now(&self) -> i64 {
        self.0.gate.now().0
    }

    fn skip(&self, length: f64) -> PyResult<()> {
        self.0.setup.clock.skip(seconds(length)?);
        Ok(())
    }

    /// How many requests wait, up to `limit`.
    fn count(&self, limit: u32) -> PyResult<Task> {
        self.spawn(
            move |kit| async move { Ok(kit.gate.records().pending(None, limit).await?.len()) },
        )
    }

    fn pending(&self, limit: u32) -> PyResult<Task> {
        self.spawn(move |kit| async move {
            let mut views = Vec::new();
            for request in kit.gate.records().pending(None, limit).await? {
                views.push(kit.gate.request_view(request.id).await?);
            }
            Ok(views)
        })
    }

    fn request(&self, request: &str) -> PyResult<Task> {
        let request = id(request)?;
        self.spawn(move |kit| async move { kit.gate.request_view(request).await })
    }

    fn approve(
        &self,
        requests: Vec<String>,
        group: Option<String>,
        standing: Option<f64>,
    ) -> PyResult<Task> {
        let requests = ids(requests)?;
        let standing = standing.map(seconds).transpose()?;
        self.spawn(
            move |kit| async move { kit.approve(&requests, group.as_deref(), standing).await },
        )
    }

    fn reject(&self, requests: Vec<String>, reason: String) -> PyResult<Task> {
        let requests = ids(requests)?;
        self.spawn(|kit| async move { kit.reject(&requests, &reason).await })
    }

    fn edit(&self, request: &str, args: String) -> PyResult<Task> {
        let request = id(request)?;
        self.spawn(move |kit| async move {
            kit.gate.request_view(kit.edit(request, &args).await?.id).await
        })
    }

    fn expire(&self, request: &str) -> PyResult<Task> {
        let request = id(request)?;
        self.spawn(move |kit| async move { kit.gate.expire(request).await })
    }

    fn add_approver(&self, name: String, groups: Vec<String>) -> PyResult<Task> {
        self.spawn(|kit| async move { kit.enrol(&name, &groups).await.map(drop) })
    }

    fn application_key(&self, agents: Vec<String>) -> PyResult<Task> {
        self.spawn(|kit| async move {
            let known = kit.gate.records().active().await?.authority().api_keys().len();
            let name = format!("test-application-{}", known + 1);
            kit.gate.admin(ACTOR).add_application_key(&name, &agents).await
        })
    }
}

impl TestGate {
    fn spawn<T, F>(&self, work: impl FnOnce(Arc<Kit>) -> F) -> PyResult<Task>
    where
        T: Serialize,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let kit = self.0.clone();
        let work = work(kit.clone());
        Task::spawn(async move {
            let _turn = kit.turn.lock().await;
            Ok(Answer::json(&work.await.map_err(vote_refused)?))
        })
    }
}

/// Somebody who can meet a requirement.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Person {
    name: String,
    group: Option<String>,
}

impl Kit {
    async fn create(policy: PathBuf) -> Result<Self> {
        let file = PolicyFile::load(&policy)?;
        let folder = tempfile::tempdir()?;
        let setup = Setup::in_project(&folder);
        let gate = setup.create(ACTOR).await?;
        gate.admin(ACTOR).apply(&file).await?;
        let policy = std::path::absolute(policy)?;
        Ok(Self { gate, policy, setup, folder, turn: Mutex::new(()) })
    }

    async fn approve(
        &self,
        requests: &[RequestId],
        group: Option<&str>,
        standing: Option<Duration>,
    ) -> Result<()> {
        let active = self.gate.records().active().await?;
        let mut ballots = BTreeMap::<Person, Vec<Request>>::new();
        for &id in requests {
            let request = self.waiting(id).await?;
            let mut missing = request.missing(active.authority(), self.gate.now());
            if let Some(group) = group {
                missing.retain(|it| it.group.as_deref().map(folded) == Some(folded(group)));
                if missing.is_empty() {
                    let cause = format!("request {id:.12} needs no vote of the group {group:?}");
                    return Err(Error::Test(cause));
                }
            }
            for person in missing.iter().flat_map(|seat| people_for(&request, seat)) {
                ballots.entry(person).or_default().push(request.clone());
            }
        }
        self.cast(ballots, Choice::Approve, "", standing).await
    }

    async fn reject(&self, requests: &[RequestId], reason: &str) -> Result<()> {
        let mut ballots = BTreeMap::<Person, Vec<Request>>::new();
        for &id in requests {
            let request = self.waiting(id).await?;
            ballots.entry(anybody_for(&request)?).or_default().push(request);
        }
        self.cast(ballots, Choice::Reject, reason, None).await
    }

    /// The editor never approves, so an edit that takes a second person gets one.
    async fn edit(&self, id: RequestId, args: &str) -> Result<Request> {
        let request = self.waiting(id).await?;
        let mut editor = anybody_for(&request)?;
        if request.rule().seats().iter().any(|it| it.by.is_none()) {
            editor.name = "test-editor".into();
        }
        self.enrol(&editor.name, editor.group.as_slice()).await?;
        self.gate.amend(id, args, &editor.name).await
    }

    async fn waiting(&self, id: RequestId) -> Result<Request> {
        let request = self.gate.records().request(id).await?;
        request.check_waiting(self.gate.now())?;
        Ok(request)
    }

    /// Each person signs once for as many requests as one signature covers.
    async fn cast(
        &self,
        ballots: BTreeMap<Person, Vec<Request>>,
        verdict: Choice,
        reason: &str,
        standing: Option<Duration>,
    ) -> Result<()> {
        for (person, requests) in ballots {
            let key = self.enrol(&person.name, person.group.as_slice()).await?;
            let draft = |request: &Request| -> Result<Vote> {
                Ok(Vote {
                    standing: standing.map(|lasts| request.choose_standing(lasts)).transpose()?,
                    ..request.draft(&person.name, key.id(), verdict, reason, self.gate.now())?
                })
            };
            let mut votes = JoinSet::new();
            for ballot in requests.chunks(Vote::MAX_BALLOT) {
                let tree = VoteTree::new(ballot.iter().map(draft).collect::<Result<_>>()?);
                let proof = Proof::Ed25519(key.sign(&Vote::challenge(tree.ballot()).0));
                for signed in tree.signed(&proof) {
                    let gate = self.gate.clone();
                    let vote = CastVote { reason: reason.into(), signed };
                    votes.spawn(async move { gate.vote(vote).await.map(drop) });
                }
            }
            votes.join_all().await.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn enrol(&self, name: &str, groups: &[String]) -> Result<SecretKey> {
        let file = self.folder.path().join(Digest::labelled("", name).to_string());
        let key = if file.exists() {
            KeyFile::read(&file)?.signer()
        } else {
            KeyFile::create(&file, Role::Approver)?.signer()
        };
        let active = self.gate.records().active().await?;
        let known = active.authority().approver(name);
        let mut all = known.map(|it| it.groups.clone()).unwrap_or_default();
        for group in groups {
            if !all.contains(group) {
                all.push(group.clone());
            }
        }
        let credentials = vec![Credential::Ed25519(key.public())];
        let approver = Approver { credentials, groups: all, name: name.into() };
        if known != Some(&approver) {
            self.gate.admin(ACTOR).set_approver(approver).await?;
        }
        Ok(key)
    }
}

/// As many people as the seat needs, of whom none has voted on the request.
fn people_for(request: &Request, seat: &Requirement) -> Vec<Person> {
    if seat.by.is_some() {
        let user = request.shown.as_ref().and_then(|it| it.caller.user.clone());
        return user.map(|name| Person { name, group: None }).into_iter().collect();
    }
    let prefix = seat.group.as_ref().map_or("test".into(), |it| format!("test-{}", folded(it)));
    (1..=u32::MAX)
        .map(|number| format!("{prefix}-approver-{number}"))
        .filter(|name| request.votes().iter().all(|it| it.vote.approver != *name))
        .take(seat.quorum as usize)
        .map(|name| Person { name, group: seat.group.clone() })
        .collect()
}

/// One person who may vote: an approver if the request takes any, else its user.
fn anybody_for(request: &Request) -> Result<Person> {
    let mut seats = request.rule().seats();
    seats.sort_by_key(|it| it.by.is_some());
    let person = seats.iter().flat_map(|seat| people_for(request, seat)).next();
    person.ok_or_else(|| Error::Test(format!("nobody can vote on request {:.12}", request.id)))
}

/// A request that is named twice gets one vote of each person.
fn ids(requests: Vec<String>) -> PyResult<Vec<RequestId>> {
    let mut ids = requests.iter().map(|it| id(it)).collect::<PyResult<Vec<RequestId>>>()?;
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}
