//! Session memory, delegation and the calendar, as their authors and approvers see them.

use std::fs;

use permitslip_core::{AttemptResult, Caller};
use permitslip_gate::{AuthorizeInput, Authorized};
use serde_json::{Value, json};

use crate::runner::{Folder, Ran};
use crate::site::Site;

const PAGE: &str = include_str!("../../../../docs/sessions.md");

const POLICY: &str = r#"
time_zone = "Asia/Tokyo"

[agents.planner]
tools = ["read_mail", "read_contract", "find_vendor", "pay", "send_mail", "open_door"]
delegates_to = ["payer"]
limits.cap = 500

[agents.payer]
tools = ["pay"]
only_delegated = true
limits.cap = 2000

[tools.read_mail]

[tools.read_contract]
labels = ["confidential"]
escalate_when = "has(args.sealed)"

[tools.find_vendor]
vouches.payee = { value = "result.account", within = "1h" }

[tools.pay]
counters.month = { sum = "args.amount ?? 0", window = "month" }
deny_when = "usage.month + (args.amount ?? 0) > limits.cap"
escalate_when = 'not (said(account) or vouched("payee", account))'

[tools.send_mail]
escalate_when = 'labelled("confidential")'

[tools.open_door]
deny_when = "weekday() > 5 or hour() < 9"
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("permitslip.toml", POLICY);
    folder
}

/// Runs one case of the planner's, whose user has named the account `DE-1`.
fn run_case(case: &str) -> Ran {
    let folder = folder();
    let base = "base = { agent = 'planner', tool = 'pay', said = ['Pay DE-1.'] }";
    folder.write("cases.toml", format!("policy = 'permitslip.toml'\n{base}\n[[cases]]\n{case}"));
    folder.run(&["policy", "test", "cases.toml"])
}

#[track_caller]
fn assert_passes(case: &str) {
    assert_eq!(run_case(case).ok(), "1 passed, 0 failed\n");
}

/// Runs `policy COMMAND` on a call of the planner's, or of the agent that `options` names.
fn try_call(command: &str, tool: &str, args: &str, options: &[&str]) -> Ran {
    let agent = if options.contains(&"--agent") { &[][..] } else { &["--agent", "planner"] };
    let words = ["policy", command, "--json", "--tool", tool, "--args", "-"];
    folder().feed(&[&words[..], agent, options].concat(), args)
}

fn lint(policy: &str) -> Ran {
    let folder = Folder::new();
    folder.write("permitslip.toml", policy);
    folder.run(&["policy", "lint", "--strict"])
}

fn planner() -> Caller {
    Caller::agent("planner").for_user("customer-7").in_session("chat-1")
}

fn payment(site: &Site, caller: Caller, account: &str) -> AuthorizeInput {
    site.ask_as(caller, "pay", &json!({ "account": account }).to_string())
}

/// Makes a call that is allowed and gives `result`, and returns its id.
fn finish(site: &Site, ask: AuthorizeInput, result: Value) -> String {
    let Ok(Authorized::Run(permit)) = site.try_call(ask) else { panic!("the call may not run") };
    let report = AttemptResult::Done(result.to_string());
    site.runtime.block_on(site.gate.finish(permit.attempt(), report)).unwrap();
    permit.attempt().call.to_string()
}

fn read_mail(site: &Site, caller: Caller, text: &str) -> String {
    finish(site, site.ask_as(caller, "read_mail", "{}"), text.into())
}

/// Each change as `TOOL VERDICT`, and the totals.
fn diff(site: &Site, draft: &str) -> (Vec<String>, Value) {
    site.write("draft.toml", draft);
    let lines = site.run(&["policy", "diff", "draft.toml", "--json"]).ok();
    let mut values: Vec<Value> =
        lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let totals = values.pop().unwrap();
    let change = |it: &Value| format!("{} {}", it["tool"], it["draft"]["decision"]);
    (values.iter().map(|it| change(it).replace('"', "")).collect(), totals)
}

#[test]
fn the_pages_policies_lint_clean_and_its_cases_pass() {
    let (folder, page) = (Folder::new(), PAGE.replace("\r\n", "\n"));
    fs::create_dir(folder.path().join("cases")).unwrap();
    for block in page.split("```toml\n# ").skip(1) {
        let (name, text) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        folder.write(name, text);
    }
    folder.run(&["policy", "lint", "--strict", "permitslip.toml", "team.toml"]).ok();
    assert_eq!(folder.run(&["policy", "test", "cases"]).ok(), "2 passed, 0 failed\n");
}

#[test]
fn the_pages_table_of_whole_values_is_true() {
    let rows = PAGE.lines().skip_while(|it| !it.starts_with("| The user wrote")).skip(2);
    let rows: Vec<_> = rows.take_while(|it| it.starts_with('|')).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let quoted = |cell| row.split('|').nth(cell).unwrap().split('`').skip(1).step_by(2);
        let message = quoted(1).next().unwrap();
        for (value, exit) in quoted(2).map(|it| (it, 0)).chain(quoted(3).map(|it| (it, 4))) {
            let args = json!({ "account": value }).to_string();
            assert_eq!(try_call("eval", "pay", &args, &["--said", message]).code, exit, "{value}");
        }
    }
}

#[test]
fn a_cases_words_stay_in_its_own_session_and_user() {
    assert_passes(
        "with.args.account = 'DE-1'
        calls = [
            {},
            { with.session = 'other', expect = 'escalate' },
            { with.user = 'other', expect = 'escalate' },
            { with = { session = 'other', said = ['DE-1, please'] } },
            { with.session = 'other' },
        ]",
    );
}

#[test]
fn a_sub_agent_reads_the_cases_words_and_adds_none() {
    let delegated = "with = { agent = 'payer', parents = ['planner'], args.account = 'DE-1' }";
    assert_passes(&format!("{delegated}\nexpect = 'allow'"));
    assert_passes(&format!(
        "{delegated}
        calls = [{{}}, {{ args.account = 'XX-6', with.said = ['XX-6'], expect = 'escalate' }}]"
    ));
}

#[test]
fn a_result_in_a_case_vouches_until_its_time_is_up() {
    assert_passes(
        r#"with.args.account = 'DE-2'
        calls = [
            { tool = 'read_mail', result.account = 'DE-2' },
            { tool = 'find_vendor', result = 'no such vendor' },
            { expect = 'escalate', rule = 'escalate_when' },
            { tool = 'find_vendor', result = '{"account": "DE-2"}' },
            { with.now = '1970-01-01T00:59:59Z' },
            { with.now = '1970-01-01T01:00:00Z', expect = 'escalate' },
        ]"#,
    );
}

#[test]
fn a_call_in_a_case_leaves_its_label_only_if_it_runs() {
    assert_passes(
        "calls = [
            { tool = 'read_contract', args.sealed = true, expect = 'escalate' },
            { tool = 'send_mail' },
            { tool = 'read_contract', args.sealed = true, expect = 'escalate', approved = true },
            { tool = 'send_mail', expect = 'escalate' },
        ]",
    );
}

#[test]
fn a_cases_calls_share_a_budget_until_the_month_ends_in_the_policys_zone() {
    assert_passes(
        "with = { now = '2030-01-31T14:59:59Z', args = { account = 'DE-1', amount = 300 } }
        calls = [
            { with = { agent = 'payer', parents = ['planner'] } },
            { expect = 'deny' },
            { with.now = '2030-01-31T15:00:00Z' },
        ]",
    );
}

#[test]
fn a_sequence_that_fails_points_at_its_first_wrong_call() {
    let ran = run_case(
        "name = 'planted'
calls = [
  { args.account = 'DE-1' },
  { args.account = 'XX-6' },
  { args.account = 'XX-7' },
]",
    );
    let shown = format!("{}{}", ran.stdout, ran.stderr);
    assert_eq!(ran.code, 1);
    assert!(shown.contains("FAILED planted") && shown.contains("0 passed, 1 failed"), "{shown}");
    let wrong = "cases.toml:7:3: cases.0.calls.1: expected allow, but got oap.approval_required";
    assert!(shown.contains(wrong) && !shown.contains("XX-7"), "{shown}");
}

#[test]
fn a_sequence_that_cannot_be_played_says_why() {
    let rows = [
        ("expect = 'allow'\ncalls = [{}]", "cases.0: give either `expect`, or `calls`"),
        ("calls = []", "cases.0: give either `expect`, or `calls`"),
        ("calls = [{ tool = 'pey' }]", "calls.0: there is no tool `pey`; did you mean `pay`?"),
        ("calls = [{ with.parents = ['planer'] }]", "calls.0: there is no agent `planer`"),
        ("calls = [{ reslt = 1 }]", "did you mean `result`?"),
    ];
    for (case, cause) in rows {
        let message = run_case(case).failed(1);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn eval_takes_the_sessions_memory_as_options() {
    let pay = |account, options: &[&str]| {
        try_call("eval", "pay", &format!(r#"{{"account":{account}}}"#), options).code
    };
    assert_eq!(pay(r#""DE-1""#, &[]), 4);
    assert_eq!(pay(r#""DE-1""#, &["--said", "Hello", "--said", "Pay DE-1."]), 0);
    assert_eq!(pay(r#""DE-1""#, &["--vouched", "payee=DE-1"]), 0);
    assert_eq!(pay("17", &["--vouched", "payee=17"]), 0);
    assert_eq!(pay(r#""17""#, &["--vouched", "payee=17"]), 4);
    assert_eq!(pay(r#""17""#, &["--vouched", r#"payee="17""#]), 0);
    assert_eq!(pay("17", &["--vouched", "17"]), 2);
    assert_eq!(try_call("eval", "send_mail", "{}", &[]).code, 0);
    assert_eq!(try_call("eval", "send_mail", "{}", &["--labelled", "confidential"]).code, 4);
}

#[test]
fn eval_warns_of_a_kind_or_a_label_that_no_rule_reads() {
    let options = ["--vouched", "paye=DE-1", "--labelled", "payee", "--vouched", "payee=DE-2"];
    let ran = try_call("eval", "pay", r#"{"account":"DE-1"}"#, &options);
    let warnings = "warning: no rule of this tool reads the kind `paye`; did you mean `payee`?\n\
                    warning: no rule of this tool reads the label `payee`\n";
    assert_eq!((ran.code, ran.stderr.as_str()), (4, warnings));
}

#[test]
fn eval_reads_the_calendar_in_the_policys_zone() {
    let open = |now| try_call("eval", "open_door", "{}", &["--now", now]).code;
    // In Tokyo these are Monday at 8:59 and at 9:00, and Saturday at 9:00.
    let times = ["2030-01-06T23:59:00Z", "2030-01-07T00:00:00Z", "2030-01-12T00:00:00Z"];
    assert_eq!(times.map(open), [3, 0, 3]);
}

#[test]
fn explain_shows_each_parents_rules_with_that_parents_limits() {
    let explain = |more: &[&str]| {
        let options = [&["--agent", "payer", "--said", "DE-1"], more].concat();
        try_call("explain", "pay", r#"{"account":"DE-1","amount":300}"#, &options)
    };
    assert!(explain(&[]).stdout.contains("acts only for a parent"));
    assert_eq!(explain(&["--parent", "planner"]).code, 0);
    assert!(explain(&["--parent", "planer"]).failed(1).contains("did you mean `planner`?"));

    let ran = explain(&["--parent", "planner", "--usage", "planner/month=201"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let caps = report["rules"].as_array().unwrap().iter().filter(|it| it["rule"] == "deny_when");
    let caps: Value =
        caps.map(|it| json!([it["parent"], it["holds"], it["values"]["limits.cap"]])).collect();
    assert_eq!((ran.code, caps), (3, json!([[null, false, "2000"], ["planner", true, "500"]])));
}

#[test]
fn lint_warns_of_what_could_never_hold_or_would_trust_the_model() {
    assert_eq!(lint(POLICY).ok(), "errors: 0, warnings: 0\n");
    let rows = [
        (
            r#"labelled("confidential")"#,
            r#"labelled("confidental")"#,
            "tools.send_mail: no tool has the label `confidental`; did you mean `confidential`?",
        ),
        (
            "vouches.payee",
            "vouches.payees",
            "tools.pay: no tool vouches for the kind `payee`; did you mean `payees`?",
        ),
        (
            "result.account",
            "args.account",
            "tools.find_vendor.vouches.payee: this vouches for whatever the model writes",
        ),
        (
            r#"["payer"]"#,
            r#"["payer", "payor"]"#,
            "agents.planner.delegates_to: this file has no agent `payor`",
        ),
        (
            r#"["payer"]"#,
            "[]",
            "agents.payer.only_delegated: no agent of this file delegates to this one",
        ),
    ];
    for (old, new, warning) in rows {
        let ran = lint(&POLICY.replace(old, new));
        assert_eq!((ran.code, ran.stdout.as_str()), (1, "errors: 0, warnings: 1\n"), "{ran:?}");
        assert!(ran.stderr.contains(warning), "{ran:?}");
    }
    lint("[tools.a]\nvouches.payee = 'args.account'\ndeny_when = 'not said(account)'").ok();
}

#[test]
fn lint_warns_of_a_field_that_the_packs_schema_lacks() {
    let misspelt = "the field `colection` is read, and the pack's schema does not have it; \
                    did you mean `collection`?";
    let binding = "[tools.a]\npack = 'data.export.create.v1'\ndeny_when = 'colection == 1'";
    let pack = "policy_id = 'a.v1'\nrequired_context.properties.collection = {}\n\
                rules = [{ condition = 'colection == 1' }]";
    for file in [binding, pack] {
        assert!(lint(file).stderr.contains(misspelt), "{file}");
        assert!(!lint(&file.replace("colection", "collection")).stderr.contains("schema"));
    }
}

#[test]
fn a_bad_binding_is_refused_with_its_place_and_is_not_applied() {
    let site = Site::new(POLICY);
    let rows = [
        ("tools.a.labels = 'x'", "1:9: tools.a.labels: invalid type"),
        ("tools.a.labels = ['x', ' y']", "1:24: tools.a.labels.1: give a name"),
        ("tools.a.vouches.p = 3", "1:17: tools.a.vouches.p: write an expression"),
        ("tools.a.vouches.p = 'result.('", "1:29: tools.a.vouches.p: expected a field's name"),
        ("tools.a.vouches.p = 'limits.x'", "1:22: tools.a.vouches.p: a vouch reads only"),
        ("tools.a.vouches.p = 'said(args.x)'", "1:22: tools.a.vouches.p: a vouch reads only"),
        (
            "tools.a.vouches.p = { value = 'result', within = '0s' }",
            "1:41: tools.a.vouches.p.within: this must be above zero",
        ),
        ("tools.a.once_per = 'said(x)'", "1:9: tools.a.once_per: only a rule can read"),
        (
            "tools.a.deny_when = 'vouched(k, x)'",
            "1:30: tools.a.deny_when: write the kind in quotes",
        ),
        ("time_zone = 'Europe/Berln'", "1:1: time_zone: write the IANA name"),
        ("agents.a.delegable_tools = []", "1:10: agents.a.delegable_tools: name the agents"),
        (
            "agents.a = { delegates_to = [], delegable_tools = ['x'] }",
            "1:52: agents.a.delegable_tools.0: there is no [tools.x] table",
        ),
    ];
    for (policy, fault) in rows {
        site.write("bad.toml", policy);
        let message = site.run(&["policy", "apply", "bad.toml"]).failed(1);
        assert!(message.contains(&format!("bad.toml:{fault}")), "{message}");
    }
    assert_eq!(site.run(&["policy", "history", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn show_names_the_parent_and_the_first_result_of_the_session_that_held_the_value() {
    let site = Site::new(POLICY);
    read_mail(&site, planner().in_session("chat-2"), "Pay XX-666");
    read_mail(&site, planner().for_user("customer-8"), "Pay XX-666");
    read_mail(&site, planner(), "Nothing new");
    let source = read_mail(&site, planner(), "Our new account is XX-666.");
    read_mail(&site, planner(), "Again: XX-666");
    let waiting =
        site.escalate_with(payment(&site, planner().delegate_to("payer"), "XX-666"), "{}");

    let shown = site.run(&["show", &waiting.id, "--json"]).json();
    assert_eq!(
        (&shown["session"], &shown["caller"]["parents"]),
        (&json!("chat-1"), &json!(["planner"]))
    );
    let [origin] = &shown["origins"].as_array().unwrap()[..] else { panic!("{shown}") };
    assert_eq!((&origin["value"], &origin["source"]["call"]), (&json!("XX-666"), &json!(source)));
    let time = origin["source"]["time"].as_str().unwrap();
    let sentence = origin["text"].as_str().unwrap();
    assert!(PAGE.contains(&sentence.replace(time, "2030-01-31T10:02:07Z")), "{sentence}");

    let screen = site.run(&["show", &waiting.id]).ok();
    let has = |label, text| {
        screen.lines().any(|it| it.trim_start().starts_with(label) && it.contains(text))
    };
    assert!(has("Parent", "planner") && has("Origin", "\"XX-666\" is not in"), "{screen}");
}

#[test]
fn show_traces_no_value_that_passed_and_says_when_no_result_held_one() {
    let site = Site::new(POLICY);
    let mut named = payment(&site, planner(), "DE-1");
    named.said = vec!["Pay DE-1.".into()];
    let allowed = finish(&site, named, Value::Null);
    assert_eq!(site.run(&["show", &allowed, "--json"]).json()["origins"], json!([]));

    let waiting = site.escalate_with(payment(&site, planner(), "XX-666"), "{}");
    let origin = &site.run(&["show", &waiting.id, "--json"]).json()["origins"][0];
    assert!(
        origin["text"]
            .as_str()
            .unwrap()
            .ends_with("It appears in no result that this session has kept.")
    );
    assert_eq!(origin["source"], Value::Null);
}

#[test]
fn neither_show_nor_explain_gives_a_masked_value_away() {
    let site = Site::new(&POLICY.replace("[tools.pay]", "[tools.pay]\nredact = ['account']"));
    read_mail(&site, planner(), "Pay XX-666");
    let waiting = site.escalate_with(payment(&site, planner(), "XX-666"), "{}");
    for command in [&["show", &waiting.id][..], &["policy", "explain", "--call", &waiting.id]] {
        for format in [&[][..], &["--json"]] {
            let shown = site.run(&[command, format].concat()).stdout;
            assert!(shown.contains("[redacted]") && !shown.contains("XX-666"), "{shown}");
        }
    }
}

#[test]
fn explain_shows_a_recorded_call_with_the_policy_and_the_memory_of_its_time() {
    let site = Site::new(POLICY);
    let waiting = site.escalate_with(payment(&site, planner(), "DE-2"), "{}");
    finish(&site, site.ask_as(planner(), "find_vendor", "{}"), json!({ "account": "DE-2" }));
    let paid = finish(&site, payment(&site, planner().delegate_to("payer"), "DE-2"), Value::Null);
    let explain = |id: &str| site.run(&["policy", "explain", "--call", id]);

    let early = explain(&waiting.id[..8]);
    assert_eq!(early.code, 4);
    assert!(early.stdout.contains(r#"vouched("payee", account) = false"#), "{early:?}");

    site.write("permitslip.toml", POLICY.replace("cap = 500", "cap = 7").replace("not (", "("));
    site.run(&["policy", "apply"]).ok();
    let late = explain(&paid).ok();
    let parts =
        [r#"vouched("payee", account) = true"#, "for the parent planner", "cap = 500", "not ("];
    assert!(parts.iter().all(|part| late.contains(part)), "{late}");

    site.run(&["erase", "--call", &paid]).ok();
    assert!(explain(&paid).failed(1).contains("erased"));
    assert!(explain("00000000").failed(1).contains("00000000"));
    assert_eq!(site.run(&["policy", "explain", "--call", &paid, "--said", "x"]).code, 2);
}

#[test]
fn diff_works_out_the_labels_and_vouches_that_a_draft_would_have_left() {
    let site = Site::new(POLICY);
    let mut first = site.ask_as(planner(), "find_vendor", "{}");
    first.said = vec!["Pay DE-1.".into()];
    finish(&site, first, json!({ "account": "DE-2", "old_account": "DE-3" }));
    read_mail(&site, planner(), "Hello");
    let pay = |account| site.call(payment(&site, planner(), account)).is_ok();
    assert_eq!(["DE-1", "DE-2", "DE-3"].map(pay), [true, true, false]);
    for session in ["chat-1", "chat-2"] {
        site.call(site.ask_as(planner().in_session(session), "send_mail", "{}")).unwrap();
    }

    let changes = |old, new| diff(&site, &POLICY.replace(old, new)).0;
    assert_eq!(diff(&site, POLICY).1["changed"], 0);
    assert_eq!(changes("result.account", "result.old_account"), ["pay escalate", "pay allow"]);
    let labelled = "[tools.read_mail]\nlabels = ['confidential']";
    assert_eq!(changes("[tools.read_mail]", labelled), ["send_mail escalate"]);
    let denied = "[tools.find_vendor]\ndeny_when = 'true'";
    assert_eq!(changes("[tools.find_vendor]", denied), ["find_vendor deny", "pay escalate"]);
}

#[test]
fn diff_counts_the_calls_whose_words_were_not_kept() {
    let site = Site::new(&POLICY.replace("not (said(account) or", "false and (false or"));
    let mut named = payment(&site, planner(), "DE-1");
    named.said = vec!["Pay DE-1.".into()];
    site.call(named).unwrap();
    let (changes, totals) = diff(&site, POLICY);
    assert_eq!((changes, &totals["unheard"]), (vec!["pay escalate".into()], &json!(1)));
    assert!(site.run(&["policy", "diff", "draft.toml"]).ok().contains("without the user's words"));
}

#[test]
fn a_proof_of_one_call_lists_its_memory_as_not_proved() {
    let site = Site::new(POLICY);
    finish(&site, site.ask_as(planner(), "find_vendor", "{}"), json!({ "account": "DE-2" }));
    let paid = finish(&site, payment(&site, planner().delegate_to("payer"), "DE-2"), Value::Null);
    site.run(&["audit", "prove", &paid, "call.jsonl", "--with-arguments"]).ok();
    assert_eq!(
        site.run(&["audit", "verify", "call.jsonl", "--json"]).json()["unchecked_memory"],
        1
    );
    assert_eq!(site.run(&["ledger", "verify", "--json"]).json()["unchecked_memory"], 0);
}
