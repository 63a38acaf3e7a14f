//! Nothing in a shown text is hidden, and nothing in it changes meaning.

use std::borrow::Cow;

use permitslip_core::{json, visible};
use proptest::prelude::*;
use serde_json::Value;

#[test]
fn hidden_characters_are_spelt_out() {
    let cases = [
        ("\u{1b}[2J\u{9b}0m", r"\u001b[2J\u009b0m"),
        ("a\r\n\tb\0\u{7f}\u{85}", r"a\u000d\u000a\u0009b\u0000\u007f\u0085"),
        ("\u{202e}\u{2066}\u{200f}\u{61c}", r"\u202e\u2066\u200f\u061c"),
        ("\u{200b}\u{200d}\u{2060}\u{feff}\u{ad}\u{34f}", r"\u200b\u200d\u2060\ufeff\u00ad\u034f"),
        ("\u{2028}\u{2029}\u{a0}\u{3000} ", r"\u2028\u2029\u00a0\u3000 "),
        ("\u{fe0f}\u{e0100}\u{e0041}", r"\ufe0f\udb40\udd00\udb40\udc41"),
        ("\u{3164}\u{115f}\u{2800}\u{fffc}", r"\u3164\u115f\u2800\ufffc"),
        ("\u{e000}\u{ffff}\u{10ffff}", r"\ue000\uffff\udbff\udfff"),
    ];
    for (text, shown) in cases {
        assert_eq!(visible(text), shown);
    }
}

#[test]
fn ordinary_text_in_any_script_is_left_alone() {
    let texts = [
        "",
        r#"a "b" \c"#,
        "Größe e\u{301}",
        "возврат",
        "返金",
        "환불",
        "החזר",
        "استرداد",
        "वापसी",
        "😂",
    ];
    for text in texts {
        assert!(matches!(visible(text), Cow::Borrowed(same) if same == text), "{text}");
    }
}

#[test]
fn no_control_or_odd_space_survives_and_no_character_is_lost() {
    let value = Value::String(('\0'..=char::MAX).collect());
    let text = json::canonical(&value);
    let shown = visible(&text);
    assert_eq!(shown.chars().find(|&c| c.is_control() || (c.is_whitespace() && c != ' ')), None);
    assert!(json::parse(&shown).unwrap() == value);
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn shown_json_has_the_same_value_and_is_shown_unchanged(
        key in "[\\\\\"u\\p{Cf}\\p{Cc}]{0,6}",
        text in "(?s).{0,12}",
    ) {
        let value = serde_json::json!({ key: text });
        let shown = visible(&json::canonical(&value)).into_owned();
        prop_assert_eq!(serde_json::from_str::<Value>(&shown).unwrap(), value);
        prop_assert_eq!(visible(&shown), shown.as_str());
    }
}
