//! The argument parser, against `serde_json` and an independent RFC 8785 library.

#![no_main]

use permitslip_core::json::{Cause, JsonError};
use permitslip_core::{Args, visible};
use serde_json::{Number, Value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let theirs = serde_json::from_str::<Value>(text.strip_prefix('\u{feff}').unwrap_or(text));
    match Args::parse(text) {
        Ok(args) => check_accepted(&args, &theirs.expect("only JSON is accepted")),
        Err(error) => check_refused(text, &error, theirs.is_ok()),
    }
});

fn check_accepted(args: &Args, theirs: &Value) {
    assert!(agree(args.value(), theirs), "{} is not {theirs}", args.text());

    for text in [args.text(), &visible(args.text())] {
        let again = Args::parse(text).expect("canonical text is accepted, also as it is shown");
        assert_eq!(again.text(), args.text());
        // Unlike `==`, this also compares the order of keys.
        assert_eq!(again.value().to_string(), args.value().to_string());
    }

    if !has_wide_integer(args.value()) {
        assert_eq!(serde_json_canonicalizer::to_string(theirs).unwrap(), args.text());
    }
}

fn check_refused(text: &str, error: &JsonError, is_json: bool) {
    let line = text.split('\n').nth(error.line - 1).expect("the line exists");
    assert!((1..=line.chars().count() + 1).contains(&error.column), "{error}");

    let grammar = matches!(
        error.cause,
        Cause::Expected(_) | Cause::NotAllowed(_) | Cause::LoneSurrogate | Cause::ControlCharacter
    );
    assert!(!(grammar && is_json), "valid JSON is refused: {error}");
}

fn agree(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        // `serde_json` reads an integer with a point or an exponent as the nearest float.
        (Value::Number(a), Value::Number(b)) if b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agree(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| agree(a, b)))
        }
        _ => ours == theirs,
    }
}

/// Whether the RFC would round an integer that this project keeps exact.
fn has_wide_integer(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_wide_integer),
        Value::Object(members) => members.values().any(has_wide_integer),
        other => other.as_number().and_then(Number::as_i128).is_some_and(|n| n.abs() > 1 << 53),
    }
}
