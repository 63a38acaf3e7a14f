//! Lays text out for a person, so that nothing in a call can pass for a line of the screen's own.
//!
//! Only this module starts a line. A user's text always follows a label or a bar, and is wrapped
//! here, since a terminal would wrap it into the first column.

use std::time::Duration;

use anyhow::Result;
use console::{Alignment, measure_text_width, pad_str, truncate_str};
use permitslip_core::{Args, visible};

use crate::output::{self, Output};

/// The room for a field's label.
const LABEL: usize = 11;

/// Lines that are ready to print.
pub struct Screen {
    lines: Vec<String>,
    /// The terminal's columns and rows, if there is one.
    size: Option<(usize, usize)>,
}

impl Screen {
    pub fn new() -> Self {
        let size = terminal_size::terminal_size();
        Self { lines: Vec::new(), size: size.map(|(w, h)| (w.0.into(), h.0.into())) }
    }

    /// Starts a section. The title is the program's own text.
    pub fn heading(&mut self, title: &str) {
        if !self.lines.is_empty() {
            self.lines.push(String::new());
        }
        self.lines.push(title.into());
    }

    /// Adds another screen's lines as a section.
    pub fn append(&mut self, other: Self) {
        if !self.lines.is_empty() {
            self.lines.push(String::new());
        }
        self.lines.extend(other.lines);
    }

    /// A labelled value, whole.
    pub fn field(&mut self, label: &str, value: impl AsRef<str>) {
        self.wrap(&format!("  {label:LABEL$}"), &format!("{:LABEL$}↪ ", ""), value.as_ref());
    }

    /// A field for each value, and none if there is no value.
    pub fn fields(&mut self, label: &str, values: impl IntoIterator<Item: AsRef<str>>) {
        values.into_iter().for_each(|value| self.field(label, value));
    }

    /// One line of quoted text, whole.
    pub fn quote(&mut self, text: &str) {
        self.wrap("  │ ", "  ↪ ", text);
    }

    /// Canonical JSON with a line for each member. Only spaces and line ends are added.
    pub fn json(&mut self, json: &Args) {
        let (mut line, mut depth, mut in_string) = (String::new(), 0_usize, false);
        let mut letters = json.text().chars().peekable();
        while let Some(letter) = letters.next() {
            line.push(letter);
            let closes = matches!(letters.peek(), Some('}' | ']'));
            match letter {
                '\\' => line.extend(letters.next()),
                '"' => in_string = !in_string,
                ':' if !in_string => line.push(' '),
                _ => {}
            }
            depth = match letter {
                _ if in_string => continue,
                '{' | '[' if closes => continue,
                '{' | '[' => depth + 1,
                ',' => depth,
                _ if closes => depth.saturating_sub(1),
                _ => continue,
            };
            self.quote(&std::mem::replace(&mut line, "  ".repeat(depth)));
        }
        self.quote(&line);
    }

    /// A text as [`Screen::json`] if the strict parser takes it, and else as it is.
    pub fn document(&mut self, text: &str) {
        match Args::parse(text) {
            Ok(json) => self.json(&json),
            Err(_) => self.quote(text),
        }
    }

    /// The number of lines, if the first of them scroll out of the terminal.
    pub fn overflow(&self) -> Option<usize> {
        let lines = self.lines.len();
        self.size.filter(|(_, rows)| lines + 3 > *rows).map(|_| lines)
    }

    /// Prints on standard output.
    pub fn print(&self, out: Output) -> Result<()> {
        self.lines.iter().try_for_each(|line| out.line(line))
    }

    /// Prints on standard error, beside a question.
    pub fn tell(&self) {
        output::note(&(self.lines.join("\n") + "\n\n"));
    }

    fn wrap(&mut self, first: &str, next: &str, text: &str) {
        let room = self
            .size
            .map_or(usize::MAX, |(columns, _)| columns.saturating_sub(first.chars().count() + 2));
        let text = visible(text);
        let (mut lead, mut rest) = (first, text.as_ref());
        loop {
            let (line, after) = rest.split_at(break_point(rest, room.max(2)));
            self.lines.push(format!("{lead}{line}"));
            if after.is_empty() {
                return;
            }
            (lead, rest) = (next, after);
        }
    }
}

/// Where a line ends: after a space if one is near. Terminals disagree on how wide a character
/// outside ASCII is, so each counts as two columns.
fn break_point(text: &str, room: usize) -> usize {
    let (mut used, mut after_space) = (0, None);
    for (at, letter) in text.char_indices() {
        used += if letter.is_ascii() { 1 } else { 2 };
        if used > room {
            return after_space.unwrap_or(at);
        }
        if letter == ' ' && used > room / 2 {
            after_space = Some(at + 1);
        }
    }
    text.len()
}

/// Prints rows under their headings. A cell too long for a list is cut, and ends in `…`.
pub fn table<const N: usize>(out: Output, headings: [&str; N], rows: &[[String; N]]) -> Result<()> {
    table_with_details(out, headings, rows, &[])
}

/// A [`table`] in which each row is followed by the lines of its own screen.
pub fn table_with_details<const N: usize>(
    out: Output,
    headings: [&str; N],
    rows: &[[String; N]],
    details: &[Screen],
) -> Result<()> {
    const MAX_CELL: usize = 64;
    let cell = |text: &str| truncate_str(&visible(text), MAX_CELL, "…").into_owned();
    let rows = rows.iter().map(|row| row.each_ref().map(|text| cell(text)));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, text) in widths.iter_mut().zip(row) {
            *width = measure_text_width(text).max(*width);
        }
    }
    let mut details = [None].into_iter().chain(details.iter().map(Some));
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter().zip(widths).map(|(text, width)| pad_str(text, width, Alignment::Left, None));
        out.line(cells.collect::<Vec<_>>().join("  ").trim_end())?;
        details.next().flatten().map_or(Ok(()), |screen| screen.print(out))
    })
}

/// A length of time in its two largest units, such as `3h 12m`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        all @ ..60 => format!("{all}s"),
        all @ ..3600 => format!("{}m {}s", all / 60, all % 60),
        all @ ..86400 => format!("{}h {}m", all / 3600, all / 60 % 60),
        all => format!("{}d {}h", all / 86400, all / 3600 % 24),
    }
}

/// A number with its noun, such as `2 requests`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Enough of an id to name it in a command.
pub fn short(id: impl std::fmt::Display) -> String {
    format!("{id:.12}")
}
