//! Finds the links in a text. A mail or chat program makes links of many things, so this errs
//! towards finding more.

use std::sync::LazyLock;

use regex::Regex;

/// Where a link starts. After the group `lead` comes a target, which is a link whatever it holds.
static START: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?ixm)
        (?<lead>
            \]\(\s*<? | ^\ {0,3}\[[^\]\n]+\]:\s*<? | \burl\(\s*["']?
            | \b(?:href|src|srcset|action|formaction|poster|background)\s*=\s*(?<quote>["'])?
        )
        | (?:[a-z][a-z0-9+.-]*:)?//[\w\[%] | \b(?:https?|mailto|data|javascript|tel|file):\S
        | [\w%+-]+(?:[.@][\w%+-]+)*\.(?:\p{L}{2}|xn--) | [a-z0-9-]+[。．][a-z]{2}
        | \b\d{1,3}(?:\.\d{1,3}){3}"#;
    #[expect(clippy::expect_used, reason = "the pattern is fixed, and tested")]
    Regex::new(pattern).expect("a valid pattern")
});

/// URLs, the targets of Markdown and HTML, bare domains and mail addresses, each as it is written.
pub(crate) fn links(text: &str) -> Vec<&str> {
    let (mut found, mut from) = (Vec::new(), 0);
    while let Some(hit) = START.captures_at(text, from) {
        let whole = hit.get_match();
        let start = if hit.name("lead").is_some() { whole.end() } else { whole.start() };
        let rest = text.split_at(start).1;
        let link = match hit.name("quote") {
            Some(quote) => rest.split(quote.as_str()).next().unwrap_or(rest),
            None => unquoted(rest),
        };
        // A quoted target may hold several links, as `srcset` does.
        let spaced = link.find(char::is_whitespace).unwrap_or(link.len());
        from = whole.end().max(start + spaced);
        if !link.is_empty() {
            found.push(link);
        }
    }
    found
}

/// The link at the start of `text`, without the bracket or the punctuation that follows it.
fn unquoted(text: &str) -> &str {
    let mut depth = 0_usize;
    let is_end = |letter: char| match letter {
        '(' | '[' => {
            depth += 1;
            false
        }
        ')' | ']' => depth.checked_sub(1).map(|left| depth = left).is_none(),
        _ => letter.is_whitespace() || "<>\"`，、；：！？（）「」".contains(letter),
    };
    let link = text.split(is_end).next().unwrap_or(text);
    link.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*', '_', '~', '。', '’', '”'])
}
