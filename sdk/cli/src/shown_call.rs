//! One call with all that the store holds about it, and how that is shown.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use permitslip_core::{
    Args, AttemptStatus, Body, CallId, CallStatus, Choice, Decided, DecisionPlaintext, Detail,
    Finding, Outcome, Output, Proof, RequestId, SignedVote, StepError, Time, Verdict, duration,
};
use permitslip_gate::{Active, CallView, Found, Gate, Record, Request, Trace};
use serde_json::{Value, json};

use crate::rejection::LastRejection;
use crate::requirements::{self, needs};
use crate::screen::{Screen, count, short, span};

/// A call, and the request of it that was named or else its latest.
pub struct ShownCall {
    pub view: CallView,
    pub request: Option<Request>,
    pub active: Arc<Active>,
    traces: Vec<Trace>,
    last_rejection: Option<LastRejection>,
    now: Time,
}

impl ShownCall {
    /// The request or call whose id starts with `id`.
    pub async fn find(gate: &Gate, id: &str) -> Result<Self> {
        match gate.records().find(id).await? {
            Found::Call(call) => Self::of(gate, call, None).await,
            Found::Request(id) => {
                let call = gate.records().request(id).await?.decision.subject.call;
                Self::of(gate, call, Some(id)).await
            }
        }
    }

    pub async fn of(gate: &Gate, call: CallId, request: Option<RequestId>) -> Result<Self> {
        let view = gate.records().call(call).await?;
        let request = request.map_or(view.request.as_ref(), |id| view.request_by_id(id)).cloned();
        let entry =
            request.as_ref().map(|it| it.entry).or(view.decision().map(|it| it.entry.index));
        let active = gate.records().active().await?;
        let last_rejection = match &request {
            Some(request) => LastRejection::before(gate, request).await?,
            None => None,
        };
        let mut call =
            Self { view, request, active, traces: Vec::new(), last_rejection, now: gate.now() };
        if let (Some(entry), Ok((decided, Some(shown)))) = (entry, call.decision())
            && decided.verdict_or_implied() != Verdict::Allow
        {
            call.traces = gate.records().trace(entry, decided, shown).await?;
        }
        Ok(call)
    }

    /// Its request, if it has one.
    pub fn asked(&self) -> Result<&Request> {
        self.request
            .as_ref()
            .with_context(|| format!("call {} never asked for approval", self.view.id))
    }

    /// Its request, if that still takes votes and edits.
    pub fn waiting(&self) -> Result<&Request> {
        let request = self.asked()?;
        if let Some(next) = request.replaced_by() {
            bail!("an approver edited this call; vote on request {} instead", short(next));
        } else if let Some(state) = request.closed() {
            bail!(StepError::Closed(state));
        }
        Ok(request)
    }

    /// The arguments as they were first shown, with their masks, if `shown` is an approver's edit.
    fn before_edit(&self, shown: &DecisionPlaintext) -> Option<&Args> {
        shown.context.edited.as_ref().and(self.view.original()).map(|first| &first.args)
    }

    /// What the request asks for, or else the call's last decision.
    pub fn decision(&self) -> Result<(&Decided, Option<&DecisionPlaintext>)> {
        let asked = self.request.as_ref().map(|it| (&it.decision, it.shown.as_ref()));
        let mut records = self.view.records.iter().rev();
        let last = || records.find_map(|it| Some((it.entry.body.decision()?, it.plaintext())));
        asked
            .or_else(last)
            .with_context(|| format!("call {} was given up before any decision", self.view.id))
    }

    /// Where the call stands, in one word.
    pub fn state(&self) -> &'static str {
        match (&self.view.outcome, self.view.status, &self.view.request) {
            (Some(Outcome::Done(_)), ..) => "done",
            (Some(Outcome::Refused(_)), ..) => "refused",
            (Some(Outcome::Failed(_)), ..) => "failed",
            (Some(Outcome::Unknown(_)), ..) => "unknown",
            (None, CallStatus::Running(_), _) => "running",
            (None, CallStatus::Void, _) => "void",
            (None, CallStatus::Retrying, _) | (None, _, None) => "retrying",
            (None, _, Some(request)) => request_state(request),
        }
    }

    /// All that a vote signs, whole.
    pub fn screen(&self) -> Result<Screen> {
        let (Decided { subject, code, .. }, shown) = self.decision()?;
        let mut screen = Screen::new();
        screen.heading(&match &self.request {
            Some(request) => format!("Request {}: {}", request.id, request_state(request)),
            None => format!("Call {}: {}", self.view.id, self.state()),
        });
        screen.field("Tool", &subject.tool);
        if let Some(shown @ DecisionPlaintext { context, .. }) = shown {
            let caller = shown.decided_caller();
            screen.field("Agent", &caller.agent);
            caller.distinct_parents().for_each(|parent| screen.field("Parent", parent));
            caller.user.iter().for_each(|user| screen.field("For", user));
            shown.session_name().iter().for_each(|session| screen.field("Session", session));
            let tools = caller.tools.iter().map(|it| Vec::from_iter(it.iter().cloned()).join(", "));
            screen.fields("Narrowed", tools.map(|tools| format!("to the tools [{tools}]")));
            screen.fields("Narrowed", caller.expires_at.map(|time| format!("until {time}")));
            context.summary.iter().for_each(|summary| screen.field("Summary", summary));
            screen.fields("Why", reasons(shown));
            self.traces.iter().for_each(|trace| screen.field("Origin", trace.to_string()));
        }
        screen.field("Workflow", &subject.run.workflow_id);
        screen.field("Namespace", &subject.run.namespace);
        match &self.request {
            Some(request) => self.terms(request, &mut screen),
            None => screen.field("Code", code),
        }
        let Some(shown @ DecisionPlaintext { args, asked, facts, .. }) = shown else {
            screen.heading("The arguments, the facts and the caller were erased.");
            return Ok(screen);
        };
        if let Some(original) = self.before_edit(shown) {
            screen.heading("First asked for, and since edited: this does not run");
            screen.json(original);
        }
        if *facts != Args::empty() {
            screen.heading("Facts, from the application");
            screen.json(facts);
        }
        screen.heading(if asked.is_some() {
            "Arguments that run"
        } else {
            "Arguments, from the model"
        });
        screen.json(args);
        Ok(screen)
    }

    fn terms(&self, request: &Request, screen: &mut Screen) {
        let Request { asked, deadline, .. } = request;
        screen.field("Asked", format!("{asked}, {} ago", span(self.now.since(*asked))));
        if request.closed().is_none() {
            screen.field("Expires", format!("{deadline}, in {}", span(deadline.since(self.now))));
        }
        screen.fields("Needs", needs(request));
        request.edited_by.iter().for_each(|name| screen.field("Edited by", name));
        request
            .replaced_by()
            .iter()
            .for_each(|id| screen.field("Replaced", format!("by request {id}")));
        if request.closed().is_none() {
            request
                .approvals(self.active.authority(), self.now)
                .iter()
                .for_each(|name| screen.field("Approved", name));
            let missing = request.missing(self.active.authority(), self.now);
            if missing != requirements::of_rule(request.rule()) {
                screen.fields("Missing", missing.iter().map(requirements::describe));
            }
        }
        screen.fields("Earlier", self.last_rejection.iter().map(ToString::to_string));
        self.lasting(request, screen);
    }

    /// What an answer to the request does, or could do, to later calls.
    fn lasting(&self, request: &Request, screen: &mut Screen) {
        let id = short(request.id);
        let offer = request.rule().standing.as_ref().filter(|_| request.scope().is_some());
        if let Some(offer) = offer.filter(|_| request.closed().is_none()) {
            let (calls, lasts) =
                (count(offer.calls as usize, "later call"), duration::text(offer.up_to));
            screen.field(
                "Offered",
                format!("a standing approval of up to {lasts} and {calls}, with --standing"),
            );
        }
        if let Some(standing) = request.standing(self.active.authority(), self.now) {
            screen.field(
                "Standing",
                format!("until {}; see `permitslip standing list`", standing.until),
            );
        }
        if let Some(until) = request.rejected_until().filter(|until| self.now < *until) {
            screen.field(
                "Holds",
                format!("for the same call until {until}, or `permitslip take-back {id}`"),
            );
        }
    }

    /// The call, then each of its entries, then its outcome.
    pub fn whole_screen(&self) -> Result<Screen> {
        let mut screen = self.screen()?;
        screen.heading(&format!("History of call {}", self.view.id));
        for Record { entry, detail, .. } in &self.view.records {
            let is_result = matches!(entry.body, Body::Outcome { fate: AttemptStatus::Done, .. });
            let said = detail.as_ref().map(Detail::text).filter(|it| !it.is_empty() && !is_result);
            screen.field(
                &format!("#{}", entry.index),
                format!("{}  {}", entry.time, event(&entry.body)),
            );
            said.filter(|_| !matches!(entry.body, Body::Permit(_) | Body::Escalation { .. }))
                .into_iter()
                .for_each(|text| screen.field("", format!("│ {text}")));
        }
        screen.heading(&match (&self.view.outcome, self.view.repeats) {
            (None, _) => format!("Outcome: none yet; the call {}", self.view.status),
            (Some(_), None) => format!("Outcome: {}", self.state()),
            (Some(_), Some(first)) => {
                format!("Outcome: {}, as call {}; it did not run again", self.state(), short(first))
            }
        });
        match &self.view.outcome {
            Some(Outcome::Done(Output { result: Ok(text), .. })) => screen.document(text),
            Some(Outcome::Done(Output { result: Err(omitted), .. })) => {
                screen.quote(&omitted.to_string())
            }
            Some(Outcome::Refused(refusal)) => screen.quote(&refusal.to_string()),
            Some(Outcome::Failed(error)) => screen.quote(error.as_str()),
            Some(Outcome::Unknown(call)) => {
                screen.quote("The tool started and never reported. Find out what it did, then run");
                screen.quote(&format!("`permitslip resolve {}`.", short(call)));
            }
            None => {}
        }
        Ok(screen)
    }

    /// The same for scripts. Arguments and facts are canonical text, so no reader rounds them.
    pub fn json(&self) -> Result<Value> {
        let (decision, shown) = self.decision()?;
        let history = self.view.records.iter().map(|Record { entry, detail, .. }| {
            let text = detail.as_ref().map(Detail::text);
            json!({
                "index": entry.index, "time": entry.time.to_string(), "kind": entry.body.kind(),
                "event": event(&entry.body), "text": text,
            })
        });
        Ok(json!({
            "call": self.view.id,
            "state": self.state(),
            "status": format!("the call {}", self.view.status),
            "repeats": self.view.repeats,
            "tool": decision.subject.tool,
            "run": decision.subject.run,
            "code": decision.code,
            "why": shown.map(|it| &it.context.message),
            "reasons": shown.map(reasons),
            "caller": shown.map(caller_json),
            "session": shown.and_then(DecisionPlaintext::session_name),
            "origins": self.traces.iter().map(trace_json).collect::<Value>(),
            "args": shown.map(|it| &it.args),
            "asked": shown.and_then(|it| self.before_edit(it)),
            "facts": shown.map(|it| &it.facts),
            "request": self.request.as_ref().map(|it| request_json(it, &self.active, self.now)),
            "last_rejection": self.last_rejection,
            "history": history.collect::<Value>(),
            "outcome": self.view.outcome,
        }))
    }
}

/// Each reason for an escalation, or the one message of any other decision.
fn reasons(DecisionPlaintext { context, .. }: &DecisionPlaintext) -> Vec<&str> {
    match &context.reasons[..] {
        [] => vec![&context.message],
        reasons => reasons.iter().map(|it| it.message.as_str()).collect(),
    }
}

fn trace_json(trace: &Trace) -> Value {
    let source = trace.source.as_ref();
    let source =
        source.map(|it| json!({ "call": it.call, "tool": it.tool, "time": it.time.to_string() }));
    json!({ "value": trace.value, "text": trace.to_string(), "source": source })
}

/// A request without its arguments and facts.
pub fn request_json(request: &Request, active: &Active, now: Time) -> Value {
    let subject = &request.decision.subject;
    let votes = request.votes().iter().map(|it| &it.signed.vote);
    let votes = votes.map(|it| json!({ "approver": it.approver, "verdict": it.verdict }));
    json!({
        "id": request.id,
        "call": subject.call,
        "state": request_state(request),
        "tool": subject.tool,
        "run": subject.run,
        "caller": request.shown.as_ref().map(caller_json),
        "summary": request.sentence(),
        "why": request.shown.as_ref().map(|it| &it.context.message),
        "asked": request.asked.to_string(),
        "deadline": request.deadline.to_string(),
        "group": request.rule().group,
        "quorum": request.rule().people(),
        "reasons": request.reasons(),
        "requirements": requirements::of_rule(request.rule()),
        "missing": request.closed().is_none().then(|| request.missing(active.authority(), now)),
        "scope": request.scope(),
        "rejected_until": request.rejected_until().map(|it| it.to_string()),
        "revoked_by": request.revoked_by(),
        "approvals": request.approvals(active.authority(), now),
        "votes": votes.collect::<Value>(),
    })
}

/// A caller, with its expiry written like every other time.
fn caller_json(shown: &DecisionPlaintext) -> Value {
    let caller = shown.decided_caller();
    match caller.expires_at {
        Some(time) => with_member(json!(caller), "expires_at", time.to_string().into()),
        None => json!(caller),
    }
}

/// An object with one more member.
pub fn with_member(mut object: Value, name: &str, value: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.insert(name.into(), value);
    }
    object
}

fn request_state(request: &Request) -> &'static str {
    request.closed().map_or("waiting", |closed| closed.name())
}

fn event(body: &Body) -> String {
    let found = |fate: &AttemptStatus| match fate {
        AttemptStatus::Done => "done",
        AttemptStatus::Failed => "failed",
        AttemptStatus::NoEffect => "nothing happened",
        AttemptStatus::Unknown => "outcome unknown",
        AttemptStatus::HandedOver => "handed over to a caller that does not report",
    };
    match body {
        Body::Permit(grant) => {
            let standing = grant.approval.as_ref().filter(|it| it.standing.is_some());
            let under =
                standing.map(|it| format!(", under standing approval {}", short(it.request)));
            format!(
                "permit for attempt {}{}",
                grant.approved_for.attempt,
                under.unwrap_or_default()
            )
        }
        Body::Denial(decided) => format!("denied: {}", decided.code),
        Body::Escalation { request, .. } => format!("request {} opened", short(request)),
        Body::Amendment { actor, request, .. } => {
            format!("edited into request {} by {actor}", short(request))
        }
        Body::Repeat { of, .. } => format!("repeats call {}", short(of)),
        Body::Vote(signed) => vote_event(signed),
        Body::Closure { request, state, .. } => {
            format!("request {} {}", short(request), state.name())
        }
        Body::Outcome { attempt, fate, .. } => format!("attempt {attempt}: {}", found(fate)),
        Body::Resolution { actor, .. } => format!("resolved by {actor}"),
        Body::Revocation { actor, request, .. } => {
            format!("{actor} ended the answer to request {} for later calls", short(request))
        }
        other => other.kind().into(),
    }
}

fn vote_event(SignedVote { proof, vote, .. }: &SignedVote) -> String {
    let verb = match vote.verdict {
        _ if vote.request == Finding::id(vote.subject.call) => "found not done",
        Choice::Approve => "approved",
        Choice::Reject => "rejected",
    };
    let mut words = format!("{verb} by {}", vote.approver);
    words.extend(vote.standing.map(|it| format!(", standing for {}", duration::text(it.lasts))));
    if matches!(proof, Proof::Application(_)) {
        words.push_str(", on an application's word");
    }
    words
}
