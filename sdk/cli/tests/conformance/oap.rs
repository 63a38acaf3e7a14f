//! The Open Agent Passport's decision cases, by APort Technologies (MIT and Apache-2.0), and the
//! example passport and pack of "Before the Tool Call" (Uchibeke, 2026).

use std::fs;

use serde_json::{Value, json};

use crate::runner::{Folder, Ran};

fn eval(pack: &str, passport: &Value, context: &Value) -> (Value, Ran) {
    let folder = Folder::new();
    folder.write("passport.json", passport.to_string());
    let args = ["policy", "eval", "--pack", pack, "--passport", "passport.json", "--context", "-"];
    let ran = folder.feed(&args, context.to_string());
    (serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}")), ran)
}

#[test]
fn each_case_gets_its_decision_and_code() {
    let cases = fs::read_to_string(crate::data("oap").join("cases.jsonl")).unwrap();
    assert!(!cases.is_empty());
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let (got, ran) = eval(case["pack"].as_str().unwrap(), &case["passport"], &case["context"]);
        let (decision, exit) =
            if case["expect"]["allow"] == true { ("allow", 0) } else { ("deny", 3) };
        let expected = (&json!(decision), &case["expect"]["code"], exit, "");
        assert_eq!(
            (&got["decision"], &got["code"], ran.code, &*ran.stderr),
            expected,
            "{}",
            case["name"]
        );
    }
}

#[test]
fn the_papers_passport_and_pack_load_unchanged_and_are_enforced() {
    let paper = crate::data("oap").join("paper");
    let [passport, pack] = ["passport.json", "refund-pack.json"].map(|name| paper.join(name));
    let pack = pack.to_str().unwrap();
    Folder::new().run(&["policy", "lint", "--strict", pack, passport.to_str().unwrap()]).ok();

    let mut passport: Value = serde_json::from_str(&fs::read_to_string(passport).unwrap()).unwrap();
    let fetch = |url| eval("web.fetch.v1", &passport, &json!({ "url": url })).0["code"].take();
    assert_eq!(fetch("https://wiki.acme.internal"), "oap.allowed");
    assert_eq!(fetch("https://evil.test"), "oap.domain_not_allowed");

    let refund = |passport: &Value, amount, currency, reason| {
        let context = json!({ "amount": amount, "currency": currency, "reason_code": reason });
        eval(pack, passport, &context).0["code"].take()
    };
    assert_eq!(refund(&passport, 1, "USD", "late"), "oap.unknown_capability");
    passport["capabilities"] = json!([{ "id": "finance.payment.refund" }]);
    assert_eq!(refund(&passport, 1, "USD", "late"), "oap.limit_exceeded", "no cap is set");
    passport["limits"] = json!({ "max_per_tx": 5, "supported": ["USD"], "codes": ["late"] });
    assert_eq!(refund(&passport, 5, "USD", "late"), "oap.allowed");
    assert_eq!(refund(&passport, 6, "USD", "late"), "oap.limit_exceeded");
    assert_eq!(refund(&passport, 5, "EUR", "late"), "oap.currency_unsupported");
    assert_eq!(refund(&passport, 5, "USD", "whim"), "oap.blocked_pattern");
}
