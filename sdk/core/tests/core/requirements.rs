//! Requirements merge to the same rule in any order.

use permitslip_core::ApprovalRule;
use proptest::prelude::*;
use serde_json::{from_value, json};

use crate::seeded;

prop_compose! {
    fn rule()(who in 0..4usize, quorum in 1..4u32, own_key: bool, widens: bool, hours in 1..4u32) -> ApprovalRule {
        let mut rule = [
            json!({ "by": "user" }),
            json!({ "quorum": quorum }),
            json!({ "quorum": quorum, "group": "finance" }),
            json!({ "quorum": quorum, "group": "legal", "widen": widens.then(|| json!({ "group": "board", "after": format!("{hours}m") })) }),
        ][who].clone();
        (rule["own_key"], rule["within"]) = (own_key.into(), format!("{hours}h").into());
        from_value(rule).unwrap()
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_merged_rule_includes_each_one_whatever_their_order(rules in prop::collection::vec(rule(), 1..6)) {
        let merge = |all: ApprovalRule, next: ApprovalRule| all.and(&next);
        let merged = rules.iter().cloned().reduce(merge).unwrap();
        prop_assert_eq!(&merged, &rules.iter().rev().cloned().reduce(merge).unwrap());
        prop_assert!(rules.iter().all(|it| merged.includes(it) && merged.people() >= it.quorum));
    }
}
