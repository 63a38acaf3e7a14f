//! The parser and the writer against an independent RFC 8785 library and `serde_json`.

use permitslip_core::json::{Cause, canonical, parse};
use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
use proptest::prelude::*;
use serde_json::Value;

/// Past this, the RFC rounds integers and this project does not.
const EXACT: i64 = 1 << 53;

fn float() -> impl Strategy<Value = f64> {
    prop_oneof![POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO, -1e6..1e6, -1e22..1e22]
}

fn value() -> impl Strategy<Value = Value> {
    // Controls, and both sides of the surrogates, where UTF-16 and UTF-8 sort differently.
    let text = || prop_oneof!["(?s).{0,8}", "[\\x00-\\x22\\\\a\u{d7ff}\u{e000}\u{ffff}😀]{0,3}"];
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        (-EXACT..=EXACT).prop_map(Value::from),
        float().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    let (leaf, text) = (leaf.boxed(), text().boxed());
    leaf.prop_recursive(4, 32, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((text.clone(), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn documents_get_the_text_that_the_independent_library_gives(value in value()) {
        let expected = serde_json_canonicalizer::to_string(&value).unwrap();
        let read = parse(&format!("{value:#}")).unwrap();
        prop_assert_eq!(canonical(&read), expected.as_str());
        prop_assert_eq!(parse(&expected).unwrap(), read);
    }

    #[test]
    fn no_float_changes_on_its_way_through(float in float()) {
        let text = canonical(&parse(&format!("{float:e}")).unwrap());
        prop_assert_eq!(text.parse::<f64>().unwrap(), float);
        prop_assert_eq!(text, serde_json_canonicalizer::to_string(&float).unwrap());
    }

    #[test]
    fn literals_of_17_digits_round_as_the_rfc_says(
        literal in "-?[1-9]\\.[0-9]{1,16}e(-[0-9]{1,2}|[0-9]|1[0-4]|[2-9][0-9])",
    ) {
        let expected = serde_json_canonicalizer::pipe(&literal).unwrap();
        prop_assert_eq!(canonical(&parse(&literal).unwrap()), expected);
    }

    #[test]
    fn an_integer_is_exact_wherever_its_point_is_put(
        integer in prop_oneof![any::<i64>().prop_map(i128::from), any::<u64>().prop_map(i128::from)],
        shift in 0..25usize,
    ) {
        let (sign, digits) = (if integer < 0 { "-" } else { "" }, integer.abs().to_string());
        let zeros = "0".repeat(shift);
        let left = format!("{sign}0.{zeros}{digits}e{}", shift + digits.len());
        for literal in [left, format!("{integer}{zeros}.0e-{shift}")] {
            prop_assert_eq!(canonical(&parse(&literal).unwrap()), integer.to_string());
        }
    }

    #[test]
    fn a_damaged_document_is_json_exactly_when_serde_json_says_so(
        value in value(),
        at in any::<prop::sample::Index>(),
        put in r#"[\[\]{},:"\\0-9eu.+ -]{0,2}"#,
    ) {
        let mut characters: Vec<char> = value.to_string().chars().collect();
        let at = at.index(characters.len());
        characters.splice(at..=at, put.chars());
        let text = String::from_iter(characters);
        let theirs = serde_json::from_str::<Value>(&text);
        match parse(&text).map_err(|error| error.cause) {
            Err(Cause::DuplicateKey(_) | Cause::TooPrecise | Cause::OutOfRange) => {}
            ours => prop_assert_eq!(ours.is_ok(), theirs.is_ok(), "{}", text),
        }
    }
}
