//! Finds a limit in a passport, whichever of the three shapes it is written in, and finds the
//! limits that no rule would ever read.

use serde_json::{Map, Value};

use crate::policy::lang::{Kind, Read, Root, Val};
use crate::{Assurance, Passport, PolicyError, Quota, ToolPolicy, did_you_mean};

/// The limit that the decision itself reads.
pub(crate) const ASSURANCE: &str = "require_assurance_at_least";

/// Other spellings of a passport's keys. Unknown keys are legal, but these would be ignored
/// where their author meant to restrict.
const LOOKALIKES: [(&str, &[&str]); 5] = [
    ("expires_at", &["expiresat", "expires", "expiry", "expiration", "validuntil"]),
    ("limits", &["limits"]),
    ("only_delegated", &["onlydelegated"]),
    ("regions", &["regions"]),
    ("tools", &["tools"]),
];

/// The limits that apply to one pack, most specific first: under the capability's dotted name,
/// under its nested name, then flat.
#[derive(Debug, Clone)]
pub(crate) struct Limits<'a>(Vec<&'a Map<String, Value>>);

pub(crate) static NO_LIMITS: Limits = Limits(Vec::new());

impl<'a> Limits<'a> {
    /// The limits that `passport` sets under any of `keys`, or for everything.
    pub(crate) fn of(passport: &'a Passport, keys: &[String]) -> Self {
        let Some(flat) = passport.document().get("limits") else { return Self(Vec::new()) };
        let sections = keys.iter().flat_map(|key| {
            let nested = key.split('.').try_fold(flat, |section, part| section.get(part));
            [flat.get(key), nested]
        });
        Self(sections.flatten().chain([flat]).filter_map(Value::as_object).collect())
    }

    /// The most specific limit of this name.
    pub(crate) fn get(&self, name: &str) -> Option<&'a Value> {
        self.0.iter().find_map(|section| section.get(name).filter(|limit| !limit.is_null()))
    }
}

/// A use of a limit, from the place that the walk has reached.
#[derive(Clone, Copy)]
struct Use<'a> {
    rest: &'a [Option<String>],
    read: &'a Read,
}

impl Passport {
    /// Each limit that none of `policies` reads, or that has the wrong type or a bad entry.
    /// The errors' paths start at the passport.
    pub fn limit_faults(&self, policies: &[&ToolPolicy]) -> Vec<PolicyError> {
        let mut faults: Vec<_> =
            self.document().keys().filter_map(|key| self.lookalike(key)).collect();
        let reads: Vec<_> = policies.iter().flat_map(|policy| uses_of(policy)).collect();
        let uses: Vec<_> = reads.iter().map(|read| Use { rest: &read.keys, read }).collect();
        for (key, value) in
            self.document().get("limits").and_then(Value::as_object).into_iter().flatten()
        {
            match Quota::named(key) {
                None => faults.extend(self.check_member(&["limits"], key, value, &uses)),
                Some(_) if Quota::read(value).is_some() => {}
                Some(_) => {
                    faults.push(PolicyError::at(&["limits", key], "give a whole number from 1 up"))
                }
            }
        }
        faults
    }

    fn lookalike(&self, key: &str) -> Option<PolicyError> {
        let bare = key.replace(['_', '-', ' '], "").to_lowercase();
        let close = |spelling: &&str| strsim::damerau_levenshtein(&bare, spelling) <= 1;
        let (meant, _) = LOOKALIKES.iter().find(|(_, spellings)| spellings.iter().any(close))?;
        let message = format!("a passport has no such key; did you mean `{meant}`?");
        (!self.document().contains_key(*meant)).then(|| PolicyError::at(&[key], message))
    }

    fn check_member(
        &self,
        above: &[&str],
        key: &str,
        value: &Value,
        uses: &[Use],
    ) -> Vec<PolicyError> {
        let path = [above, &[key]].concat();
        let named = step(uses, Some(key));
        if !named.is_empty() {
            return self.check(&path, value, &named);
        }
        let hint = || did_you_mean(key, uses.iter().filter_map(|it| it.rest.first()?.as_deref()));
        let unknown =
            |hint| vec![PolicyError::at(&path, format!("no rule enforces this limit{hint}"))];
        let any = step(uses, None);
        if any.is_empty() {
            return unknown(hint());
        }
        // Where any key may stand, a bad value is more likely a misspelt neighbour.
        let faults = self.check(&path, value, &any);
        let has_names = uses.iter().any(|it| matches!(it.rest.first(), Some(Some(_))));
        if !faults.is_empty() && has_names && (!value.is_object() || !hint().is_empty()) {
            return unknown(hint());
        }
        faults
    }

    fn check(&self, path: &[&str], value: &Value, uses: &[Use]) -> Vec<PolicyError> {
        let (here, deeper): (Vec<Use>, Vec<Use>) = uses.iter().partition(|it| it.rest.is_empty());
        if let Err(message) = self.check_type(path, value, &here, !deeper.is_empty()) {
            return vec![PolicyError::at(path, message)];
        }
        match value {
            Value::Object(members) if !deeper.is_empty() => {
                let limits = members.iter().filter(|(key, _)| *key != "description");
                limits.flat_map(|(key, it)| self.check_member(path, key, it, &deeper)).collect()
            }
            Value::Array(items) if !deeper.is_empty() => {
                let each = step(&deeper, None);
                let check = |(at, item): (usize, _)| {
                    self.check(&[path, &[&at.to_string()]].concat(), item, &each)
                };
                items.iter().enumerate().flat_map(check).collect()
            }
            _ => Vec::new(),
        }
    }

    fn check_type(
        &self,
        path: &[&str],
        value: &Value,
        here: &[Use],
        has_fields: bool,
    ) -> Result<(), String> {
        let found =
            Val::of(value)?.kind().ok_or("null sets no limit; give a value or leave it out")?;
        let mut kinds: Vec<_> =
            here.iter().map(|it| it.read.kind).filter(|it| *it != Kind::Any).collect();
        kinds.extend((has_fields && !kinds.contains(&Kind::List)).then_some(Kind::Object));
        if let Some(needed) = kinds.first().filter(|_| !kinds.contains(&found)) {
            return Err(format!("this is {}, where {} is needed", found.name(), needed.name()));
        }
        if let (Some(level), Some(&ASSURANCE)) = (value.as_str(), path.last()) {
            level.parse::<Assurance>()?;
        }
        let list = value.as_array().and_then(|items| Some((items, self.indexes().get(items)?)));
        let Some((items, index)) = list else { return Ok(()) };
        // Packs may share a limit's name, so a list is sound if one of its readers can use it.
        let results: Vec<_> =
            here.iter().filter_map(|it| it.read.matcher).map(|it| index.test(it, items)).collect();
        let sound = results.iter().any(Result::is_ok);
        results.into_iter().find_map(Result::err).filter(|_| !sound).map_or(Ok(()), Err)
    }
}

/// The uses that go on below `key`, or below any key.
fn step<'a>(uses: &[Use<'a>], key: Option<&str>) -> Vec<Use<'a>> {
    let next = |it: &Use<'a>| {
        let (first, rest) = it.rest.split_first()?;
        (first.as_deref() == key).then_some(Use { rest, read: it.read })
    };
    uses.iter().filter_map(next).collect()
}

/// Every path below a passport's `limits` that the policy reads.
fn uses_of(policy: &ToolPolicy) -> Vec<Read> {
    let Some(program) = &policy.program else { return Vec::new() };
    let keys = vec![Some(ASSURANCE.into())];
    let assurance = Read { root: Root::Limits, keys, kind: Kind::Text, matcher: None, span: 0..0 };
    let shapes =
        program.limit_keys.iter().flat_map(|key| [vec![key.as_str()], key.split('.').collect()]);
    let sections: Vec<_> = shapes.chain([Vec::new()]).collect();
    let mut uses = Vec::new();
    for read in program.reads.iter().chain([&assurance]) {
        if read.root == Root::Passport && read.field() == Some("limits") {
            uses.push(Read { keys: read.keys.iter().skip(1).cloned().collect(), ..read.clone() });
        }
        for section in sections.iter().filter(|_| read.root == Root::Limits) {
            let lead = section.iter().map(|&key| Some(key.into()));
            uses.push(Read {
                keys: lead.chain(read.keys.iter().cloned()).collect(),
                ..read.clone()
            });
        }
    }
    uses
}
