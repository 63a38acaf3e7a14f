//! Other people's text and values as HTML: whole, inert, and with nothing hidden.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::time::Duration;

use askama::filters::{Escaper, Html};
pub(crate) use permitslip_core::grouped;
use permitslip_core::{Caller, Time, json, visible};
use serde_json::Value;

/// The escaper of every template.
#[derive(Clone, Copy)]
pub(crate) struct Visible;

impl Escaper for Visible {
    fn write_escaped_str<W: Write>(&self, to: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(to, &visible(text))
    }
}

/// Text whose hidden characters stand out from its real backslashes, and whose lines break.
pub(crate) fn marked(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        if matches!(visible(text), Cow::Borrowed(_)) {
            return Html.write_escaped_str(f, text);
        }
        text.chars().try_for_each(|letter| {
            match (letter, visible(letter.encode_utf8(&mut [0; 4]))) {
                ('\n', _) => f.write_str("<span class=\"break\">↵</span>\n"),
                (_, Cow::Owned(spelt)) => write!(f, "<mark>{spelt}</mark>"),
                (_, Cow::Borrowed(_)) => Html.write_escaped_char(&mut *f, letter),
            }
        })
    })
}

/// Whether a text holds a hidden character other than a line break.
pub(crate) fn hides(text: &str) -> bool {
    text.split('\n').any(|line| visible(line) != line)
}

/// A JSON value. Texts are quoted, so that `"120"` is not taken for `120`.
pub(crate) fn value(json: &Value) -> impl Display {
    fmt::from_fn(move |f| write_value(f, json))
}

fn write_value(f: &mut fmt::Formatter<'_>, json: &Value) -> fmt::Result {
    match json {
        Value::String(text) => {
            write!(f, "<bdi class=\"string\" dir=\"ltr\">{}</bdi>", marked(text))
        }
        Value::Array(items) if !items.is_empty() => {
            f.write_str("<ol class=\"nest\">")?;
            items.iter().try_for_each(|item| write!(f, "<li>{}</li>", value(item)))?;
            f.write_str("</ol>")
        }
        Value::Object(fields) if !fields.is_empty() => {
            f.write_str("<dl class=\"nest\">")?;
            for (key, item) in fields {
                write!(f, "<div><dt>{}</dt><dd>{}</dd></div>", marked(key), value(item))?;
            }
            f.write_str("</dl>")
        }
        _ => write!(f, "<span class=\"literal\">{}</span>", json::canonical(json)),
    }
}

/// A policy's message, with what it quotes in backticks set as code.
pub(crate) fn message(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        if text.matches('`').count() % 2 == 1 {
            return marked(text).fmt(f);
        }
        text.split('`').zip([false, true].into_iter().cycle()).try_for_each(|(part, is_code)| {
            if is_code { write!(f, "<code>{}</code>", marked(part)) } else { marked(part).fmt(f) }
        })
    })
}

/// An agent, and the person whom it acts for.
pub(crate) fn who(caller: &Caller) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "<bdi>{}</bdi>", marked(&caller.agent))?;
        caller.user.iter().try_for_each(|user| write!(f, " for <bdi>{}</bdi>", marked(user)))
    })
}

/// The start of a text for a list, saying how much is left out.
pub(crate) fn shortened(text: &str) -> String {
    const LENGTH: usize = 160;
    match text.chars().count().saturating_sub(LENGTH) {
        ..=30 => text.into(),
        rest => {
            format!("{}… ({rest} more characters)", text.chars().take(LENGTH).collect::<String>())
        }
    }
}

/// An instant, which the script rewrites for the reader's time zone.
pub(crate) fn instant(time: Time) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "<time datetime=\"{time}\">{}</time>", in_utc(time, "%-d %b %Y, %H:%M UTC"))
    })
}

pub(crate) fn in_utc(time: Time, format: &str) -> String {
    jiff::Timestamp::from_millisecond(time.0)
        .map_or_else(|_| time.to_string(), |it| it.strftime(format).to_string())
}

/// A duration in its largest unit, rounded down, so that nobody counts on time that they lack.
pub(crate) fn span(duration: Duration) -> String {
    match duration.as_secs() / 60 {
        0 => "under a minute".into(),
        minutes @ ..120 => counted(minutes, "minute"),
        minutes @ ..2880 => counted(minutes / 60, "hour"),
        minutes => counted(minutes / 1440, "day"),
    }
}

/// A duration exactly, in the largest unit that divides it.
pub(crate) fn length(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let unit = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size));
    let (size, name) = unit.unwrap_or((1, "second"));
    counted(seconds / size, name)
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// An error's message as a sentence. One that starts with a name keeps the name's spelling.
pub(crate) fn sentence_case(message: &str) -> String {
    let mut text = message.to_owned();
    let is_word = message.split(' ').next().is_some_and(|it| it.chars().all(char::is_alphabetic));
    if let Some(first) = text.get_mut(..1).filter(|_| is_word) {
        first.make_ascii_uppercase();
    }
    if text.ends_with(['.', '?']) { text } else { text + "." }
}
