//! Finds the tiers that took an earlier group's place in the first release, and now add to it.

use permitslip_core::{ApprovalRule, ToolPolicy};
use permitslip_gate::PolicyFile;

use crate::{output, requirements};

const UPGRADE: &str = "\
A tier used to take the place of those before it. Now all that hold must be met, by different people.
To upgrade, write each such tier as a rule with its own `approval`, which ends this warning.
If one group alone is to approve, also make the conditions exclude each other.";

/// Points at each such tier, also if the file is the active policy already.
pub fn warn(file: &PolicyFile) {
    let found: Vec<_> = file.tools.iter().flat_map(|(tool, it)| changed_tiers(tool, it)).collect();
    found.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    if !found.is_empty() {
        output::note(UPGRADE);
    }
}

fn changed_tiers(tool: &str, policy: &ToolPolicy) -> Vec<String> {
    let tiers = policy.approvals().filter(|it| it.tier.is_some());
    let ladder: Vec<_> = policy.approval().into_iter().chain(tiers).collect();
    let name = |rule: &ApprovalRule| {
        let place = rule.tier.map_or_else(|| "`approval`".into(), |tier| format!("tier {tier}"));
        format!("{place} ({})", requirements::join(&rule.requirements()))
    };
    let warning = |later: &&ApprovalRule| {
        let is_added =
            |it: &&&ApprovalRule| it.tier < later.tier && !it.needs_user() && !later.includes(it);
        let added: Vec<_> = ladder.iter().filter(is_added).map(|it| name(it)).collect();
        (!added.is_empty()).then(|| {
            format!(
                "in the tool {tool:?}, {} no longer replaces {}",
                name(later),
                added.join(" or ")
            )
        })
    };
    ladder.iter().filter_map(warning).collect()
}
