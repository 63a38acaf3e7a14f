//! Checks a policy file, a pack or a passport without applying it.

use std::path::Path;

use permitslip_core::{Passport, PassportError, ToolPolicy};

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
        Ok(file.tools.iter().flat_map(|(name, policy)| tool(&document, name, policy)).collect())
    }
}

fn pack(file: &PackFile) -> Result<Vec<ConfigError>, ConfigError> {
    let policy = file.policy()?;
    let read = policy.limits_read();
    let unread = file.pack.limits.keys().filter(|name| !read.contains(name.as_str()));
    let warn = |name: &String| {
        file.document.error(&["limits", name], None, "no rule reads this limit".into())
    };
    Ok(unread.map(warn).collect())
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
    if policy.observed() {
        warnings
            .push(warn(&["mode"], "this tool's decisions are recorded but not enforced".into()));
    }
    warnings
}
