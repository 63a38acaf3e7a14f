//! A request as the pages show it: a row in a list, or in full.

use std::collections::BTreeSet;
use std::time::Duration;

use permitslip_core::{Closed, DecisionPlaintext, Outcome, Time};
use permitslip_gate::inbox::{ApproverSession, SimilarCall};
use permitslip_gate::{Request, Trace};
use serde_json::Value;

use crate::lasting::Rejection;
use crate::needs::{self, Needs};
use crate::page::Answer;
use crate::text;

/// With less time left than this, a request stands out.
const SOON: Duration = Duration::from_mins(30);

/// How many identical calls are listed.
const SIMILAR: usize = 5;

/// A state in a word or two, and the class that colours it.
pub(crate) struct Badge {
    pub label: String,
    pub tone: &'static str,
}

/// A request in one line.
pub(crate) struct Row {
    pub request: Request,
    pub badge: Badge,
    /// The people whose approvals count.
    pub approvals: Vec<String>,
    pub needs: Needs,
    /// How many requests the line stands for: more than one if it is a batch.
    pub calls: usize,
    /// Why it does not wait for this person, if it waits for others.
    pub aside: Option<&'static str>,
}

/// A request with all that an approver needs to decide it.
pub(crate) struct Card {
    pub row: Row,
    pub call: Option<Call>,
    pub traces: Vec<Trace>,
    pub rejection: Option<Rejection>,
    pub similar: Vec<Similar>,
    pub more_similar: bool,
    pub is_suspended: bool,
    pub is_frozen: bool,
}

/// Another call with the same tool and arguments.
pub(crate) struct Similar {
    pub link: String,
    pub time: Time,
    pub fate: String,
}

/// A call's arguments and facts.
pub(crate) struct Call {
    pub args: Vec<Field>,
    pub facts: Vec<Field>,
    pub is_edited: bool,
    /// Whether the facts were read for the arguments that an edit replaced.
    pub has_old_facts: bool,
    pub is_masked: bool,
    pub hides: bool,
}

/// One argument or fact.
pub(crate) struct Field {
    pub name: String,
    /// Absent if an edit removed it.
    pub value: Option<Value>,
    /// What the agent asked for, if an edit changed or removed that.
    pub was: Option<Value>,
    pub is_edited: bool,
    pub is_justification: bool,
}

impl Badge {
    pub fn new(label: &str, tone: &'static str) -> Self {
        Self { label: label.into(), tone }
    }

    fn of(session: &ApproverSession, request: &Request) -> Self {
        match request.closed() {
            None => {
                let left = request.deadline.since(session.now());
                let label = format!("{} left", text::span(left));
                Self { label, tone: if left < SOON { "warn" } else { "plain" } }
            }
            Some(Closed::Approved) => Self::new("Approved", "good"),
            Some(Closed::Rejected) => Self::new("Rejected", "bad"),
            Some(Closed::Expired) => Self::new("Expired", "warn"),
            Some(Closed::Withdrawn) => Self::new("Withdrawn", "plain"),
            Some(Closed::Void) if request.replaced_by().is_some() => Self::new("Edited", "plain"),
            Some(Closed::Void) => Self::new("Void", "plain"),
        }
    }
}

impl Row {
    pub fn new(session: &ApproverSession, request: Request) -> Self {
        let waits = request.closed().is_none();
        let approvals = if waits { session.approvals(&request) } else { Vec::new() };
        let approvals = approvals.into_iter().map(|it| needs::voter(it).into()).collect();
        let aside = if waits && session.has_approved(&request) {
            Some("You approved")
        } else {
            (waits && session.may_vote(&request).is_err()).then_some("Somebody else decides")
        };
        let needs = Needs::new(session, &request);
        Self { badge: Badge::of(session, &request), approvals, needs, calls: 1, aside, request }
    }

    /// The start of the arguments, if the policy has no sentence that tells this call from others.
    pub fn preview(&self) -> Option<String> {
        let shown = self.request.shown.as_ref().filter(|it| it.context.summary.is_none())?;
        Some(text::shortened(shown.args.text()))
    }

    /// Who closed the request by voting.
    pub fn voters(&self) -> String {
        let votes = self.request.votes();
        let decisive = match self.request.closed() {
            Some(Closed::Approved) => votes,
            Some(Closed::Rejected) => votes.last().map_or(&[][..], std::slice::from_ref),
            _ => &[],
        };
        decisive.iter().map(|it| needs::voter(&it.vote.approver)).collect::<Vec<_>>().join(", ")
    }
}

impl Card {
    pub async fn new(session: &ApproverSession, request: Request) -> Answer<Self> {
        let original = session.original(&request).await?;
        let shown = request.shown.as_ref();
        let justification = session.active().justification(&request.decision.subject.tool);
        let call = shown.map(|it| Call::new(it, original.as_ref(), justification));
        let has_old_facts = request.replaces.is_some() && request.closed().is_none();
        let call = call.map(|call| Call { has_old_facts, ..call });
        let is_suspended = shown.is_some_and(|it| session.active().is_stopped(it.decided_caller()));
        let traces = session.trace(&request).await?;
        let similar = session.similar_calls(&request, SIMILAR + 1).await?;
        let more_similar = similar.len() > SIMILAR;
        let similar =
            similar.into_iter().take(SIMILAR).map(|it| Similar::new(session, it)).collect();
        let is_frozen = session.active().authority().is_frozen(&request.decision.subject.tool);
        Ok(Self {
            rejection: Rejection::before(session, &request).await?,
            row: Row::new(session, request),
            call,
            traces,
            similar,
            more_similar,
            is_suspended,
            is_frozen,
        })
    }
}

impl Similar {
    fn new(
        session: &ApproverSession,
        SimilarCall { call, time, request, .. }: SimilarCall,
    ) -> Self {
        let end = match call.outcome {
            _ if call.repeats.is_some() => "it did not run again",
            Some(Outcome::Done(_)) => "it ran",
            Some(Outcome::Failed(_)) => "it failed",
            Some(Outcome::Unknown(_)) => "it may have run",
            Some(Outcome::Refused(_)) => "it did not run",
            None => "it has not finished",
        };
        let Some(request) = request else {
            return Self {
                link: format!("/calls/{}", call.id),
                time,
                fate: format!("nobody was asked, and {end}"),
            };
        };
        let row = Row::new(session, request);
        let fate = match row.request.closed() {
            None => "still waiting".into(),
            Some(Closed::Approved) => format!("approved by {}, and {end}", row.voters()),
            Some(Closed::Rejected) => format!("rejected by {}", row.voters()),
            Some(Closed::Void) if row.request.replaced_by().is_some() => {
                format!("edited, and {end}")
            }
            Some(Closed::Void) => format!("decided afresh, and {end}"),
            Some(_) => row.badge.label.to_lowercase(),
        };
        Self { link: format!("/requests/{}", row.request.id), time, fate }
    }
}

impl Call {
    /// `original` is the call as the agent made it, if this one is an edit.
    pub fn new(
        shown: &DecisionPlaintext,
        original: Option<&DecisionPlaintext>,
        justification: Option<&str>,
    ) -> Self {
        let (now, before) = (shown.args.value(), original.unwrap_or(shown).args.value());
        let mut args = Field::all(now, before);
        for field in &mut args {
            field.is_justification = Some(field.name.as_str()) == justification && !field.is_edited;
        }
        // The agent's reasons come last, so that they colour the reading of nothing else.
        args.sort_by_key(|field| field.is_justification);
        let facts = shown.facts.value();
        Self {
            args,
            facts: Field::all(facts, facts),
            is_edited: original.is_some(),
            has_old_facts: false,
            is_masked: *shown.decided_args() != shown.args,
            hides: hides(now) || hides(facts),
        }
    }
}

impl Field {
    pub fn all(now: &Value, before: &Value) -> Vec<Self> {
        let field = |name: &str, value: Option<&Value>, was: Option<&Value>| Self {
            name: name.into(),
            value: value.cloned(),
            was: was.filter(|_| was != value).cloned(),
            is_edited: was != value,
            is_justification: false,
        };
        let (Value::Object(now), Value::Object(before)) = (now, before) else {
            return vec![field("value", Some(now), Some(before))];
        };
        let names: BTreeSet<_> = now.keys().chain(before.keys()).collect();
        names.into_iter().map(|name| field(name, now.get(name), before.get(name))).collect()
    }
}

pub(crate) fn hides(value: &Value) -> bool {
    match value {
        Value::String(text) => text::hides(text),
        Value::Array(items) => items.iter().any(hides),
        Value::Object(fields) => fields.iter().any(|(key, it)| text::hides(key) || hides(it)),
        _ => false,
    }
}
