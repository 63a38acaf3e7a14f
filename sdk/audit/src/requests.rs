//! A request for approval, as far as later entries are held to it.

use permitslip_core::{
    Approval, ApprovalRule, Args, Authority, Caller, Closed, Decided, DecisionPlaintext, Digest,
    LocalTime, Reason, RecordedVote, RequestId, StandingScope, Subject, Time, VoteCounter,
};

#[derive(Clone)]
pub(crate) struct Request {
    pub id: RequestId,
    pub subject: Subject,
    pub input_hash: Digest,
    /// Nobody, if the caller was erased.
    pub caller: Caller,
    pub rule: ApprovalRule,
    pub widens: Option<Time>,
    pub deadline: Time,
    pub votes: Vec<RecordedVote>,
    /// How it closed, and when.
    pub closed: Option<(Closed, Time)>,
    /// Unless its texts are missing.
    pub shown: Option<Shown>,
}

/// What later entries are held to, of a request's texts.
#[derive(Clone)]
pub(crate) struct Shown {
    /// None for the first engine, which showed one.
    pub reasons: Option<Vec<Reason>>,
    pub since: LocalTime,
    pub scope: Option<(Digest, StandingScope)>,
    /// What a rejection holds for: the call as it was asked, and as it was edited.
    pub calls: [Digest; 2],
}

impl Shown {
    pub(crate) fn of(decided: &Decided, shown: &DecisionPlaintext, now: Time) -> Self {
        Self {
            reasons: (decided.engine > 1).then(|| shown.context.reasons.clone()),
            since: shown.context.asked.unwrap_or(shown.local_time(now)),
            calls: [shown.asked.as_ref().unwrap_or(&shown.args), shown.decided_args()]
                .map(|args| sameness(decided, shown, args)),
            scope: shown.scope(decided).map(|(key, scope)| (key, scope.clone())),
        }
    }
}

impl Request {
    pub(crate) fn vote_counter<'a>(
        &'a self,
        authority: &'a Authority,
        now: Time,
    ) -> VoteCounter<'a> {
        let Self { id, subject, caller, rule, widens, .. } = self;
        let widened = widens.is_some_and(|time| time <= now);
        VoteCounter { request: *id, subject, caller, rule, authority, widened }
    }

    /// The votes that a permit names.
    pub(crate) fn named(&self, approval: &Approval) -> Vec<RecordedVote> {
        let named = self.votes.iter().filter(|it| approval.votes.contains(&it.vote.digest()));
        named.cloned().collect()
    }

    /// Whether approvers were shown each of these reasons, as far as that can be told.
    pub(crate) fn showed(&self, reasons: &[Reason]) -> bool {
        let shown = self.shown.as_ref().and_then(|it| it.reasons.as_ref());
        shown.is_none_or(|shown| reasons.iter().all(|it| it.is_among(shown)))
    }
}

/// The same for all calls of one session with this tool and these arguments.
pub(crate) fn sameness(decided: &Decided, shown: &DecisionPlaintext, args: &Args) -> Digest {
    let [session, args] = [shown.session_or_run(decided).0, args.digest()].map(|it| it.to_string());
    Digest::of_fields("permitslip/rejected/1", &[&session, &decided.subject.tool, &args])
}
