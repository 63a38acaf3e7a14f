//! Approvals inside the user's own application, which shows requests and passes on people's votes.

pub(crate) mod view;

use std::sync::Arc;
use std::time::Duration;

use permitslip_core::{
    ApiKey, Attestation, CastVote, Choice, Digest, Proof, Request, RequestId, Role, SignedVote,
    Vote, VoteError,
};

use crate::error::{AccessError, Error, InputError, Result};
use crate::store::{Active, requests};
use crate::{CallView, Gate, RequestView};

/// How many requests are read at once.
const PAGE: u32 = 100;

/// What one application's key may do. The key is checked at each use.
#[derive(Clone)]
pub struct Application {
    gate: Gate,
    hash: Digest,
}

/// Whose vote an application passes on. It vouches for that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Voter {
    /// The user with this name, whom the agent acts for.
    User(String),
    /// The enrolled approver with this name.
    Approver(String),
}

/// A person's answer to a request that an application showed them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ApplicationVote {
    /// The request.
    pub request: RequestId,
    /// [`Request::digest`] of what was shown.
    pub digest: Digest,
    /// The person.
    pub voter: Voter,
    /// Yes or no.
    pub verdict: Choice,
    /// Why. A rejection hands this to the model.
    pub reason: String,
    /// For how long the person also approves later calls like this one.
    pub standing: Option<Duration>,
}

impl ApplicationVote {
    /// A vote on one call, with no reason.
    pub fn new(request: RequestId, digest: Digest, voter: Voter, verdict: Choice) -> Self {
        Self { request, digest, voter, verdict, reason: String::new(), standing: None }
    }
}

/// Applications.
impl Gate {
    /// Lets the application that has this key read its agents' requests, and pass on people's votes.
    pub fn application(&self, secret: &str) -> Application {
        Application { gate: self.clone(), hash: Active::api_key_hash(secret.trim()) }
    }

    /// Any agent's request and its call, in the form that an application gets.
    pub async fn request_view(&self, request: RequestId) -> Result<RequestView> {
        RequestView::load(self, &self.records().request(request).await?).await
    }
}

impl Application {
    /// Up to `limit` requests that wait, oldest first, from the one that follows `after`. With a
    /// `user`, only those of the calls that are made for that person.
    pub async fn pending(
        &self,
        user: Option<&str>,
        after: Option<RequestId>,
        limit: usize,
    ) -> Result<Vec<Request>> {
        let (key, _) = self.key().await?;
        let mut from = match after {
            Some(after) => self.request(after).await?.entry + 1,
            None => 0,
        };
        let (mut found, store) = (Vec::new(), &self.gate.store);
        while found.len() < limit {
            let now = store.now();
            let page = requests::waiting_of_agents(
                store.reader().await?.db(),
                now,
                &key.agents,
                from,
                PAGE,
            )
            .await?;
            let Some(last) = page.last() else { break };
            from = last.entry + 1;
            let is_wanted = |it: &Request| {
                sees(&key, it)
                    && it.check_waiting(now).is_ok()
                    && user.is_none_or(|name| is_for(it, name))
            };
            found.extend(page.into_iter().filter(is_wanted));
        }
        found.truncate(limit);
        Ok(found)
    }

    /// One request. Those of other agents are not found.
    pub async fn request(&self, id: RequestId) -> Result<Request> {
        let (key, _) = self.key().await?;
        let request = self.gate.records().request(id).await?;
        if sees(&key, &request) { Ok(request) } else { Err(Error::not_found("request", id)) }
    }

    /// How a request's call stands now, as the inbox shows it.
    pub async fn call(&self, id: RequestId) -> Result<CallView> {
        self.gate.records().call(self.request(id).await?.decision.subject.call).await
    }

    /// One request and its call, in the form that HTTP and Python give.
    pub async fn view(&self, id: RequestId) -> Result<RequestView> {
        RequestView::load(&self.gate, &self.request(id).await?).await
    }

    /// [`Application::pending`] in the same form.
    pub async fn views(
        &self,
        user: Option<&str>,
        after: Option<RequestId>,
        limit: usize,
    ) -> Result<Vec<RequestView>> {
        let requests = self.pending(user, after, limit).await?;
        let active = self.gate.records().last_known();
        let view = |it| RequestView::waiting(&self.gate, it, active.authority());
        Ok(requests.iter().map(view).collect())
    }

    /// Fails unless the key is a current one of an application.
    pub async fn check(&self) -> Result<()> {
        self.key().await.map(drop)
    }

    /// Records and counts a vote, and gives the request as it then stands. This process must hold the record key.
    pub async fn vote(&self, cast: &ApplicationVote) -> Result<Request> {
        let ((key, active), request) = (self.key().await?, self.request(cast.request).await?);
        if request.digest() != cast.digest {
            return Err(VoteError::OtherRequest.into());
        }
        if cast.reason.len() > Vote::MAX_REASON {
            return Err(InputError::LongReason.into());
        }
        let name = match &cast.voter {
            Voter::User(name) if is_for(&request, name) => Vote::USER,
            Voter::Approver(name) if name != Vote::USER => name,
            _ => return Err(VoteError::NotTheUser.into()),
        };
        let is_same = |it: &Vote| it.approver == name && it.verdict == cast.verdict;
        if request.closed().is_some() && request.votes().iter().any(|it| is_same(&it.vote)) {
            return Ok(request);
        }
        let vote = Vote {
            standing: cast.standing.map(|lasts| request.choose_standing(lasts)).transpose()?,
            ..request.draft(name, key.id(), cast.verdict, &cast.reason, self.gate.now())?
        };
        let (ballot, keys) = (vec![vote.digest()], &self.gate.store.keys);
        let attestation =
            Attestation::new(keys.signer(&[Role::Record], active.authority())?, &ballot);
        let signed =
            SignedVote { ballot, path: Vec::new(), proof: Proof::Application(attestation), vote };
        self.gate.vote(CastVote { reason: cast.reason.clone(), signed }).await
    }

    async fn key(&self) -> Result<(ApiKey, Arc<Active>)> {
        let active = self.gate.records().active().await?;
        let mut keys = active.authority().api_keys().values();
        let key = keys.find(|it| it.application && it.hash == self.hash).cloned();
        Ok((key.ok_or(AccessError::NoApplication)?, active))
    }
}

fn sees(key: &ApiKey, request: &Request) -> bool {
    request.shown.as_ref().is_some_and(|it| key.agents.contains(&it.caller.agent))
}

fn is_for(request: &Request, user: &str) -> bool {
    request.shown.as_ref().is_some_and(|it| it.caller.user.as_deref() == Some(user))
}
