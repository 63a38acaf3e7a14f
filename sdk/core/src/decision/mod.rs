//! The decision: a pure, total function of one call, its passports, its policy, past usage and the
//! session's memory.

mod budget_usage;
mod chain;
mod explain;
mod link;
mod masked;
mod redact;
mod rules;
mod scope;
mod standing;
mod unmask;

use std::collections::BTreeSet;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

pub use self::budget_usage::BudgetUsage;
pub use self::explain::RuleTrace;
use self::link::Link;
use self::masked::{MaskedCall, mask_all};
pub use self::scope::StandingScope;
pub use self::standing::{PassportRef, Standing};
pub use self::unmask::{EditError, Unmasked};
use crate::policy::lang::{Fault, World};
use crate::policy::program::Program;
use crate::policy::usage::NO_USAGE;
use crate::{
    Answers, ApprovalRule, Args, Caller, Charge, Effect, LocalTime, Question, ToolPolicy, Topic,
    Usage, json,
};

/// The version of what [`decide`] does. It changes whenever an input could be decided otherwise.
pub const ENGINE: u32 = 2;

/// All that a decision depends on, apart from usage and memory.
#[derive(Debug, Clone)]
pub struct Input<'a> {
    /// The tool's name.
    pub tool: &'a str,
    /// The model's word.
    pub args: &'a Args,
    /// The application's word.
    pub facts: &'a Args,
    /// Who asks.
    pub caller: &'a Caller,
    /// The agent's passport, if it has one.
    pub passport: Option<Standing<'a>>,
    /// The passports of the caller's parents, as far as they have any.
    pub parents: Vec<Standing<'a>>,
    /// The tool's policy, if it is bound.
    pub policy: Option<&'a ToolPolicy>,
    /// Why the arguments are unreadable, or do not fit the tool's type.
    pub type_error: Option<&'a str>,
    /// The time of the decision, in the policy's time zone.
    pub now: LocalTime,
}

/// What becomes of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It runs.
    Allow,
    /// It does not run.
    Deny,
    /// It waits for approval.
    Escalate,
}

/// A verdict and its reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// What becomes of the call.
    pub verdict: Verdict,
    /// A stable code, such as `oap.limit_exceeded`.
    pub code: String,
    /// For the model and the approver. It may quote the call.
    pub message: String,
    /// The name of the rule that decided. It holds no value from the call.
    pub rule: Option<String>,
    /// The arguments that run and are shown, if a rule masked some. A denial has them too, for its record.
    pub redacted: Option<Args>,
    /// Who must approve, if the call escalates.
    pub approval: Option<ApprovalRule>,
    /// Every reason why it escalates.
    pub reasons: Vec<Reason>,
    /// What a standing approval of it would cover, if one is offered.
    pub scope: Option<StandingScope>,
    /// The gate refused the call for a reason that no policy has a say in.
    pub by_gate: bool,
}

/// One rule or tier that makes a call wait. An approval lifts only the reasons that it was shown.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    /// For the approver. It may quote the call.
    pub message: String,
    /// The rule's name.
    pub rule: String,
}

impl Reason {
    /// Whether its rule is among those of `shown`.
    pub fn is_among(&self, shown: &[Self]) -> bool {
        shown.iter().any(|it| it.rule == self.rule)
    }
}

impl Decision {
    /// A denial by the gate itself, such as of a bad token.
    pub fn by_gate(code: &str, message: impl ToString) -> Self {
        Self { by_gate: true, ..deny(code, message.to_string()) }
    }

    /// This denial with every argument masked that a rule could mask, so that its record shows none.
    /// The denials of [`decide`] and [`screen`] come that way.
    #[must_use]
    pub fn masking(self, input: &Input) -> Self {
        Self { redacted: mask_all(input), ..self }
    }
}

/// A call that passed every check before the rules, and knows which totals and answers they need.
#[derive(Debug, Clone)]
pub struct Screened<'a> {
    input: Input<'a>,
    program: &'a Program,
    own: Link<'a>,
    /// The nearest first.
    parents: Vec<Link<'a>>,
    charges: Vec<Charge>,
    once_per: Option<String>,
    answers: Option<Answers>,
    asked: Option<LocalTime>,
}

/// Decides a call that has no session.
pub fn decide(input: &Input, usage: &Usage) -> Decision {
    screen(input).map_or_else(|denial| denial, |screened| screened.decide(usage))
}

/// Checks the passports, the delegations, the binding, the assurance levels and the context.
#[expect(clippy::result_large_err, reason = "the screened call is larger still")]
pub fn screen<'a>(input: &Input<'a>) -> Result<Screened<'a>, Decision> {
    let (program, own, parents) = chain::check(input).map_err(|denial| denial.masking(input))?;
    let (charges, once_per, answers, asked) = Default::default();
    let mut screened =
        Screened { input: input.clone(), program, own, parents, charges, once_per, answers, asked };
    if let Err(fault) = screened.read_call() {
        let message = format!("The call is not valid: {}.", screened.shown_call_fault(fault));
        return Err(deny("oap.invalid_context", message).masking(input));
    }
    Ok(screened)
}

impl<'a> Screened<'a> {
    /// What the call adds to each counter, also to its parents'. [`Screened::decide`] needs their totals.
    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// The canonical JSON of the binding's `once_per` key, if it has one.
    pub fn once_per(&self) -> Option<&str> {
        self.once_per.as_deref()
    }

    /// All that the rules could ask of the session's memory.
    pub fn questions(&self) -> BTreeSet<Question> {
        // Labels come first, so that no limit leaves one out.
        let labels = self.program.topics.iter().filter(|it| matches!(it, Topic::Labelled(_)));
        let mut questions =
            labels.map(|it| Question { topic: it.clone(), value: String::new() }).collect();
        for link in self.links().filter(|_| !self.program.topics.is_empty()) {
            let world = self.world(link, &NO_USAGE);
            for rule in &self.program.rules {
                world.scope().collect(&rule.condition, &mut questions);
            }
        }
        questions
    }

    /// Gives the call a session, which has these answers to [`Screened::questions`].
    pub fn recall(&mut self, answers: Answers) {
        self.answers = Some(answers);
    }

    /// Says that the call has waited since this time. The rules that escalate then read the calendar
    /// as it was then, so that no hour of the day voids an approval.
    pub fn waits_since(&mut self, asked: LocalTime) {
        let mut escalating = self.program.rules.iter().filter(|it| it.effect == Effect::Escalate);
        self.asked = escalating.any(|rule| rule.condition.reads_calendar()).then_some(asked);
    }

    /// What [`Screened::waits_since`] was given, if a rule reads it.
    pub fn asked(&self) -> Option<LocalTime> {
        self.asked
    }

    /// What [`Screened::recall`] was given.
    pub fn answers(&self) -> Option<&Answers> {
        self.answers.as_ref()
    }

    /// The binding's sentence for approvers, filled in. It shows no masked value.
    pub fn summary(&self, usage: &Usage) -> Option<String> {
        let summary = self.program.summary.as_ref()?;
        let masked = self.masked_args(usage);
        Some(MaskedCall::new(self, &self.own, masked.as_ref(), usage).render(summary))
    }

    fn links(&self) -> impl Iterator<Item = &Link<'a>> {
        std::iter::once(&self.own).chain(&self.parents)
    }

    fn world<'b>(&'b self, link: &'b Link<'_>, usage: &'b Usage) -> World<'b> {
        World { usage, answers: self.answers.as_ref(), ..link.world(&self.input) }
    }

    fn read_call(&mut self) -> Result<(), Fault> {
        if let Some(error) = self.input.type_error {
            return Err(error.into());
        }
        if !self.input.args.value().is_object() {
            return Err("the arguments must be a JSON object".into());
        }
        self.charges = self.own.read_call(&self.input, self.program)?;
        for parent in &mut self.parents {
            let mut charges = parent.read_call(&self.input, self.program)?;
            // A counter that several links share is charged once.
            for charge in &mut charges {
                if self.charges.iter().any(|earlier| earlier.key == charge.key) {
                    charge.amount = Decimal::ZERO;
                }
            }
            self.charges.extend(charges);
        }
        let world = self.own.world(&self.input);
        let key = self.program.once_per.as_ref().map(|key| world.scope().json(key)).transpose()?;
        self.once_per = key.as_ref().map(json::canonical);
        Ok(())
    }
}

fn deny(code: &str, message: String) -> Decision {
    let (verdict, code) = (Verdict::Deny, code.into());
    let (rule, redacted, approval, reasons, scope) = Default::default();
    Decision { verdict, code, message, rule, redacted, approval, reasons, scope, by_gate: false }
}
