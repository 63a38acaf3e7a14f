//! When a message holds a value whole.
//!
//! A message is cut into words, which keep together whatever could be one address, number or path.
//! A value is whole wherever it neither starts nor ends inside a word.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

static WORD: LazyLock<Regex> = LazyLock::new(|| {
    // These scripts put no space between words, or join particles to them.
    let unspaced = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"];
    let unspaced = unspaced.map(|script| format!(r"\p{{scx={script}}}")).concat();
    // A Han numeral multiplies the digits before it, and a comma or a colon can be part of a number.
    let letters =
        format!(r"(?:(?:\d+[,:])+\d|[[[\w\p{{Cf}}]--[{unspaced}]]\p{{M}}十百千万萬億亿兆])+");
    let joiner = r"(?:://+|\.|\.*(?:[-−@/\\+~=&%?#'’]\.*)+)";
    let prefix = r"(?:\.|\.*(?:[-−@/\\+~]\.*)+)";
    #[expect(clippy::expect_used, reason = "the pattern is fixed, and tested")]
    Regex::new(&format!("(?:{prefix})?{letters}(?:{joiner}{letters})*")).expect("a valid pattern")
});

/// The words of a message.
pub fn words(message: &str) -> impl Iterator<Item = &str> {
    spans(message).filter_map(|span| message.get(span))
}

/// Whether a text is one word, and nothing else.
pub fn is_word(text: &str) -> bool {
    spans(text).next() == Some(0..text.len())
}

fn spans(message: &str) -> impl Iterator<Item = Range<usize>> {
    WORD.find_iter(message).map(|word| {
        let (before, text) = (message.split_at(word.start()).0, word.as_str());
        // The last dot of an ellipsis starts no word, and a possessive is no part of one.
        let start = word.start() + usize::from(before.ends_with('.') && text.starts_with('.'));
        let bare = text.strip_suffix("'s").or(text.strip_suffix("’s")).unwrap_or(text);
        start..word.start() + bare.len()
    })
}

/// Each phrase that a message holds whole, with the entry of the first such message. All are looked
/// for at once, so the time grows with the messages and with the phrases, and not with their product.
pub(super) fn find_whole<'a>(
    phrases: impl Iterator<Item = &'a str>,
    messages: &'a [(u64, String)],
) -> HashMap<&'a str, u64> {
    // Spaces and punctuation alone are never said.
    let phrases: Vec<_> = phrases.filter(|it| it.chars().any(char::is_alphanumeric)).collect();
    let mut found = HashMap::new();
    let is_needed = !phrases.is_empty() && !messages.is_empty();
    let Some(Ok(searcher)) = is_needed.then(|| AhoCorasick::new(phrases)) else { return found };
    for (entry, message) in messages {
        let words = LazyCell::new(|| spans(message).collect::<Vec<_>>());
        let is_inside_word = |at: usize| {
            let next = words.partition_point(|word| word.end <= at);
            words.get(next).is_some_and(|word| word.start < at)
        };
        for hit in searcher.find_overlapping_iter(message) {
            let phrase = message.get(hit.range()).unwrap_or_default();
            if !found.contains_key(phrase)
                && !is_inside_word(hit.start())
                && !is_inside_word(hit.end())
            {
                found.insert(phrase, *entry);
            }
        }
    }
    found
}
