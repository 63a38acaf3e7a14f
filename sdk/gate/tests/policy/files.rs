//! Policy files and packs as people write them, and the errors that they get.

use std::fs;
use std::path::Path;

use permitslip_core::Passport;
use permitslip_gate::author::{Format, lint};
use permitslip_gate::{PolicyFile, check_limits};
use serde_json::{Value, json};

use crate::bindings::REFUND;
use crate::{call, file};

fn error(text: &str) -> String {
    PolicyFile::parse(text, Path::new(".")).unwrap_err().to_string()
}

#[test]
fn the_way_a_file_is_saved_changes_no_hash() {
    let clean =
        "[agents.bot]\ntools = ['a', 'b']\n[tools.a]\ndeny_when = '''\nx\nor y'''\n[tools.b]\n";
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("['a', 'b']", "[ \"b\",\n\n\t\"a\", ] # 주석"),
        "tools = { b = { approval.within = '1 Day' }, a.deny_when = \"x\\nor y\" }\nagents.bot.tools = ['a', 'b']".into(),
    ];
    for text in variants {
        assert_eq!(file(&text).digest(), file(clean).digest(), "{text}");
    }
}

#[test]
fn editing_one_tool_leaves_the_hash_of_another_alone() {
    let [before, after] =
        ["1", "2"].map(|cap| file(&format!("[tools.a]\n[tools.b]\ndeny_when = 'n > {cap}'")));
    assert_eq!(before.tools["a"].hash(), after.tools["a"].hash());
    assert_ne!(before.tools["b"].hash(), after.tools["b"].hash());
    assert_ne!(before.digest(), after.digest());
}

#[test]
fn an_error_in_a_rule_points_at_its_characters() {
    let expected = "\
permitslip.toml:3:24: tools.배포.deny_when: this is text, where a number is needed
    deny_when = \"é > 1 + 2*'3'\"
                           ^^^";
    assert_eq!(error("\r\n[tools.\"배포\"]\r\ndeny_when = \"é > 1 + 2*'3'\""), expected);
}

#[test]
fn a_slip_in_a_policy_file_is_an_error_with_its_line_and_a_fix() {
    let slips = [
        ("escalate_when", "escalate_wen", ":8:1:", "did you mean `escalate_when`?"),
        ("[agents.bot]", "[agent.bot]", ":2:2:", "did you mean `agents`?"),
        ("[\"refund\"]", "[\"refnud\"]", ":3:10:", "did you mean `refund`?"),
        ("refund.v1", "refunds.v1", ":7:1:", "did you mean `finance.payment.refund.v1`?"),
        ("daily_cap", "dialy_cap", ":4:52:", "did you mean `daily_cap`?"),
        ("20000", "inf", ":4:52:", "finite"),
        ("20000", "'20,000'", ":4:52:", "where a number is needed"),
        ("amount > 5000", "amuont > 5000", ":8:18:", "did you mean `amount`?"),
        ("amount > 5000", "cents > 5000", ":8:18:", "write `args.cents`"),
        ("order_total_minor", "order_total", ":20:1:", "did you mean `order_total_minor`?"),
        ("order_id = ", "# ", ":12:", "the pack also needs `order_id`"),
        ("{ value = \"USD\" }", "'USD'", ":14:13:", "{ value = \"USD\" }"),
        ("2 days", "2 months", ":9:33:", "units up to weeks"),
        ("within = \"2 days\"", "quorum = 0", ":9:33:", "at least one person"),
        ("once_per = \"args.ticket\"", "once_per = args", ":10:12:", "quote"),
        ("tools = ", "expires_at = '1/2/2030'\ntools = ", ":3:1:", "a date"),
    ];
    for (from, to, place, fix) in slips {
        let error = error(&REFUND.replace(from, to));
        assert!(error.contains(place) && error.contains(fix), "{to}: {error}");
    }
}

#[test]
fn a_limit_of_a_tool_that_the_agent_lacks_is_an_error() {
    let text = "[agents.bot]\ntools = ['a']\nlimits.allow_pii = false\n[tools.a]";
    assert!(error(text).contains("agents.bot.limits.allow_pii: no rule enforces this limit"));
}

#[test]
fn an_agent_expires_at_a_date_however_it_is_typed() {
    for (date, code) in [
        ("2030-01-01", "oap.passport_expired"),
        ("'2030-01-02'", "oap.allowed"),
        ("2030-01-01 13:00:00+02:00", "oap.passport_expired"),
    ] {
        let file = file(&format!("[agents.bot]\ntools = ['a']\nexpires_at = {date}\n[tools.a]"));
        assert_eq!(call(&file, "a", "{}").code, code, "{date}");
    }
}

#[test]
fn a_users_pack_is_found_beside_the_file_and_its_errors_point_into_it() {
    let folder = tempfile::tempdir().unwrap();
    let load = |name: &str, pack: &str| {
        let policy =
            format!("[agents.bot]\ntools = ['a']\nlimits.cap = 5\n[tools.a]\npack = '{name}'");
        fs::write(folder.path().join(name), pack).unwrap();
        fs::write(folder.path().join("permitslip.toml"), policy).unwrap();
        PolicyFile::load(&folder.path().join("permitslip.toml"))
    };
    let as_toml = "policy_id = 'shop.v1'\n[[rules]]\ncondition = 'n > limits.cap'";
    let as_json = "{\"$schema\": \"a\", \"policy_id\": \"shop.v1\",\n\"rules\": [{\"condition\": \"n > limits.cap\"}]}";
    let (one, other) = (load("a.toml", as_toml).unwrap(), load("a.JSON", as_json).unwrap());
    assert_eq!(one.digest(), other.digest());
    assert_eq!(call(&one, "a", r#"{"n": 6}"#).code, "oap.policy_denied");
    for (name, text, place) in
        [("a.toml", as_toml, "a.toml:3:16:"), ("a.json", as_json, "a.json:2:28:")]
    {
        let error = load(name, &text.replace('>', "=")).unwrap_err().to_string();
        assert!(error.contains(place), "{error}");
    }
}

#[test]
fn an_issued_passport_may_set_the_limits_of_any_built_in_pack_and_no_others() {
    let check = |limits: Value| {
        let passport = json!({ "agent_id": "bot", "status": "active", "limits": limits });
        check_limits(&Passport::parse(&passport.to_string()).unwrap(), &[]).map_err(|it| it.message)
    };
    assert_eq!(
        check(json!({ "allow_pii": false, "web": { "fetch": { "allowed_domains": [] } } })),
        Ok(())
    );
    let slips = [
        (json!({ "alowed_domains": [] }), "did you mean `allowed_domains`?"),
        (json!({ "data.exprot": { "max_rows": 1 } }), "did you mean `data.export`?"),
        (json!({ "web.fetch": { "max_rows": 1 } }), "limits.web.fetch.max_rows: no rule"),
        (json!({ "colour": "red" }), "limits.colour: no rule"),
        (json!({ "zzz": { "max_rows": 1 } }), "no rule"),
    ];
    for (limits, fix) in slips {
        let message = check(limits).unwrap_err();
        assert!(message.contains(fix), "{message}");
    }
}

#[test]
fn lint_says_when_the_model_supplies_a_claim() {
    let folder = tempfile::tempdir().unwrap();
    let warnings = |text: &str| {
        fs::write(folder.path().join("a.toml"), text).unwrap();
        lint(&folder.path().join("a.toml"), &[])
            .unwrap()
            .into_iter()
            .map(|it| it.message)
            .collect::<Vec<_>>()
    };
    assert_eq!(warnings(REFUND), [""; 0]);
    let mapped = warnings(&REFUND.replace("facts.total", "facts.total ?? args.total"));
    assert!(
        matches!(&mapped[..], [one] if one.starts_with("tools.refund.context.order_total_minor"))
    );
    assert!(
        warnings("tools.a.pack = 'data.export.create.v1'")[0]
            .contains("`estimated_rows`, `include_pii`")
    );
}

#[test]
fn the_schemas_accept_real_files_and_refuse_an_unknown_key() {
    let cases = include_str!("../../../../policies/cases/web.fetch.v1.toml");
    let packs = permitslip_policies::PACKS.iter().map(|(_, text)| (Format::Pack, *text));
    for (format, text) in packs.chain([(Format::Policy, REFUND), (Format::Cases, cases)]) {
        let schema = jsonschema::validator_for(&format.schema()).unwrap();
        let mut value: Value = toml::from_str(text).unwrap();
        schema.validate(&value).unwrap();
        value["unknown"] = 1.into();
        assert!(!schema.is_valid(&value));
    }
}
