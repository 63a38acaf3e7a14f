//! A dry run of one call.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use permitslip_core::{
    Args, Caller, Decision, Input, Memory, Passport, RuleTrace, Screened, Standing, Time,
    ToolPolicy, Usage, did_you_mean, screen,
};

use crate::calendar;
use crate::config::{ConfigError, PackFile, PolicyFile, limit_faults};

/// A call that is decided but never run. Its passport counts as signed.
#[derive(Debug, Clone)]
pub struct Trial {
    /// The tool's name.
    pub tool: String,
    /// The tool's policy.
    pub policy: Arc<ToolPolicy>,
    /// The agent's passport.
    pub passport: Passport,
    /// The passports of the caller's parents.
    pub(super) parents: Vec<Passport>,
    /// The arguments. Without a mapping, they are the context.
    pub args: Args,
    /// The application's facts.
    pub facts: Args,
    /// Who asks.
    pub caller: Caller,
    /// Each counter's total before the call.
    pub usage: Usage,
    /// What the call's session remembers.
    pub memory: Memory,
    /// The time of the decision.
    pub(crate) now: Time,
}

impl Trial {
    /// A call with no arguments to a tool that has this pack: a built-in id, or a file's path.
    pub fn of_pack(pack: &str, passport: Passport, now: Time) -> Result<Self, ConfigError> {
        let file = PackFile::find(pack, Path::new(""), |why| ConfigError::of("the pack", why))?;
        Ok(Self::of_policy(file.policy()?.into(), passport, now))
    }

    /// A call with no arguments by an agent of a policy file to one of its tools.
    pub fn of_tool(
        file: &PolicyFile,
        agent: &str,
        tool: &str,
        now: Time,
    ) -> Result<Self, ConfigError> {
        let policy = named("tool", tool, &file.tools)?;
        let passport = named("agent", agent, &file.passports)?;
        Ok(Self { tool: tool.into(), ..Self::of_policy(Arc::clone(policy), passport.clone(), now) })
    }

    /// Gives the caller these agents of the policy file as its parents, outermost first.
    pub fn set_parents(&mut self, file: &PolicyFile, names: &[String]) -> Result<(), ConfigError> {
        let passports = names.iter().map(|name| named("agent", name, &file.passports).cloned());
        self.parents = passports.collect::<Result<_, _>>()?;
        self.caller.parents = names.into();
        Ok(())
    }

    /// A pack names no tool, so the call is to one that the passport lists, if it lists any.
    pub(super) fn of_policy(policy: Arc<ToolPolicy>, passport: Passport, now: Time) -> Self {
        let listed = passport.document().get("tools").and_then(|tools| tools.get(0)?.as_str());
        let tool = listed.or(policy.pack().map(|pack| pack.family())).unwrap_or_default().into();
        let (args, facts, caller) = (Args::empty(), Args::empty(), Caller::agent(passport.agent()));
        let (parents, usage, memory) = Default::default();
        Self { tool, policy, passport, parents, args, facts, caller, usage, memory, now }
    }

    /// The names that [`Trial::usage`] can have: each counter's, and `PARENT/COUNTER` for each parent.
    pub fn counter_names(&self) -> Vec<String> {
        let owners = self.caller.distinct_parents().map(|parent| format!("{parent}/"));
        let names =
            |owner: String| self.policy.counter_names().map(move |it| format!("{owner}{it}"));
        std::iter::once(String::new()).chain(owners).flat_map(names).collect()
    }

    /// What the gate would decide.
    pub fn decide(&self) -> Decision {
        self.screen().map_or_else(|denial| *denial, |call| call.decide(&self.usage))
    }

    /// Each rule with its values. Empty if the call is denied before its rules are reached.
    pub fn explain(&self) -> Vec<RuleTrace> {
        self.screen().map(|call| call.explain(&self.usage)).unwrap_or_default()
    }

    /// Why the registry would refuse the passport's limits, one line for each.
    pub fn limit_faults(&self) -> Vec<String> {
        limit_faults(&self.passport, &[&self.policy]).iter().map(ToString::to_string).collect()
    }

    pub(super) fn screen(&self) -> Result<Screened<'_>, Box<Decision>> {
        let mut call = screen(&self.input())?;
        call.recall(self.memory.answer(&call.questions(), self.now));
        Ok(call)
    }

    /// The call as the core takes it.
    fn input(&self) -> Input<'_> {
        let Self { tool, policy, passport, args, facts, caller, now, .. } = self;
        let passport = Some(Standing::assumed(passport));
        Input {
            tool,
            args,
            facts,
            caller,
            passport,
            parents: self.parents.iter().map(Standing::assumed).collect(),
            policy: Some(policy),
            type_error: None,
            now: calendar::local_time(Some(policy), *now),
        }
    }
}

fn named<'a, T>(
    kind: &str,
    name: &str,
    all: &'a BTreeMap<String, T>,
) -> Result<&'a T, ConfigError> {
    all.get(name).ok_or_else(|| {
        let hint = did_you_mean(name, all.keys().map(String::as_str));
        ConfigError::of("the policy file", format!("there is no {kind} `{name}`{hint}"))
    })
}
