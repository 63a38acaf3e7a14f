//! Arguments: their digest, their size limit, and how they travel.

use permitslip_core::Args;
use permitslip_core::json::Cause;
use serde_json::json;

fn args(text: &str) -> Args {
    Args::parse(text).unwrap()
}

#[test]
fn the_digest_covers_the_recipe_and_the_canonical_text() {
    // From `printf 'permitslip/jcs-int64/1\n{"a":10,"b":"é"}' | sha256sum`.
    let expected = "9b2f8f71098af20d3eba999fa270e9c87ffa00918ee39fc9828c9bd428ac8c7a";
    assert_eq!(args(r#"{ "b": "\u00e9", "a": 1e1 }"#).digest().to_string(), expected);
}

#[test]
fn arguments_are_equal_only_when_their_values_are() {
    assert_eq!(args("{ }"), Args::empty());
    let pairs = [("9007199254740993", "9007199254740992"), ("1", r#""1""#), ("[1,2]", "[2,1]")];
    for (one, other) in pairs {
        assert_ne!(args(one), args(other));
    }
}

#[test]
fn the_size_limit_is_exact() {
    let of_size = |bytes: usize| format!("\"{}\"", "a".repeat(bytes - 2));
    assert_eq!(args(&of_size(Args::MAX_BYTES)).text().len(), Args::MAX_BYTES);
    // In the second text the limit falls inside a character.
    for text in [of_size(Args::MAX_BYTES + 1), "返".repeat(Args::MAX_BYTES)] {
        assert_eq!(Args::parse(&text).unwrap_err().cause, Cause::TooLarge(Args::MAX_BYTES));
    }
}

#[test]
fn a_short_text_whose_canonical_form_is_too_large_is_refused() {
    let text = format!("[{}0]", "1e20,".repeat(Args::MAX_BYTES / 20));
    assert_eq!(Args::parse(&text).unwrap_err().cause, Cause::TooLarge(Args::MAX_BYTES));
}

#[test]
fn arguments_travel_as_a_string_and_are_read_strictly_on_arrival() {
    let sent = args(r#"{"order": 18446744073709551615, "rate": 0.1}"#);
    let wire = serde_json::to_value(&sent).unwrap();
    assert_eq!(wire, json!(r#"{"order":18446744073709551615,"rate":0.1}"#));
    assert_eq!(serde_json::from_value::<Args>(wire).unwrap().value(), sent.value());
    for refused in [json!(r#"{"a":1,"a":2}"#), json!({ "a": 1 })] {
        assert!(serde_json::from_value::<Args>(refused).is_err());
    }
}

#[test]
fn the_stand_in_for_unreadable_text_is_short_and_can_be_read_back() {
    assert_eq!(Args::unreadable("{\"a\":\n").value(), "{\"a\":\n");
    let long = Args::unreadable(&"\0返".repeat(Args::MAX_BYTES));
    assert_eq!(long.value(), &json!("\0返".repeat(2048)));
    assert_eq!(args(long.text()), long);
}
