//! Rules that read a session's memory.

use permitslip_core::{Decision, Fact, Memory, Question, Time, Topic, Usage, Verdict, screen};
use serde_json::{Value, from_str, json};

use crate::stage::{Stage, policy, truth};

fn decide(binding: Value, args: Value, facts: &[Fact]) -> Decision {
    let stage = Stage::new(policy(binding, None).unwrap(), json!({}), args);
    let (input, mut memory) = (stage.input(), Memory::default());
    facts.iter().for_each(|fact| memory.learn(1, fact.clone()));
    let mut screened = screen(&input).unwrap();
    screened.recall(memory.answer(&screened.questions(), input.now.utc));
    screened.decide(&Usage::default())
}

fn holds(condition: &str, args: Value, facts: &[Fact]) -> bool {
    let decision = decide(json!({ "deny_when": condition }), args, facts);
    assert!(["oap.allowed", "oap.policy_denied"].contains(&&*decision.code), "{decision:?}");
    decision.verdict == Verdict::Deny
}

fn payee(json: &str, until: Option<Time>) -> Fact {
    Fact::Holds(Question { topic: Topic::Vouched("payee".into()), value: json.into() }, until)
}

#[test]
fn the_vectors_define_when_a_message_holds_a_value_whole() {
    let mut wrong = Vec::new();
    for vector in include_str!("../vectors-said.jsonl").lines() {
        let vector: Value = from_str(vector).unwrap();
        let message = [Fact::Said(vector["message"].as_str().unwrap().into())];
        for (list, expected) in [("said", true), ("not_said", false)] {
            let values = vector[list].as_array().unwrap().iter();
            let is_wrong = |x: &&Value| holds("said(x)", json!({ "x": x }), &message) != expected;
            wrong.extend(values.filter(is_wrong).map(|x| format!("{list}: {x} in {message:?}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_vectors_define_what_a_link_is() {
    let lines = include_str!("../vectors-links.jsonl").lines();
    let is_wrong = |it: &&str| {
        truth("links(text) == args.links", json!({}), from_str(it).unwrap()) != Ok(true)
    };
    assert_eq!(lines.filter(is_wrong).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn an_integer_is_said_by_its_digits_and_vouched_for_as_a_number() {
    let facts = [Fact::Said("order 81".into()), payee("7", None)];
    let of = |condition, x: Value| holds(condition, json!({ "x": x }), &facts);
    assert!(of("said(x)", json!(81)) && !of("said(x)", json!(8)));
    assert!(of("vouched('payee', x)", json!(7)) && of("vouched('payee', x)", json!(7.0)));
    assert!(!of("vouched('payee', x)", json!("7")) && !of("vouched('order', x)", json!(7)));
}

#[test]
fn a_vouch_holds_until_its_latest_end() {
    let now: Time = "2030-01-01T12:00:00Z".parse().unwrap();
    let [ended, later] = [now, Time(now.0 + 1)].map(|end| payee("7", Some(end)));
    let vouched = |facts: &[&Fact]| {
        let facts: Vec<_> = facts.iter().copied().cloned().collect();
        holds("vouched('payee', 7)", json!({}), &facts)
    };
    assert!(!vouched(&[&ended]) && vouched(&[&later]));
    assert!(vouched(&[&later, &ended]) && vouched(&[&payee("7", None), &ended]));
}

#[test]
fn what_was_forgotten_escalates_whichever_way_a_rule_reads_it() {
    let facts = [Fact::Said("pay A".into()), Fact::Incomplete(Topic::Said)];
    let verdict = |key: &str, condition| {
        decide(json!({ key: condition }), json!({ "x": "B", "all": ["A", "B"] }), &facts).verdict
    };
    for key in ["deny_when", "escalate_when"] {
        for condition in [
            "said(x)",
            "not said(x)",
            "said(x) == false",
            "if(said(x), false, false)",
            "any(it in all, not said(it))",
            "said('A') and said(x)",
        ] {
            assert_eq!(verdict(key, condition), Verdict::Escalate, "{key} = {condition}");
        }
        // The unknown part cannot change these.
        for condition in ["not (said(x) or said('A'))", "said(x) and x == 'A'"] {
            assert_eq!(verdict(key, condition), Verdict::Allow, "{key} = {condition}");
        }
    }
    assert_eq!(verdict("deny_when", "said(x) or x == 'B'"), Verdict::Deny);
}

#[test]
fn questions_past_the_limit_are_unknown_but_labels_hold() {
    let all: Vec<_> = (0..=Question::MAX_PER_DECISION).collect();
    let binding = json!({ "deny_when": "any(it in all, said(it)) or labelled('secret')" });
    let verdict = |facts| decide(binding.clone(), json!({ "all": all }), facts).verdict;
    let label = [Fact::Holds(Question::labelled("secret"), None)];
    assert_eq!([verdict(&[]), verdict(&label)], [Verdict::Escalate, Verdict::Deny]);
}

#[test]
fn a_rule_cannot_read_memory_without_a_session() {
    for condition in ["said('a')", "not vouched('payee', 1)", "labelled('secret')"] {
        let why = truth(condition, json!({}), json!({})).unwrap_err();
        assert!(why.contains("the call has no session"), "{why}");
    }
}

#[test]
fn memory_is_read_only_where_it_can_be_asked_for_in_advance() {
    for (binding, place) in [
        (json!({ "escalate_when": "labelled(name)" }), "escalate_when"),
        (json!({ "escalate_when": "vouched(kind, x)" }), "escalate_when"),
        (json!({ "escalate_when": "said(usage.today)" }), "escalate_when"),
        (json!({ "once_per": "said(x)" }), "once_per"),
        (json!({ "counters": { "n": { "when": "said(x)", "window": "day" } } }), "counters"),
        (json!({ "vouches": { "payee": "if(said(args.x), args.x, null)" } }), "vouches"),
        (json!({ "vouches": { "payee": "limits.x" } }), "vouches"),
        (json!({ "vouches": { "payee": { "value": "result", "within": "0s" } } }), "within"),
    ] {
        let error = policy(binding.clone(), None).map(drop).expect_err(&binding.to_string());
        assert!(error.path.iter().any(|key| key == place), "{binding}: {error:?}");
    }
}
