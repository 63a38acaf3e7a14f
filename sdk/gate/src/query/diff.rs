//! Deciding past calls again under a draft policy. Nothing is recorded.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use permitslip_core::{
    Args, Body, Charge, Decided, Decision, DecisionPlaintext, Input, PassportSeen, Record,
    Standing, Status, Time, Verdict, screen,
};

use super::diff_sessions::Sessions;
use crate::author::Totals;
use crate::calendar;
use crate::config::PolicyFile;
use crate::error::Result;
use crate::store::{Active, Store, entries};

/// A walk through the ledger's calls, oldest first.
pub struct Diff<'a> {
    /// How many calls were decided again so far.
    pub decided: u64,
    /// How many could not be, because their texts are erased.
    pub erased: u64,
    /// How many read a counter that was not kept at the time. Its total is then the sum over the
    /// earlier calls of this walk that the draft does not deny.
    pub estimated: u64,
    /// How many asked what the user said, in a session whose words were not kept. They escalate.
    pub unheard: u64,
    store: &'a Store,
    draft: &'a PolicyFile,
    active: Arc<Active>,
    since: Time,
    from: u64,
    page: VecDeque<Record>,
    totals: Totals,
    /// Only if the draft reads memory.
    sessions: Option<Sessions>,
}

/// A call that the draft decides otherwise.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Difference {
    /// When it was made.
    pub time: Time,
    /// The decision that it got.
    pub was: Decided,
    /// That decision's verdict.
    pub verdict: Verdict,
    /// The call.
    pub shown: DecisionPlaintext,
    /// The draft's decision.
    pub draft: Decision,
}

impl<'a> Diff<'a> {
    pub(super) async fn start(
        store: &'a Store,
        draft: &'a PolicyFile,
        since: Time,
    ) -> Result<Self> {
        Ok(Self {
            decided: 0,
            erased: 0,
            estimated: 0,
            unheard: 0,
            store,
            draft,
            active: store.active().await?,
            since,
            from: 0,
            page: VecDeque::new(),
            totals: Totals::default(),
            sessions: draft
                .tools
                .values()
                .any(|it| it.topics().next().is_some())
                .then(Sessions::default),
        })
    }

    /// The next call that would get another verdict or code, or run with other arguments.
    pub async fn next(&mut self) -> Result<Option<Difference>> {
        while let Some(record) = self.next_record().await? {
            let difference = self.compare(&record);
            if let Some(sessions) = &mut self.sessions {
                sessions.follow(&record, self.draft);
            }
            if difference.is_some() {
                return Ok(difference);
            }
        }
        Ok(None)
    }

    /// Memory comes from every entry, also from those before the first call that is compared.
    async fn next_record(&mut self) -> Result<Option<Record>> {
        if self.page.is_empty() {
            let mut reader = self.store.reader().await?;
            self.page = match self.sessions {
                Some(_) => entries::page(reader.db(), self.from, 64).await?.into(),
                None => entries::first_decisions(reader.db(), self.from, self.since).await?.into(),
            };
        }
        Ok(self.page.pop_front().inspect(|record| self.from = record.entry.index + 1))
    }

    fn compare(&mut self, record: &Record) -> Option<Difference> {
        let (time, body) = (record.entry.time, &record.entry.body);
        let was = body.decision()?;
        if let Some(sessions) = &mut self.sessions {
            sessions.hear(record);
            let Entry::Vacant(first) = sessions.decided.entry(was.subject.call) else {
                return None;
            };
            first.insert(false);
        }
        // The gate's own refusals, such as a `once_per` conflict, are no policy's.
        if time < self.since || permitslip_audit::is_refused_by_gate(body) {
            return None;
        }
        let Some(shown) = record.plaintext() else {
            self.erased += 1;
            return None;
        };
        let draft = self.decide(was, shown, time);
        self.decided += 1;
        if let Some(sessions) = &mut self.sessions {
            sessions.decided.insert(was.subject.call, draft.verdict == Verdict::Deny);
        }
        let masked = shown.asked.as_ref().map(|_| &shown.args);
        let same_args = matches!(body, Body::Permit(it) if it.not_enforced)
            || draft.verdict == Verdict::Deny
            || draft.redacted.as_ref().filter(|it| **it != *asked(shown)) == masked;
        (draft.code != was.code || !same_args).then(|| {
            let (verdict, was, shown) = (was.verdict_or_implied(), was.clone(), shown.clone());
            Difference { time, was, verdict, shown, draft }
        })
    }

    fn decide(&mut self, was: &Decided, shown: &DecisionPlaintext, now: Time) -> Decision {
        let (draft, active, caller) = (self.draft, self.active.clone(), shown.decided_caller());
        let standing = |agent: &str, seen: Option<&PassportSeen>| {
            let is_issued =
                active.authority().passports().get(agent).is_some_and(|it| !it.from_file);
            let issued = active.standing(agent).filter(|_| is_issued).map(|it| it.passport.get());
            let status = seen.map_or(Status::Active, |seen| seen.status);
            Some(Standing { status, ..Standing::assumed(draft.passports.get(agent).or(issued)?) })
        };
        let parents = caller.distinct_parents().enumerate();
        let policy = draft.tools.get(&was.subject.tool).map(Arc::as_ref);
        let input = Input {
            tool: &was.subject.tool,
            args: asked(shown),
            facts: &shown.facts,
            caller,
            passport: standing(&caller.agent, was.passport.as_ref()),
            parents: parents.filter_map(|(at, name)| standing(name, was.parents.get(at))).collect(),
            policy,
            type_error: shown.context.type_error.as_deref(),
            now: calendar::local_time(policy, now),
        };
        let mut screened = match screen(&input) {
            Ok(screened) => screened,
            Err(denial) => return denial,
        };
        if let (Some(sessions), Some(id)) = (&self.sessions, shown.session(was)) {
            let (answers, is_unheard) = sessions.answer(id, shown, &screened.questions(), now);
            self.unheard += u64::from(is_unheard);
            screened.recall(answers);
        }
        let mut usage = shown.context.usage.clone();
        let is_unkept = |it: &&Charge| !usage.0.contains_key(&*it.usage_name());
        let unkept: Vec<_> = screened.charges().iter().filter(is_unkept).cloned().collect();
        self.estimated += u64::from(!unkept.is_empty());
        usage.0.extend(self.totals.usage(&unkept).0);
        let decision = screened.decide(&usage);
        if decision.verdict != Verdict::Deny {
            self.totals.add(&unkept);
        }
        decision
    }
}

fn asked(shown: &DecisionPlaintext) -> &Args {
    shown.asked.as_ref().unwrap_or(&shown.args)
}
