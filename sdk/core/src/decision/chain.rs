//! Who may make a call at all: the caller's passport, its narrowing, and each parent's leave.

#![expect(clippy::result_large_err, reason = "a link is about as large as a denial")]

use serde_json::Value;

use super::link::{Link, for_parent};
use super::{Decision, Input, PassportRef, Standing, deny};
use crate::policy::limits::{ASSURANCE, Limits};
use crate::policy::program::Program;
use crate::{Assurance, Caller, Passport, Status, Time, ToolPolicy};

type Checked<T> = Result<T, Decision>;

/// The tool's program, the link of the caller's own agent, and those of its parents, nearest first.
pub(super) fn check<'a>(input: &Input<'a>) -> Checked<(&'a Program, Link<'a>, Vec<Link<'a>>)> {
    let Input { tool, caller, now, .. } = *input;
    let passport = usable_passport(input.passport, &caller.agent, now.utc)?;
    let policy = input.policy.ok_or_else(|| unknown("No policy names this tool.".into()))?;
    if !passport.admits(tool) {
        return Err(unlisted(tool));
    }
    let unreadable =
        || Decision::by_gate("oap.fail_closed", format!("The policy of `{tool}` is unreadable."));
    let program = policy.program.as_ref().ok_or_else(unreadable)?;
    let own = link(passport, None, policy, program)?;
    check_narrowing(caller, tool, now.utc)?;

    if caller.distinct_parents().count() > Caller::MAX_PARENTS {
        return Err(unknown(format!("A call has at most {} parents.", Caller::MAX_PARENTS)));
    }
    let mut parents: Vec<Link<'a>> = Vec::new();
    for name in caller.distinct_parents().collect::<Vec<_>>().into_iter().rev() {
        let child = parents.last().unwrap_or(&own).passport.agent();
        let checked = parent_link(input, name, child, policy, program);
        parents
            .push(checked.map_err(|it| Decision { message: for_parent(name, &it.message), ..it })?);
    }
    let outermost = parents.last().unwrap_or(&own).passport;
    if outermost.is_only_delegated() {
        let agent = outermost.agent();
        return Err(unknown(format!("The agent `{agent}` acts only for a parent, and has none.")));
    }
    Ok((program, own, parents))
}

fn parent_link<'a>(
    input: &Input<'a>,
    name: &'a str,
    child: &str,
    policy: &ToolPolicy,
    program: &'a Program,
) -> Checked<Link<'a>> {
    let standing = input.parents.iter().find(|it| it.passport.agent() == name);
    let passport = usable_passport(standing.copied(), name, input.now.utc)?;
    if !passport.delegates_to(child) {
        return Err(unknown(format!(
            "The agent's passport does not list `{child}` in `delegates_to`."
        )));
    }
    if !passport.admits(input.tool) && !passport.is_delegable(input.tool) {
        return Err(unlisted(input.tool));
    }
    link(passport, Some(name), policy, program)
}

fn link<'a>(
    passport: &'a Passport,
    parent: Option<&'a str>,
    policy: &ToolPolicy,
    program: &Program,
) -> Checked<Link<'a>> {
    let needed = &program.capabilities;
    let is_delegable = parent.is_some() && passport.is_delegable(&program.definition.tool);
    let capability = needed.iter().find_map(|id| passport.capability(id));
    let capability = capability.or(is_delegable.then_some(&Value::Null)).ok_or_else(|| {
        unknown(format!("The agent's passport lacks the capability `{}`.", needed.join("` or `")))
    })?;
    let limits = Limits::of(passport, &program.limit_keys);
    check_assurance(passport, policy, &limits)
        .map_err(|message| deny("oap.assurance_insufficient", message))?;
    Ok(Link { parent, passport, capability, limits, context: None })
}

fn check_narrowing(caller: &Caller, tool: &str, now: Time) -> Checked<()> {
    if let Some(expiry) = caller.expires_at.filter(|expiry| *expiry <= now) {
        return Err(deny("oap.passport_expired", format!("The agent's task expired at {expiry}.")));
    }
    if !caller.may_call(tool) {
        return Err(unknown(format!("The agent's task does not include the tool `{tool}`.")));
    }
    Ok(())
}

fn usable_passport<'a>(
    standing: Option<Standing<'a>>,
    agent: &str,
    now: Time,
) -> Checked<&'a Passport> {
    let invalid = |message: &str| Err(deny("oap.passport_invalid", message.into()));
    let Some(Standing { passport, status }) = standing else {
        return invalid("The agent has no passport.");
    };
    if let PassportRef::Untrusted(_) = passport {
        return invalid("No trusted registry key signed the agent's passport.");
    }
    if passport.agent() != agent {
        return invalid("The passport is another agent's.");
    }
    let code = match (status, passport.expires().filter(|expiry| *expiry <= now)) {
        (Status::Active, None) => return Ok(passport.get()),
        (Status::Active, Some(expiry)) => {
            let message = format!("The agent's passport expired at {expiry}.");
            return Err(deny("oap.passport_expired", message));
        }
        (Status::Draft, _) => "oap.passport_draft",
        (Status::Suspended, _) => "oap.passport_suspended",
        (Status::Revoked, _) => "oap.passport_revoked",
    };
    Err(deny(code, format!("The status of the agent's passport is {status}.")))
}

fn check_assurance(
    passport: &Passport,
    policy: &ToolPolicy,
    limits: &Limits,
) -> Result<(), String> {
    let asked = limits.get(ASSURANCE);
    let asked = asked.map(|level| level.as_str().unwrap_or_default().parse::<Assurance>());
    let asked = asked.transpose().map_err(|why| format!("In `{ASSURANCE}`, {why}."))?;
    let (held, needed) =
        (passport.assurance(), policy.min_assurance().max(asked.unwrap_or_default()));
    if held < needed {
        return Err(format!("The tool needs assurance {needed}, and the agent has {held}."));
    }
    Ok(())
}

fn unlisted(tool: &str) -> Decision {
    unknown(format!("The agent's passport does not list the tool `{tool}`."))
}

fn unknown(message: String) -> Decision {
    deny("oap.unknown_capability", message)
}
