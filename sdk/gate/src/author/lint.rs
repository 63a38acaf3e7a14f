//! Checks a policy file, a pack or a passport without applying it.

use std::collections::BTreeSet;
use std::path::Path;

use permitslip_core::{Binding, Passport, PassportError, ToolPolicy, Topic, did_you_mean};

use crate::config::{ConfigError, Document, PackFile, PolicyFile, limit_faults};

/// The first error in the file, or else its warnings. The file's keys tell which kind it is.
///
/// A passport's limits are checked against the built-in packs and `policies`.
pub fn lint(path: &Path, policies: &[&ToolPolicy]) -> Result<Vec<ConfigError>, ConfigError> {
    let document = Document::load(path)?;
    let has = |keys: &[&str]| keys.iter().any(|key| document.value.get(key).is_some());
    if has(&["policy_id", "rules"]) {
        pack(&PackFile::of(document)?)
    } else if has(&["agent_id", "passport_id", "status"]) {
        passport(&document, policies).map(|()| Vec::new())
    } else {
        let file = PolicyFile::compile(&document, path.parent().unwrap_or(path))?;
        let tools = file.tools.iter().flat_map(|(name, policy)| tool(&document, name, policy));
        Ok(tools.chain(memory(&document, &file)).chain(delegations(&document, &file)).collect())
    }
}

fn pack(file: &PackFile) -> Result<Vec<ConfigError>, ConfigError> {
    let policy = file.policy()?;
    let read = policy.limits_read();
    let unread = file.pack.limits.keys().filter(|name| !read.contains(name.as_str()));
    let warn = |name: &String| {
        file.document.error(&["limits", name], None, "no rule reads this limit".into())
    };
    let fields = undescribed(&policy, BTreeSet::new());
    let fields = fields.map(|message| file.document.error(&["required_context"], None, message));
    Ok(unread.map(warn).chain(fields).collect())
}

fn passport(document: &Document, policies: &[&ToolPolicy]) -> Result<(), ConfigError> {
    let passport = Passport::parse(&document.value.to_string()).map_err(|error| {
        let key = if let PassportError::Field { field, .. } = error { field } else { "" };
        document.error(&[key], None, error.to_string())
    })?;
    let fault = limit_faults(&passport, policies).into_iter().next();
    fault.map_or(Ok(()), |fault| Err(document.error(&fault.path, None, fault.message)))
}

fn tool(document: &Document, name: &str, policy: &ToolPolicy) -> Vec<ConfigError> {
    let warn =
        |keys: &[&str], message| document.error(&[&["tools", name], keys].concat(), None, message);
    let claims = policy.claims_from_model();
    let mut warnings = Vec::new();
    if policy.binding().is_some_and(|binding| binding.context.is_some()) {
        let message = "the model could fake this without changing the action; take it from `facts`";
        warnings.extend(claims.iter().map(|claim| warn(&["context", claim], message.into())));
    } else if !claims.is_empty() {
        let claims = claims.join("`, `");
        let message = format!(
            "with no `context` table, the model supplies `{claims}`; map what you use from `facts`"
        );
        warnings.push(warn(&["pack"], message));
    }
    // What the pack itself reads is for the pack's own check to find.
    let bare = policy
        .pack()
        .and_then(|it| ToolPolicy::new(name, Binding::default(), Some(it.clone())).ok());
    let of_pack = bare.as_ref().map(ToolPolicy::undescribed_fields).unwrap_or_default();
    warnings.extend(undescribed(policy, of_pack).map(|message| warn(&[], message)));
    for kind in policy.unchecked_vouches() {
        let message = "this vouches for whatever the model writes; check the argument in a rule, \
                       or take the value from `result` or `facts`";
        warnings.push(warn(&["vouches", kind], message.into()));
    }
    if policy.observed() {
        warnings
            .push(warn(&["mode"], "this tool's decisions are recorded but not enforced".into()));
    }
    warnings
}

/// A warning for each field that is read and that no schema has, apart from those in `except`.
fn undescribed(policy: &ToolPolicy, except: BTreeSet<&str>) -> impl Iterator<Item = String> {
    let known = policy.described_fields().unwrap_or_default();
    let fields =
        policy.undescribed_fields().into_iter().filter(move |field| !except.contains(field));
    fields.map(move |field| {
        let hint = did_you_mean(field, known.iter().copied());
        format!("the field `{field}` is read, and the pack's schema does not have it{hint}")
    })
}

/// The labels and kinds that rules read, and that no tool sets.
fn memory(document: &Document, file: &PolicyFile) -> Vec<ConfigError> {
    let bindings = || file.tools.values().filter_map(|policy| policy.binding());
    let labels: Vec<_> = bindings().flat_map(|it| &it.labels).map(String::as_str).collect();
    let kinds: Vec<_> = bindings().flat_map(|it| it.vouches.keys()).map(String::as_str).collect();
    let warn = |(tool, topic): (&String, &Topic)| {
        let (name, known, lack) = match topic {
            Topic::Said => return None,
            Topic::Labelled(name) => (name, &labels, "no tool has the label"),
            Topic::Vouched(kind) => (kind, &kinds, "no tool vouches for the kind"),
        };
        let message = || format!("{lack} `{name}`{}", did_you_mean(name, known.iter().copied()));
        (!known.contains(&name.as_str())).then(|| document.error(&["tools", tool], None, message()))
    };
    let topics =
        file.tools.iter().flat_map(|(tool, it)| it.topics().map(move |topic| (tool, topic)));
    topics.filter_map(warn).collect()
}

/// The delegates that the file does not have, and the agents that nobody delegates to but must.
fn delegations(document: &Document, file: &PolicyFile) -> Vec<ConfigError> {
    let mut warnings = Vec::new();
    for (agent, passport) in &file.passports {
        let mut warn =
            |key, message| warnings.push(document.error(&["agents", agent, key], None, message));
        for delegate in passport.delegates().into_iter().flatten() {
            if !file.passports.contains_key(delegate) {
                let hint = did_you_mean(delegate, file.passports.keys().map(String::as_str));
                warn("delegates_to", format!("this file has no agent `{delegate}`{hint}"));
            }
        }
        if passport.is_only_delegated() && !file.passports.values().any(|it| it.delegates_to(agent))
        {
            warn("only_delegated", "no agent of this file delegates to this one".into());
        }
    }
    warnings
}
