//! Who must approve a call, in words, and whether there are enough such people.

use permitslip_core::{ApprovalRule, Approver, Requirement};
use permitslip_gate::Request;

/// Each requirement of a rule, with every person counted once.
pub fn of_rule(rule: &ApprovalRule) -> Vec<Requirement> {
    rule.seats().into_iter().filter(|it| it.quorum > 0).collect()
}

/// One requirement, such as "2 approvals from the group finance".
pub fn describe(requirement: &Requirement) -> String {
    let own_key = if requirement.own_key { ", signed with an own key" } else { "" };
    format!("{requirement}{own_key}")
}

/// Several requirements as one phrase.
pub fn join(requirements: &[Requirement]) -> String {
    requirements.iter().map(describe).collect::<Vec<_>>().join(" and ")
}

/// Each requirement of a request, with the time at which its second group may vote.
pub fn needs(request: &Request) -> Vec<String> {
    let rule = request.rule();
    let in_words = |it: &Requirement| match it.widen.as_ref().zip(rule.widens(request.asked)) {
        Some((wider, time)) => format!("{}, or after {time} from {}", describe(it), wider.group),
        None => describe(it),
    };
    let editors = rule.editors.iter().map(|name| format!("a vote from somebody other than {name}"));
    of_rule(rule).iter().map(in_words).chain(editors).collect()
}

/// What `people` are too few for, in words: one requirement, or the groups' together, or all.
pub fn shortage(rule: &ApprovalRule, people: &[&Approver]) -> Option<String> {
    let mut all = of_rule(rule);
    all.retain(|it| it.by.is_none());
    let of_groups: Vec<_> = all.iter().filter(|it| it.group.is_some()).cloned().collect();
    all.chunks(1).chain([&of_groups[..], &all[..]]).find_map(|some| {
        let needed: usize = some.iter().map(|it| it.quorum as usize).sum();
        let is_able = |person: &&&Approver| some.iter().any(|it| is_open_to(it, person));
        let able = people.iter().filter(is_able).count();
        (able < needed).then(|| format!("{}, and {able} can vote", join(some)))
    })
}

/// Whether a person may sooner or later vote towards a requirement.
fn is_open_to(requirement: &Requirement, person: &Approver) -> bool {
    requirement.group.as_deref().is_none_or(|group| person.is_in(group))
        || requirement.widen.as_ref().is_some_and(|wider| person.is_in(&wider.group))
}
