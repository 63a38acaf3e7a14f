//! A recorded decision, with each rule and the values that it saw.

use permitslip_core::{
    CallId, Decision, Input, Passport, PassportRef, PassportSeen, RuleTrace, Standing, ToolPolicy,
    Verdict, screen,
};

use super::CallView;
use crate::error::{Error, Result};
use crate::store::{Db, Store, documents};

/// The call's latest decision, and its rules under the policy, passports, usage and memory of then.
pub(super) async fn recorded(store: &Store, call: CallId) -> Result<(Decision, Vec<RuleTrace>)> {
    let mut reader = store.reader().await?;
    let view = CallView::load(reader.db(), call, store.now()).await?;
    let record = view.decision().ok_or_else(|| Error::not_found("decision on call", call))?;
    let (Some(decided), Some(shown)) = (record.entry.body.decision(), record.plaintext()) else {
        return Err(permitslip_core::StepError::Erased(call).into());
    };
    let policy = match decided.subject.policy_version {
        Some(hash) => documents::text(reader.db(), hash).await?,
        None => None,
    };
    let policy = policy.as_deref().map(ToolPolicy::parse).transpose().map_err(Error::damaged)?;
    let own = passports(reader.db(), decided.passport.as_slice()).await?;
    let parents = passports(reader.db(), &decided.parents).await?;
    let input = Input {
        tool: &decided.subject.tool,
        args: shown.decided_args(),
        facts: &shown.facts,
        caller: shown.decided_caller(),
        passport: own.first().map(standing),
        parents: parents.iter().map(standing).collect(),
        policy: policy.as_ref(),
        type_error: shown.context.type_error.as_deref(),
        now: shown.local_time(record.entry.time),
    };
    let rules = screen(&input).map(|mut screened| {
        shown.context.asked.into_iter().for_each(|asked| screened.waits_since(asked));
        if shown.session_name().is_some() {
            screened.recall(shown.context.memory.clone());
        }
        screened.explain_masked(&shown.context.usage)
    });
    let verdict = decided.verdict_or_implied();
    let decision = Decision {
        verdict,
        code: decided.code.clone(),
        message: shown.context.message.clone(),
        rule: decided.rule.clone(),
        redacted: (verdict != Verdict::Deny && *shown.decided_args() != shown.args)
            .then(|| shown.args.clone()),
        reasons: shown.context.reasons.clone(),
        scope: shown.context.scope.clone(),
        approval: view.request.as_ref().map(|it| it.rule().clone()),
        by_gate: decided.by_gate,
    };
    Ok((decision, rules.unwrap_or_default()))
}

async fn passports(mut db: Db<'_>, seen: &[PassportSeen]) -> Result<Vec<(Passport, PassportSeen)>> {
    let mut passports = Vec::new();
    for &seen in seen {
        let text = documents::text(db.again(), seen.hash).await?.unwrap_or_default();
        passports.push((Passport::parse(&text).map_err(Error::damaged)?, seen));
    }
    Ok(passports)
}

fn standing((passport, seen): &(Passport, PassportSeen)) -> Standing<'_> {
    Standing { passport: PassportRef::Assumed(passport), status: seen.status }
}
