//! What a tool's binding does to its calls.

use std::time::Duration;

use permitslip_core::{ToolPolicy, Verdict};
use permitslip_gate::PolicyFile;

use crate::{call, file};

pub const REFUND: &str = r#"
[agents.bot]
tools = ["refund"]
limits.currency_limits.USD = { max_per_tx = 10000, daily_cap = 20000 }

[tools.refund]
pack = "finance.payment.refund.v1"
escalate_when = "amount > 5000"
approval = { group = "finance", within = "2 days" }
once_per = "args.ticket"

[tools.refund.context]
amount = "args.cents"
currency = { value = "USD" }
region = { value = "US" }
order_id = "args.order"
customer_id = "caller.user"
reason_code = { value = "customer_request" }
idempotency_key = "args.ticket"
order_total_minor = "facts.total"
note = "args.note ?? null"
"#;

fn refund(cents: &str) -> String {
    format!(r#"{{"cents": {cents}, "order": "order-1", "ticket": "ticket-0001"}}"#)
}

#[test]
fn a_mapped_refund_is_allowed_escalated_or_denied_by_its_amount() {
    let file = file(REFUND);
    let codes = [
        ("5000", "oap.allowed"),
        ("5001", "oap.approval_required"),
        ("9001", "oap.order_balance_exceeded"),
        ("10001", "oap.limit_exceeded"),
        ("-1", "oap.invalid_context"),
        ("0.5", "oap.invalid_context"),
        ("\"6000\"", "oap.invalid_context"),
        ("null", "oap.invalid_context"),
    ];
    for (cents, code) in codes {
        assert_eq!(call(&file, "refund", &refund(cents)).code, code, "{cents}");
    }
}

#[test]
fn an_escalation_carries_the_approval_rule() {
    let decision = call(&file(REFUND), "refund", &refund("6000"));
    assert_eq!(decision.verdict, Verdict::Escalate);
    let rule = decision.approval.unwrap();
    assert_eq!((rule.group.as_deref(), rule.within), (Some("finance"), Duration::from_hours(48)));
}

#[test]
fn a_stored_policy_reads_back_with_the_same_hash_and_rule() {
    let policy = &file(REFUND).tools["refund"];
    let stored = ToolPolicy::parse(policy.text()).unwrap();
    assert_eq!((stored.hash(), stored.approval()), (policy.hash(), policy.approval()));
}

#[test]
fn an_agent_gains_no_other_tool_of_the_same_pack() {
    let file = file(&format!("{REFUND}\n[tools.refund_all]\npack = 'finance.payment.refund.v1'"));
    assert_eq!(call(&file, "refund_all", "{}").code, "oap.unknown_capability");
    assert_eq!(call(&file, "unbound", "{}").code, "oap.unknown_capability");
}

#[test]
fn a_binding_adds_rules_and_limits_to_a_built_in_pack() {
    let file = file(
        r#"
        [agents.bot]
        tools = ["fetch"]
        limits = { allowed_domains = ["good.test"], max_url_length = 20 }

        [tools.fetch]
        pack = "web.fetch.v1"
        rules = [{ condition = "len(url) > limits.max_url_length", deny_code = "shop.long_url" }]
        "#,
    );
    let code = |url| call(&file, "fetch", &format!(r#"{{"url": "{url}"}}"#)).code;
    assert_eq!(code("https://good.test/ab"), "oap.allowed");
    assert_eq!(code("https://good.test/abc"), "shop.long_url");
    assert_eq!(code("https://evil.test/abc"), "oap.domain_not_allowed");
}

#[test]
fn a_rule_cannot_take_a_code_of_the_gates_own() {
    for code in ["oap.allowed", "oap.approval_required", "permitslip.token_invalid"] {
        let text = format!("tools.t.rules = [{{ condition = 'true', deny_code = '{code}' }}]");
        let error = PolicyFile::parse(&text, "".as_ref()).unwrap_err();
        assert!(error.message.contains("a code is letters"), "{error}");
    }
}
