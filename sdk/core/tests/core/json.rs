//! What the strict parser reads, what it refuses and where, and the text that comes out.

use permitslip_core::json::{Cause, MAX_DEPTH, canonical, parse};
use serde_json::{Value, json};

#[track_caller]
fn rewritten(text: &str) -> String {
    canonical(&parse(text).unwrap())
}

#[track_caller]
fn cause(text: &str) -> Cause {
    parse(text).expect_err(text).cause
}

/// Each spelling has the value and the text of `expected`.
#[track_caller]
fn assert_one_number(expected: &str, spellings: &[&str]) {
    for spelling in spellings {
        assert_eq!(rewritten(spelling), expected, "{spelling}");
        assert_eq!(parse(spelling), parse(expected), "{spelling}");
    }
}

#[test]
fn every_spelling_of_an_integer_is_that_integer() {
    assert_one_number("10", &["10", "10.0", "1e1", "1E+1", "100e-1", "0.001e4", "1e0001"]);
    assert_one_number("0", &["0", "-0", "-0.0", "0e99999999999999999999", "0.000e-5"]);
    assert_eq!(serde_json::from_value::<u8>(parse("1e1").unwrap()).unwrap(), 10);
}

#[test]
fn integers_of_64_bits_stay_exact() {
    assert_one_number("9007199254740993", &["9007199254740993.000", "9.007199254740993e15"]);
    assert_one_number("18446744073709551615", &["1.8446744073709551615e19"]);
    assert_one_number("-9223372036854775808", &["-92233720368547758080e-1"]);
    assert_eq!(parse("18446744073709551615").unwrap().as_u64(), Some(u64::MAX));
}

#[test]
fn other_numbers_are_written_as_ecmascript_writes_them() {
    assert_one_number("0.1", &["0.10", "1e-1", "0.10000000000000001"]);
    assert_one_number("0.000001", &["1e-6"]);
    assert_one_number("-1e-7", &["-0.0000001"]);
    assert_one_number("100000000000000000000", &["1e20"]);
    assert_one_number("1e+21", &["1000000000000000000000"]);
    assert_one_number("18446744073709552000", &["1.8446744073709552e19"]);
    assert_one_number("5e-324", &["4.9e-324"]);
    assert_one_number("1.7976931348623157e+308", &["17976931348623157e292"]);
}

#[test]
fn a_fraction_that_rounds_to_an_integer_reads_as_its_canonical_text_does() {
    assert_one_number("1", &["1.0000000000000001", "0.99999999999999999"]);
    assert_one_number("-9007199254740994", &["-9007199254740993.5"]);
}

#[test]
fn a_number_that_would_lose_digits_or_its_size_is_refused() {
    for text in ["18446744073709551616", "-9223372036854775809", "0.123456789012345678"] {
        assert_eq!(cause(text), Cause::TooPrecise, "{text}");
    }
    for text in ["1.8e308", "-1e309", "2e-324", "1e2147483647", "1e-2147483648", "1e99999999999"] {
        assert_eq!(cause(text), Cause::OutOfRange, "{text}");
    }
}

#[test]
fn a_duplicate_key_is_refused_however_it_is_spelt() {
    for text in [r#"{"a":1,"a":1}"#, r#"{"a":1,"b":2,"\u0061":3}"#, r#"[{"x":{"a":1,"a":2}}]"#] {
        assert_eq!(cause(text), Cause::DuplicateKey("a".into()), "{text}");
    }
    assert_eq!(rewritten(r#"{"a":{"a":1},"A":2}"#), r#"{"A":2,"a":{"a":1}}"#);
}

#[test]
fn an_object_that_serde_json_would_read_as_another_value_is_refused() {
    let text = r#"{"cents":{"$serde_json::private::RawValue":"99999"}}"#;
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), json!({ "cents": 99999 }));
    assert_eq!(cause(text), Cause::ReservedKey);
    assert_eq!(cause(r#"{"z":1,"\u0024serde_json::private::Number":"1"}"#), Cause::ReservedKey);
    assert_eq!(rewritten(r#"{"$ref":1}"#), r#"{"$ref":1}"#);
}

#[test]
fn surrogates_count_only_in_pairs() {
    assert_eq!(rewritten(r#""\uD83D\ude00\u00e9\udbff\udfff""#), "\"😀é\u{10ffff}\"");
    for lone in [r"\ud83d", r"\ude00", r"\ud83dx", r"\ud83d\u0041", r"\ude00\ud83d", r"\ud83d😀"]
    {
        assert_eq!(cause(&format!("\"{lone}\"")), Cause::LoneSurrogate, "{lone}");
    }
}

#[test]
fn strings_get_the_shortest_escapes_and_are_never_normalised() {
    assert_eq!(
        rewritten(r#""\u0008\u0009\u000A\u000C\u000D\u0022\u005C\/\u0000\u001F\u007f\u2028""#),
        concat!(r#""\b\t\n\f\r\"\\/\u0000\u001f"#, "\u{7f}\u{2028}\"")
    );
    assert_eq!(rewritten(r#"{"\u00e9":1,"e\u0301":2}"#), "{\"e\u{301}\":2,\"\u{e9}\":1}");
}

#[test]
fn keys_sort_by_utf16_code_units() {
    // By code point, and so in UTF-8, U+FF21 would come before the emoji.
    assert_eq!(
        rewritten(r#"{"Ａ":1,"😀":2,"a":3,"9":4,"10":5,"":6,"\n":7}"#),
        r#"{"":6,"\n":7,"10":5,"9":4,"a":3,"😀":2,"Ａ":1}"#
    );
}

#[test]
fn nesting_is_read_up_to_the_limit_and_refused_past_it() {
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let nested = |depth| format!("{}0{}", open.repeat(depth), close.repeat(depth));
        assert_eq!(rewritten(&nested(MAX_DEPTH)), nested(MAX_DEPTH));
        for depth in [MAX_DEPTH + 1, 200_000] {
            let error = parse(&nested(depth)).unwrap_err();
            assert_eq!((error.cause, error.column), (Cause::TooDeep, MAX_DEPTH * open.len() + 1));
        }
    }
}

#[test]
fn a_byte_order_mark_and_white_space_change_nothing() {
    assert_eq!(rewritten("\u{feff}\r\n{\t\"a\" : [ 1 ,\r\n2 ] }\r\n\r\n"), r#"{"a":[1,2]}"#);
}

#[test]
fn what_is_almost_json_is_refused() {
    let numbers = ["01", "-", "+1", ".5", "1.", "1e", "1e+", "0x10", "1_000"];
    let strings = [r#""\x41""#, r#""\u12""#, r#""\u0x41""#, r#""\u+041""#, r#""\"#];
    let others = ["True", "nul", "[,]", "[1 2]", "{,}", "{a:1}", "\u{a0}1"];
    for text in [&numbers[..], &strings, &others].concat() {
        assert!(matches!(cause(text), Cause::Expected(_)), "{text}");
    }
}

#[test]
fn a_habit_from_another_language_is_refused_by_its_name() {
    let cases = [
        ("```json\n{}\n```", "a Markdown fence"),
        ("1 // one", "a comment"),
        ("{/* none */}", "a comment"),
        ("# title\n{}", "a comment"),
        ("{'a': 1}", "a single quote"),
        ("[1, ]", "a trailing comma"),
        ("[NaN]", "NaN"),
        ("-Infinity", "Infinity"),
    ];
    for (text, name) in cases {
        assert_eq!(cause(text), Cause::NotAllowed(name), "{text}");
    }
}

#[test]
fn an_error_gives_its_line_and_its_column_in_characters() {
    let cases = [
        ("", "expected a value at line 1, column 1"),
        ("\u{feff}{} {}", "expected the end of the text at line 1, column 4"),
        ("{\r\n  \"a\": 1,\r\n}", "JSON does not allow a trailing comma at line 3, column 1"),
        (r#"{"返金😀" 1}"#, "expected `:` at line 1, column 8"),
        (r#"{"a":1"#, "expected `,` or `}` at line 1, column 7"),
        (r#"["a"#, "expected a closing `\"` at line 1, column 4"),
        ("[\"a\nb\"]", "unescaped control character in a string at line 1, column 4"),
        (r#"["ab\ud800"]"#, r"lone surrogate in a \u escape at line 1, column 5"),
        (
            "[1,\n -1e999]",
            "number is too large or too small for a 64-bit float at line 2, column 2",
        ),
        (r#"{"\u001b":1, "\u001b":2}"#, r#"duplicate key "\u{1b}" at line 1, column 14"#),
    ];
    for (text, message) in cases {
        assert_eq!(parse(text).unwrap_err().to_string(), message);
    }
}
