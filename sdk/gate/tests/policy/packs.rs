//! The built-in packs, their cases and their reference page.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use permitslip_core::{Args, Passport, Verdict};
use permitslip_gate::author::{CaseResult, built_in_packs, lint, reference, run_cases};
use serde_json::{Value, json};

fn at_root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn all_cases() -> Vec<CaseResult> {
    run_cases(&at_root("policies/cases")).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn every_case_gets_its_decision() {
    let failures: Vec<_> = all_cases().into_iter().filter_map(|case| case.failure).collect();
    assert!(
        failures.is_empty(),
        "{}",
        failures.iter().map(|it| format!("{it}\n")).collect::<String>()
    );
}

#[test]
fn every_rule_has_a_case_that_trips_it_and_one_that_just_passes() {
    let cases = all_cases();
    for summary in built_in_packs() {
        let own: Vec<_> = cases
            .iter()
            .filter(|it| it.trial.policy.pack().unwrap().policy_id == summary.id)
            .collect();
        let pack = own
            .first()
            .unwrap_or_else(|| panic!("{} has no cases", summary.id))
            .trial
            .policy
            .pack();
        for rule in &pack.unwrap().rules {
            let about = || own.iter().filter(|case| case.rule == rule.name);
            // A rule that cannot be checked also denies, which would prove nothing about it.
            let holds = |case: &CaseResult| {
                case.trial
                    .explain()
                    .iter()
                    .any(|it| Some(&it.rule) == rule.name.as_ref() && it.holds == Some(true))
            };
            let name = (summary.id, &rule.name);
            assert!(
                about().any(|case| case.decision.rule == rule.name && holds(case)),
                "nothing trips {name:?}"
            );
            assert!(
                about().any(|case| case.decision.verdict == Verdict::Allow),
                "nothing passes {name:?}"
            );
        }
    }
}

#[test]
fn every_pack_file_is_built_in_and_lints_clean() {
    let mut ids = BTreeSet::new();
    for file in fs::read_dir(at_root("policies/packs")).unwrap() {
        let path = file.unwrap().path();
        assert_eq!(lint(&path, &[]).unwrap_or_else(|error| panic!("{error}")), []);
        ids.insert(path.file_stem().unwrap().to_str().unwrap().to_owned());
    }
    assert_eq!(
        built_in_packs().iter().map(|pack| pack.id).collect::<Vec<_>>(),
        Vec::from_iter(&ids)
    );
}

#[test]
fn every_limit_that_a_pack_reads_is_described() {
    for case in all_cases() {
        let (policy, pack) = (&case.trial.policy, case.trial.policy.pack().unwrap());
        let mut read = policy.limits_read();
        read.retain(|name| *name != "approval_required" && !pack.limits.contains_key(*name));
        assert_eq!(read, BTreeSet::new(), "{}", pack.policy_id);
    }
}

#[test]
fn the_message_of_a_rule_that_holds_has_all_its_values() {
    for case in all_cases() {
        let message = &case.decision.message;
        let filled = !message.contains(" unknown") && !message.contains(" missing");
        assert!(
            filled || message.contains("cannot be checked") || message.contains("not valid"),
            "{}: {message}",
            case.name
        );
    }
}

#[test]
fn the_reference_page_is_fresh() {
    let page = fs::read_to_string(at_root("docs/packs.md")).unwrap().replace("\r\n", "\n");
    assert!(page == reference(), "run `permitslip policy list --markdown > docs/packs.md`");
}

/// The optional fields that some case is denied for. Without one, the action has no such part, or
/// the rule falls back on a default or on the field's other name.
const OPTIONAL: &str = "
agent.session.create: active_session_count
code.repository.merge: base_branch lines_removed
data.export.create: export_type format include_pii
data.file.read: file_size_mb path
data.file.write: content create_dirs parent_exists path resulting_content_length
data.report.ingest: metric_type
deliverable.task.complete: output_content
finance.payment.charge: shipping_country
finance.payment.refund: already_refunded_minor order_currency order_total_minor
finance.transaction.execute: counterparty_id
governance.data.access: action_type data_timestamp destination_jurisdiction resource_attributes row_count
legal.contract.review: client_tier contract_value contract_value_usd document_size_mb opposing_party_id
mcp.tool.execute: mcp_tool
messaging.message.send: mentions to
system.command.execute: args env shell
web.browser: domain screenshot submits_form url
web.fetch: domain headers method";

#[test]
fn leaving_a_field_out_lifts_a_denial_only_where_the_pack_means_it_to() {
    let mut lifted = BTreeMap::<_, BTreeSet<_>>::new();
    for CaseResult { mut trial, decision, .. } in all_cases() {
        let args = trial.args.value().as_object().unwrap().clone();
        for field in args.keys().filter(|_| decision.verdict == Verdict::Deny) {
            let mut fewer = args.clone();
            fewer.remove(field);
            trial.args = Args::parse(&json!(fewer).to_string()).unwrap();
            if trial.decide().verdict != Verdict::Deny {
                lifted.entry(trial.tool.clone()).or_default().insert(format!(" {field}"));
            }
        }
    }
    let lines =
        lifted.into_iter().map(|(pack, fields)| format!("\n{pack}:{}", String::from_iter(fields)));
    assert_eq!(String::from_iter(lines), OPTIONAL);
}

#[test]
fn every_pack_decides_any_value_in_any_field_alike_each_time() {
    let odd = [
        json!(null),
        json!(-1),
        json!(1e300),
        json!(u64::MAX),
        json!("é\0"),
        json!([[]]),
        json!({ "id": 1 }),
    ];
    let mut cases = all_cases();
    cases.dedup_by_key(|case| case.trial.policy.hash());
    for CaseResult { trial, .. } in cases {
        let schema = trial.policy.pack().unwrap().required_context.as_ref().unwrap();
        let fields =
            schema["properties"].as_object().unwrap().keys().map(|name| ("args", name.as_str()));
        let limits = trial.policy.limits_read().into_iter().map(|name| ("limits", name));
        for ((table, name), value) in
            fields.chain(limits).flat_map(|it| odd.iter().map(move |value| (it, value)))
        {
            let mut whole: Value = json!(trial.passport.document());
            whole["args"] = trial.args.value().clone();
            whole[table][name] = value.clone();
            let mut changed = trial.clone();
            changed.args = Args::parse(&whole["args"].to_string()).unwrap();
            changed.passport = Passport::parse(&whole.to_string()).unwrap();
            assert_eq!(changed.decide(), changed.decide(), "{} {name} = {value}", trial.tool);
        }
    }
}
