//! Runs a call's rules for its agent and for each parent. The strictest answer wins.

use std::collections::HashSet;

use super::link::Link;
use super::masked::{MaskedCall, mask_all};
use super::redact::redact;
use super::{Decision, Reason, Screened, Verdict, deny};
use crate::policy::lang::{Fault, NoValue};
use crate::policy::program::Check;
use crate::{Args, Effect, LocalTime, Usage};

/// A rule that holds for one link, or that cannot be shown not to.
pub(super) struct Finding<'a> {
    pub rule: &'a Check,
    pub link: &'a Link<'a>,
    /// Why the rule has no value, if it has none.
    pub doubt: Option<NoValue>,
}

impl Screened<'_> {
    /// Runs the rules, given each counter's total before this call.
    pub fn decide(&self, usage: &Usage) -> Decision {
        let as_asked = self.asked.map(|asked| self.decide_at(asked, usage));
        // That a call needed no approval earlier says nothing of now.
        let as_asked = as_asked.filter(|it| it.verdict == Verdict::Escalate);
        as_asked.unwrap_or_else(|| self.decide_at(self.input.now, usage))
    }

    /// The rules that escalate read the calendar at `asked`.
    fn decide_at(&self, asked: LocalTime, usage: &Usage) -> Decision {
        let mut findings = Vec::new();
        for link in self.links() {
            let mut world = self.world(link, usage);
            let (rules, denies) = (&self.program.rules, |it: &&Check| it.effect == Effect::Deny);
            for rule in rules.iter().filter(denies).chain(rules.iter().filter(|it| !denies(it))) {
                world.now = if rule.effect == Effect::Escalate { asked } else { self.input.now };
                match world.scope().truth(&rule.condition) {
                    Ok(false) => {}
                    Ok(true) if denies(&rule) => return self.deny_by(rule, link, None, usage),
                    truth => findings.push(Finding { rule, link, doubt: truth.err() }),
                }
            }
        }
        // A rule that is broken tells the caller more than one that cannot be checked.
        for Finding { rule, link, doubt } in &findings {
            if let Some(NoValue::Fault(fault)) = doubt {
                return self.deny_by(rule, link, Some(fault), usage);
            }
        }
        let masks = findings.iter().flat_map(|it| &it.rule.fields).map(String::as_str);
        let redacted = match redact(self.input.args, &masks.collect::<Vec<_>>()) {
            Ok(redacted) => redacted,
            Err(error) => {
                let denial = deny("oap.policy_error", format!("Once masked, the {error}."));
                return denial.masking(&self.input);
            }
        };
        findings.retain(|it| it.rule.effect != Effect::Redact || it.doubt.is_some());
        self.escalate(&findings, redacted.as_ref(), usage).unwrap_or_else(|| {
            let allowed = deny("oap.allowed", "The policy allows this call.".into());
            Decision { verdict: Verdict::Allow, redacted, ..allowed }
        })
    }

    /// Every finding is a reason, and brings its requirement.
    fn escalate(
        &self,
        findings: &[Finding],
        redacted: Option<&Args>,
        usage: &Usage,
    ) -> Option<Decision> {
        let usual = &self.program.definition.binding.approval;
        let rules = findings.iter().map(|it| it.rule.approval.as_ref().unwrap_or(usual));
        let approval = rules.cloned().reduce(|all, next| all.and(&next))?;
        if approval.needs_user() && self.input.caller.user.is_none() {
            let message = "The user must confirm this call, and it names no user.".into();
            return Some(deny("oap.invalid_context", message).masking(&self.input));
        }
        let (mut reasons, mut seen) = (Vec::new(), HashSet::new());
        for Finding { rule, link, doubt } in findings {
            let message = match doubt {
                Some(_) => format!(
                    "The rule `{}` cannot be checked, since a part of the session's memory was \
                     erased or passed a limit.",
                    rule.name
                ),
                None => MaskedCall::new(self, link, redacted, usage).render(&rule.message),
            };
            if seen.insert((&rule.name, message.clone())) {
                reasons.push(Reason { message: link.attribute(message), rule: rule.name.clone() });
            }
        }
        let tier = |it: &&Finding| it.rule.approval.as_ref().and_then(|rule| rule.tier);
        Some(Decision {
            verdict: Verdict::Escalate,
            code: "oap.approval_required".into(),
            message: reasons.iter().map(|it| &*it.message).collect::<Vec<_>>().join(" "),
            rule: findings.iter().rev().max_by_key(tier).map(|it| it.rule.name.clone()),
            redacted: redacted.cloned(),
            approval: Some(approval),
            reasons,
            scope: self.scope(findings, redacted, usage),
            by_gate: false,
        })
    }

    /// The denial by a rule that holds, or that cannot be checked because of `fault`.
    fn deny_by(&self, rule: &Check, link: &Link, fault: Option<&Fault>, usage: &Usage) -> Decision {
        let redacted = mask_all(&self.input);
        let shown = MaskedCall::new(self, link, redacted.as_ref(), usage);
        let message = match fault.map(|fault| shown.fault(&rule.condition, fault)) {
            Some(fault) => format!("The rule `{}` cannot be checked: {fault}.", rule.name),
            None => shown.render(&rule.message),
        };
        let denial = deny(&rule.code, link.attribute(message));
        Decision { rule: Some(rule.name.clone()), redacted, ..denial }
    }
}
