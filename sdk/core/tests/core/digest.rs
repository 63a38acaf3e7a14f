//! Digests and salts. The expected values were computed with other SHA-256 programs.

use permitslip_core::{Digest, Salt};

const LABELLED: &str = "5085fd36a0a3f6d123c997539463c3f9777e369cd60af98f326ee9e013c96dc5";
const FIELDS: &str = "ec94a9e315d46a457423feccc533b788f01b1c7972348b2c4d1f8fc013ba7837";
const HIDDEN: &str = "58ca656ef86f691f42deae1c9d7bace3fa19bb804df365f5189a16bbb8c031a2";

#[test]
fn each_kind_of_digest_keeps_its_bytes() {
    assert_eq!(Digest::labelled("label", "text").to_string(), LABELLED);
    assert_eq!(Digest::of_fields("label", &["ab", "c"]).to_string(), FIELDS);
    assert_eq!(Salt([7; 16]).hide_text("yes").to_string(), HIDDEN);
}

#[test]
fn nothing_moves_between_fields_unnoticed() {
    for moved in [&["a", "bc"][..], &["abc"], &["ab", "c", ""], &["c", "ab"]] {
        assert_ne!(Digest::of_fields("label", moved).to_string(), FIELDS);
    }
}

#[test]
fn a_digest_reads_in_either_case_and_travels_in_lower_case() {
    let digest: Digest = LABELLED.to_uppercase().parse().unwrap();
    assert_eq!(serde_json::to_value(digest).unwrap(), LABELLED);
    assert_eq!(serde_json::from_value::<Digest>(LABELLED.into()).unwrap(), digest);
}

#[test]
fn anything_but_64_hex_digits_is_refused() {
    let short = &LABELLED[2..];
    let texts = [
        short.into(),
        format!("0x{short}"),
        format!("0x{LABELLED}"),
        format!("é{short}"),
        "".into(),
    ];
    for text in texts {
        assert_eq!(text.parse::<Digest>().unwrap_err().to_string(), "expected 64 hex digits");
    }
}
