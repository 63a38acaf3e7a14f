//! When two sequences have led to the same place, so that only one need be continued.
//!
//! A fingerprint leaves out only what cannot change where a later step goes. Times count from now,
//! and all past times are alike. Entry indexes and request ids are only compared, so it holds the
//! results of those comparisons. It has no order of votes, and no texts.

use std::time::Duration;

use permitslip_core::{ApprovalRule, Choice, Digest, Request, RequestState, json};
use serde_json::Value;

use crate::fixture::TOOL;
use crate::history::History;
use crate::walk::Node;
use crate::world::World;

#[derive(PartialEq, Eq, Hash)]
pub struct Fingerprint {
    call: String,
    request: Option<RequestPrint>,
    /// Whether the workflow has a token, and whether it is that of the latest request.
    token_is_current: Option<bool>,
    has_just_thawed: bool,
    history: History,
}

#[derive(PartialEq, Eq, Hash)]
struct RequestPrint {
    state: &'static str,
    time_left: Option<Duration>,
    has_met_freeze: bool,
    is_revoked: bool,
    subject: (Digest, Digest, Option<Digest>),
    rule: Vec<(Option<String>, u32)>,
    edit_floor: Option<Vec<(Option<String>, u32)>>,
    /// Who voted, whether for it, and whether they have been an approver ever since.
    votes: Vec<(String, bool, bool)>,
}

impl Fingerprint {
    pub fn of(Node { world, history, .. }: &Node) -> Self {
        let latest = world.state.call.request;
        Self {
            call: call(world),
            request: world.state.request.as_ref().map(|it| request(world, it)),
            token_is_current: world.approved.as_ref().map(|it| Some(it.id) == latest),
            has_just_thawed: world.authority.last_thaw(TOOL) == Some(world.now),
            history: history.clone(),
        }
    }
}

/// Goes through JSON, so that private fields count, and so does any field that is added.
fn call(world: &World) -> String {
    let mut value = serde_json::to_value(&world.state.call).unwrap();
    normalise(&mut value, world.now.0);
    json::canonical(&value)
}

fn normalise(value: &mut Value, now: i64) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        match name.as_str() {
            "due" | "since" => *field = (field.as_i64().unwrap() - now).max(0).into(),
            "entry" | "permit" | "last_error" | "request" => *field = field.is_null().into(),
            _ => normalise(field, now),
        }
    }
}

fn request(world: &World, request: &Request) -> RequestPrint {
    let thaw = world.authority.last_thaw(TOOL);
    let (end, has_met_freeze) = match request.state() {
        RequestState::Waiting => (Some(request.deadline), false),
        RequestState::Approved { at } => (request.approved_until(), Some(at) <= thaw),
        _ => (None, false),
    };
    let votes = request.votes().iter().map(|it| {
        let tenure = world.authority.tenure(&it.vote.approver).unwrap();
        (it.vote.approver.clone(), it.vote.verdict == Choice::Approve, tenure.covers(it.index))
    });
    let mut votes: Vec<_> = votes.collect();
    votes.sort();
    let subject = &request.decision.subject;
    let edit = request.plaintext().unwrap().context.edited.as_ref();
    RequestPrint {
        state: crate::coverage::request_state_name(request.state()),
        time_left: end.map(|end| end.since(world.now)),
        has_met_freeze,
        is_revoked: request.revoked_by().is_some(),
        subject: (subject.args_hash, subject.facts_hash, subject.policy_version),
        rule: quorums(request.rule()),
        edit_floor: edit.map(|it| quorums(&it.floor)),
        votes,
    }
}

fn quorums(rule: &ApprovalRule) -> Vec<(Option<String>, u32)> {
    rule.requirements().into_iter().map(|it| (it.group, it.quorum)).collect()
}
