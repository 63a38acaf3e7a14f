//! The runner of cases fails when it should.

use std::fs;

use permitslip_gate::author::run_cases;

const POLICY: &str = "
[agents.bot]
tools = ['pay']
limits.cap = 9

[tools.pay]
deny_when = 'usage.today + cents > limits.cap'
escalate_when = 'cents > 5'
redact = ['pin']
counters.today = { sum = 'cents', window = 'day' }
";

/// The failure of one case, or the error of its file.
fn run(case: &str) -> Result<Option<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    let base =
        "policy = '../permitslip.toml'\nbase = { agent = 'bot', tool = 'pay', args.cents = 1 }";
    fs::create_dir(folder.path().join("cases")).unwrap();
    fs::write(folder.path().join("permitslip.toml"), POLICY).unwrap();
    fs::write(folder.path().join("cases/pay.toml"), format!("{base}\ncases = [{case}]")).unwrap();
    let mut results = run_cases(folder.path()).map_err(|error| error.message)?;
    Ok(results.remove(0).failure.map(|failure| failure.message))
}

#[test]
fn a_case_that_gets_its_decision_passes() {
    let cases = [
        "{ expect = 'Allow' }",
        "{ expect = 'escalate', rule = 'escalate_when', with.args.cents = 6 }",
        "{ expect = 'oap.policy_denied', with.usage.today = 8.5 }",
        "{ expect = 'deny', with.limits.cap = 0 }",
        "{ expect = 'oap.invalid_context', without = ['args.cents'] }",
        "{ expect = 'allow', with.args.pin = 1, redacted = { cents = 1, pin = '[redacted]' } }",
    ];
    for case in cases {
        assert_eq!(run(case), Ok(None), "{case}");
    }
}

#[test]
fn another_verdict_rule_or_masking_fails_a_case() {
    let cases = [
        ("{ expect = 'deny' }", "expected deny, but got oap.allowed"),
        ("{ expect = 'deny', rule = 'escalate_when', with.args.cents = 10 }", "another check"),
        ("{ expect = 'allow', redacted = { cents = 1 } }", "not masked"),
    ];
    for (case, cause) in cases {
        assert!(run(case).unwrap().unwrap().contains(cause), "{case}");
    }
}

#[test]
fn a_slip_in_a_case_is_an_error_and_never_a_pass() {
    let cases = [
        ("", "there are no cases"),
        ("{ expect = 'allow', with.arg.cents = 6 }", "did you mean `args`?"),
        ("{ expect = 'allow', with.usage.todya = 9 }", "did you mean `today`?"),
        ("{ expect = 'allow', with.limits.caps = 0 }", "did you mean `cap`?"),
        ("{ expect = 'allow', rule = 'deny_wen' }", "did you mean `deny_when`?"),
        ("{ expect = 'allow', without = ['args.cent'] }", "has no `args.cent`"),
    ];
    for (case, cause) in cases {
        let error = run(case).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
