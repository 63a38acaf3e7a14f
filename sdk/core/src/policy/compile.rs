//! Compiles a binding and its pack into what a decision runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::policy::Definition;
use crate::policy::lang::{self, Expr, Kind, Names, Node, Read, Root, SyntaxError, Template};
use crate::policy::names::{self, ALL_CALLS};
use crate::policy::program::{Check, CompiledCounter, Mapped, Program};
use crate::policy::vouch::CompiledVouch;
use crate::{Binding, Counter, Effect, Pack, PolicyError, Rule, Source, Topic, Window, visible};

/// The most rules, counters or aliases in a pack or a binding.
const MAX_PARTS: usize = 1000;

const ARGUMENT_PATH: &str =
    "name each argument by its path, such as `card.number`, without `args.`";

type Compiled<T> = Result<T, PolicyError>;

struct Compiler<'a> {
    definition: &'a Definition,
    aliases: Names,
    reads: Vec<Read>,
    counters: Vec<CompiledCounter>,
    rules: Vec<Check>,
    topics: BTreeSet<Topic>,
    reads_calendar: bool,
}

impl Program {
    pub(crate) fn compile(definition: Definition) -> Compiled<Self> {
        let Definition { tool, binding, pack, .. } = &definition;
        let family = pack.as_ref().map_or(tool.as_str(), Pack::family);
        let mut compiler = Compiler::new(&definition);
        // A flaw in the tool's `approval` is reported there, and not at a rule that builds on it.
        binding.approval.of_tiers(&[])?;
        let mapping = binding.context.as_ref().map(|it| compiler.mapping(it)).transpose()?;
        if let Some(pack) = pack {
            compiler.aliases(&pack.aliases)?;
            compiler.section("pack", family, &pack.counters, &pack.rules)?;
        }
        compiler.section("binding", tool, &binding.counters, &binding.rules)?;
        compiler.shorthands(binding)?;
        compiler.passport_rules()?;
        compiler.tiers(binding)?;

        let limit_keys = limit_keys(&definition);
        let capabilities = match (&binding.capability, pack) {
            (Some(capability), _) => vec![capability.clone()],
            (None, Some(pack)) if !pack.capabilities.is_empty() => pack.capabilities.clone(),
            _ => vec![family.into()],
        };
        let schema = pack.as_ref().and_then(|pack| pack.required_context.as_ref());
        let schema = schema.map(validator).transpose()?;
        let once_per = compiler.maybe(&["binding", "once_per"], &binding.once_per, Kind::Any)?;
        let summary =
            binding.summary.as_ref().map(|text| compiler.template(&["binding", "summary"], text));
        let summary = summary.transpose()?;
        let same = binding.approval.standing.iter().flat_map(|it| &it.same).enumerate();
        let same = same.map(|(position, text)| {
            let path = ["binding", "approval", "standing", "same", &position.to_string()];
            compiler.expr(&path, text, Kind::Any)
        });
        let same = same.collect::<Compiled<_>>()?;
        if binding.editable.iter().flatten().any(|it| !is_argument_path(it)) {
            return Err(PolicyError::at(&["binding", "editable"], ARGUMENT_PATH));
        }
        let vouches = memory_sources(binding)?;
        let Compiler { counters, rules, reads, topics, reads_calendar, .. } = compiler;
        names::check_mapping(&definition, &reads)?;
        Ok(Self {
            definition,
            capabilities,
            limit_keys,
            schema,
            mapping,
            counters,
            rules,
            once_per,
            summary,
            same,
            vouches,
            topics,
            reads_calendar,
            reads,
        })
    }
}

impl<'a> Compiler<'a> {
    fn new(definition: &'a Definition) -> Self {
        let (aliases, reads, counters, rules, topics) = Default::default();
        Self { definition, aliases, reads, counters, rules, topics, reads_calendar: false }
    }

    fn mapping(&mut self, sources: &BTreeMap<String, Source>) -> Compiled<Vec<(String, Mapped)>> {
        let compile = |(field, source): (&String, &Source)| {
            let mapped = match source {
                Source::Constant { value } => Mapped::Constant(value.clone()),
                Source::Expression(text) => Mapped::Expression(self.expr(
                    &["binding", "context", field],
                    text,
                    Kind::Any,
                )?),
            };
            Ok((field.clone(), mapped))
        };
        sources.iter().map(compile).collect()
    }

    /// Aliases may use each other in any order, since a table's order is not kept.
    fn aliases(&mut self, sources: &BTreeMap<String, String>) -> Compiled<()> {
        bounded(&["pack", "let"], sources.len())?;
        let mut waiting = Vec::new();
        for (name, source) in sources {
            if Root::named(name).is_some() {
                return Err(PolicyError::at(&["pack", "let", name], "this name is taken"));
            }
            let mut uses = self.parse(&["pack", "let", name], source, Kind::Any)?.bare_names();
            // Inside its own definition, a name is the context's field.
            uses.retain(|used| used != name && sources.contains_key(used));
            waiting.push((name, source, uses));
        }
        while let Some(&(first, ..)) = waiting.first() {
            let known = |uses: &[String]| uses.iter().all(|used| self.aliases.contains_key(used));
            let ready = waiting.iter().position(|(.., uses)| known(uses));
            let circle = || PolicyError::at(&["pack", "let", first], "aliases form a circle");
            let (name, source, _) = waiting.remove(ready.ok_or_else(circle)?);
            let expr = self.parse(&["pack", "let", name], source, Kind::Any)?;
            self.aliases.insert(name.clone(), Arc::new(expr));
        }
        Ok(())
    }

    fn section(
        &mut self,
        origin: &str,
        owner: &str,
        counters: &BTreeMap<String, Counter>,
        rules: &[Rule],
    ) -> Compiled<()> {
        bounded(&[origin, "counters"], counters.len())?;
        bounded(&[origin, "rules"], rules.len())?;
        for (name, counter) in counters {
            self.counter(origin, owner, name, counter)?;
        }
        for (position, rule) in rules.iter().enumerate() {
            let name = format!("{origin} rule {}", position + 1);
            self.rule(&[origin, "rules", &position.to_string()], name, rule)?;
        }
        Ok(())
    }

    fn shorthands(&mut self, binding: &Binding) -> Compiled<()> {
        let always = (!binding.redact.is_empty()).then(|| "true".to_owned());
        let shorthands = [
            ("deny_when", &binding.deny_when, Effect::Deny, &Vec::new()),
            ("escalate_when", &binding.escalate_when, Effect::Escalate, &Vec::new()),
            ("redact", &always, Effect::Redact, &binding.redact),
        ];
        for (key, condition, effect, fields) in shorthands {
            if let Some(condition) = condition.clone() {
                let rule = Rule { condition, effect, fields: fields.clone(), ..Rule::default() };
                self.rule(&["binding", key], key.into(), &rule)?;
            }
        }
        Ok(())
    }

    fn tiers(&mut self, Binding { approval, tiers, .. }: &Binding) -> Compiled<()> {
        bounded(&["binding", "tiers"], tiers.len())?;
        for (position, (tier, approval)) in tiers.iter().zip(approval.of_tiers(tiers)?).enumerate()
        {
            let index = position.to_string();
            let at = |key| ["binding", "tiers", &index, key];
            let condition = self.expr(&at("when"), &tier.when, Kind::Bool)?;
            let usual = format!("A call needs stricter approval when `{}`.", tier.when.trim());
            let message = match &tier.message {
                Some(text) => self.template(&at("message"), text)?,
                None => Template::plain(usual),
            };
            self.rules.push(Check {
                name: format!("tier {}", position + 1),
                condition,
                effect: Effect::Escalate,
                code: "oap.policy_error".into(),
                message,
                fields: Vec::new(),
                approval: Some(approval),
            });
        }
        Ok(())
    }

    /// What a passport can ask of every tool, whatever its pack.
    fn passport_rules(&mut self) -> Compiled<()> {
        let rate = "passport.limits.max_calls_per_minute";
        let (when, scope) = (Some(format!("has({rate})")), Some("all calls".into()));
        let calls = Counter {
            sum: None,
            per: Vec::new(),
            when,
            window: Window::Minute,
            scope,
            shared: false,
        };
        self.counter("binding", "", ALL_CALLS, &calls)?;
        let too_fast = Rule {
            condition: format!("has({rate}) and usage.{ALL_CALLS} + 1 > {rate}"),
            deny_code: Some("oap.rate_limit_exceeded".into()),
            message: Some(format!("The agent may make {{{rate}}} calls a minute.")),
            ..Rule::default()
        };
        self.rule(&["binding"], "max_calls_per_minute".into(), &too_fast)?;
        let always_ask = Rule {
            condition: "limits.approval_required ?? false".into(),
            effect: Effect::Escalate,
            message: Some("The agent's passport asks for approval of this call.".into()),
            ..Rule::default()
        };
        self.rule(&["binding"], "approval_required".into(), &always_ask)
    }

    fn counter(&mut self, origin: &str, owner: &str, name: &str, it: &Counter) -> Compiled<()> {
        if self.counters.iter().any(|known| known.name == name) {
            let message = format!("there is already a counter `{name}`");
            return Err(PolicyError::at(&[origin, "counters", name], message));
        }
        let per = it.per.iter().enumerate().map(|(position, source)| {
            self.expr(&[origin, "counters", name, "per", &position.to_string()], source, Kind::Any)
        });
        let per = per.collect::<Compiled<_>>()?;
        self.reads_calendar |= matches!(it.window, Window::Day | Window::Week | Window::Month);
        let counter = CompiledCounter {
            name: name.into(),
            scope: it.scope.clone().unwrap_or_else(|| format!("{owner}.{name}")),
            is_shared: it.shared,
            window: it.window,
            sum: self.maybe(&[origin, "counters", name, "sum"], &it.sum, Kind::Number)?,
            per,
            when: self.maybe(&[origin, "counters", name, "when"], &it.when, Kind::Bool)?,
        };
        self.counters.push(counter);
        Ok(())
    }

    fn rule(&mut self, path: &[&str], default_name: String, rule: &Rule) -> Compiled<()> {
        let at = |key| [path, &[key]].concat();
        let name = rule.name.clone().unwrap_or(default_name);
        if let Some((key, message)) = self.parse_error(&name, rule) {
            return Err(PolicyError::at(&at(key), message));
        }
        let condition = self.expr(&at("condition"), &rule.condition, Kind::Bool)?;
        let (code, lead) = match rule.effect {
            Effect::Deny => (rule.deny_code.as_deref(), "The policy denies a call when"),
            _ => (Some("oap.policy_error"), "A call needs approval when"),
        };
        let message = match &rule.message {
            Some(text) => self.template(&at("message"), text)?,
            None => Template::plain(format!("{lead} `{}`.", rule.condition.trim())),
        };
        let (code, fields) = (code.unwrap_or("oap.policy_denied").into(), rule.fields.clone());
        let approval = rule.approval.as_ref().map(|it| self.definition.binding.approval.with(it));
        let flawed = |(key, why)| PolicyError::at(&[path, &["approval", key]].concat(), why);
        let (approval, effect) = (approval.transpose().map_err(flawed)?, rule.effect);
        self.rules.push(Check { name, condition, effect, code, message, fields, approval });
        Ok(())
    }

    /// The key of a rule that is at fault, and why.
    fn parse_error(&self, name: &str, rule: &Rule) -> Option<(&'static str, String)> {
        let is_code = |code: &str| {
            let spelt = code.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
            let is_taken = ["", "oap.allowed", "oap.approval_required"].contains(&code);
            spelt && !is_taken && !code.starts_with("permitslip.")
        };
        let (key, message) = if self.rules.iter().any(|known| known.name == name) {
            return Some(("name", format!("there is already a rule `{name}`")));
        } else if rule.deny_code.is_some() && rule.effect != Effect::Deny {
            ("deny_code", "only a rule that denies has a `deny_code`")
        } else if !rule.deny_code.as_deref().is_none_or(is_code) {
            (
                "deny_code",
                "a code is letters, digits and `._-`, and not that of another verdict or of `permitslip.`",
            )
        } else if rule.fields.is_empty() == (rule.effect == Effect::Redact) {
            ("fields", "`fields` and `effect = \"redact\"` go together")
        } else if !rule.fields.iter().all(|it| is_argument_path(it)) {
            ("fields", ARGUMENT_PATH)
        } else if rule.approval.is_some() && rule.effect != Effect::Escalate {
            ("approval", "only a rule with `effect = \"escalate\"` has an `approval`")
        } else {
            return None;
        };
        Some((key, message.into()))
    }

    /// Showing a field is a use of it, but showing a limit does not enforce it.
    fn template(&mut self, path: &[&str], text: &str) -> Compiled<Template> {
        let template = Template::parse(text, &self.aliases).map_err(locate(path))?;
        self.reads_calendar |= template.values().any(Expr::reads_calendar);
        let shown = template.values().flat_map(|value| value.reads(Kind::Any));
        self.reads.extend(shown.filter(|read| read.root == Root::Context));
        Ok(template)
    }

    fn maybe(
        &mut self,
        path: &[&str],
        text: &Option<String>,
        kind: Kind,
    ) -> Compiled<Option<Expr>> {
        text.as_ref().map(|text| self.expr(path, text, kind)).transpose()
    }

    /// Parses an expression that will be evaluated, and checks and notes what it reads.
    fn expr(&mut self, path: &[&str], text: &str, kind: Kind) -> Compiled<Expr> {
        let expr = self.parse(path, text, kind)?;
        let reads = expr.reads(kind);
        let bare = if path.first() == Some(&"binding") { expr.bare_names() } else { Vec::new() };
        for read in &reads {
            let own = read
                .field()
                .filter(|field| read.root == Root::Context && bare.iter().any(|it| it == field));
            let parse_error = names::misread(self.definition, path, read);
            if let Some(message) = parse_error.or_else(|| names::unmapped(self.definition, own?)) {
                return Err(locate(path)(SyntaxError { message, span: read.span.clone() }));
            }
        }
        self.reads.extend(reads);
        self.reads_calendar |= expr.reads_calendar();
        let is_condition =
            matches!(path, [.., "condition"] | [_, "tiers", ..]) && kind == Kind::Bool;
        for part in expr.descendants() {
            match &part.node {
                Node::Recall(topic, _) if is_condition => _ = self.topics.insert(topic.clone()),
                Node::Recall(..) => {
                    return Err(PolicyError::at(path, "only a rule can read the session's memory"));
                }
                _ => {}
            }
        }
        Ok(expr)
    }

    fn parse(&self, path: &[&str], text: &str, kind: Kind) -> Compiled<Expr> {
        lang::parse(text, kind, &self.aliases).map_err(locate(path))
    }
}

fn is_argument_path(path: &str) -> bool {
    !path.starts_with("args.") && !path.split('.').any(str::is_empty)
}

/// Checks a binding's labels, and compiles its vouches.
fn memory_sources(Binding { labels, vouches, .. }: &Binding) -> Compiled<Vec<CompiledVouch>> {
    bounded(&["binding", "labels"], labels.len())?;
    bounded(&["binding", "vouches"], vouches.len())?;
    let labels = labels.iter().enumerate().map(|(at, name)| ("labels", at.to_string(), name));
    let mut names = labels.chain(vouches.keys().map(|kind| ("vouches", kind.clone(), kind)));
    let is_name = |name: &str| !name.is_empty() && name.trim() == name && visible(name) == name;
    if let Some((table, key, _)) = names.find(|(.., name)| !is_name(name)) {
        let message = "give a name, with no space around it and no hidden character";
        return Err(PolicyError::at(&["binding", table, &key], message));
    }
    vouches.iter().map(|(kind, vouch)| CompiledVouch::new(kind, vouch)).collect()
}

/// The names under which a passport may group this tool's limits, most specific first.
fn limit_keys(Definition { tool, binding, pack, .. }: &Definition) -> Vec<String> {
    let mut keys: Vec<_> = binding.capability.iter().cloned().collect();
    match pack {
        Some(pack) if !pack.limit_sections.is_empty() => keys.extend(pack.limit_sections.clone()),
        Some(pack) => keys.extend(pack.capabilities.iter().cloned().chain([pack.family().into()])),
        None => keys.push(tool.clone()),
    }
    keys.dedup();
    keys
}

fn locate(path: &[&str]) -> impl FnOnce(SyntaxError) -> PolicyError {
    move |error| PolicyError { span: Some(error.span), ..PolicyError::at(path, error.message) }
}

fn bounded(path: &[&str], count: usize) -> Compiled<()> {
    if count > MAX_PARTS {
        return Err(PolicyError::at(path, format!("there may be at most {MAX_PARTS} of these")));
    }
    Ok(())
}

/// Patterns run on an engine that takes linear time, since they read the model's text.
fn validator(schema: &Value) -> Compiled<Validator> {
    let options = jsonschema::options().with_pattern_options(PatternOptions::regex());
    let built = options.should_validate_formats(true).build(schema);
    built.map_err(|error| PolicyError::at(&["pack", "required_context"], error.to_string()))
}
