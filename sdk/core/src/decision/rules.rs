//! Runs a call's rules for its agent and for each parent. The strictest answer wins.

use super::link::Link;
use super::masked::{MaskedCall, mask_all};
use super::redact::redact;
use super::{Decision, Screened, Verdict, deny};
use crate::policy::lang::{Fault, NoValue};
use crate::policy::program::Check;
use crate::{Effect, Usage};

/// A rule that holds for one link, or that cannot be shown not to.
struct Finding<'a> {
    rule: &'a Check,
    link: &'a Link<'a>,
    /// Why the rule has no value, if it has none.
    doubt: Option<NoValue>,
}

impl Screened<'_> {
    /// Runs the rules, given each counter's total before this call.
    pub fn decide(&self, usage: &Usage) -> Decision {
        let mut findings = Vec::new();
        for link in self.links() {
            let world = self.world(link, usage);
            let (rules, denies) = (&self.program.rules, |it: &&Check| it.effect == Effect::Deny);
            for rule in rules.iter().filter(denies).chain(rules.iter().filter(|it| !denies(it))) {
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
        let tier = |it: &&Finding| it.rule.approval.as_ref().and_then(|rule| rule.tier);
        let Some(Finding { rule, link, doubt }) = findings.iter().rev().max_by_key(tier) else {
            let allowed = deny("oap.allowed", "The policy allows this call.".into());
            return Decision { verdict: Verdict::Allow, redacted, ..allowed };
        };
        let message = match doubt {
            Some(_) => format!(
                "The rule `{}` cannot be checked, since a part of the session's memory was erased \
                 or passed a limit.",
                rule.name
            ),
            None => MaskedCall::new(self, link, redacted.as_ref(), usage).render(&rule.message),
        };
        let usual = &self.program.definition.binding.approval;
        Decision {
            verdict: Verdict::Escalate,
            code: "oap.approval_required".into(),
            message: link.attribute(message),
            rule: Some(rule.name.clone()),
            redacted,
            approval: Some(rule.approval.as_ref().unwrap_or(usual).clone()),
            by_gate: false,
        }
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
