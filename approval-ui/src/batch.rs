//! A batch as one table. What all its calls share is said once, so that a row shows what differs.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use axum::extract::{Path, State};
use permitslip_core::{DecisionPlaintext, Request, json};
use permitslip_gate::inbox::ApproverSession;
use rust_decimal::Decimal;
use serde_json::Value;

use crate::card::{self, Field};
use crate::lasting::Rejection;
use crate::page::{self, Frame, Rendered, render};
use crate::session::SignedIn;
use crate::votes::Signer;
use crate::{App, needs, text};

/// The most values that get a column. A row lists its others in its first cell.
const COLUMNS: usize = 5;

#[derive(Template)]
#[template(path = "batch.html")]
struct BatchPage<'a> {
    frame: Frame,
    member: &'a Request,
    table: Table<'a>,
    rejection: Option<Rejection>,
    is_frozen: bool,
    signers: Vec<Signer>,
    has_more: bool,
}

struct Table<'a> {
    /// The notes that every row has.
    notes: Vec<String>,
    /// The values that every row has.
    shared: Vec<(Name, Value)>,
    totals: Vec<(String, String)>,
    columns: Vec<Name>,
    lines: Vec<Line<'a>>,
}

/// An argument or a fact.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    source: Source,
    text: String,
}

/// In the order of the columns. The agent's reasons come last, as on a request's page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Argument,
    Fact,
    Justification,
}

struct Line<'a> {
    request: &'a Request,
    shown: &'a DecisionPlaintext,
    values: BTreeMap<Name, Value>,
    /// Its reasons, who asks, and what it still needs.
    notes: Vec<String>,
    /// What makes it unusual.
    warnings: Vec<String>,
}

pub(crate) async fn show(
    State(inbox): App,
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
) -> Rendered {
    let member = session.request(page::id(&id)?).await?;
    let batch = session.batch(&member).await?;
    let own_key = batch.requests.iter().all(|it| session.needs_own_key(it));
    let first = batch.requests.first().unwrap_or(&member);
    render(&BatchPage {
        frame: Frame::new(&session, "/"),
        member: &member,
        table: Table::new(&session, &batch.requests),
        rejection: Rejection::before(&session, first).await?,
        is_frozen: session.active().authority().is_frozen(&member.decision.subject.tool),
        signers: Signer::all(&session, &inbox.site, own_key),
        has_more: batch.next.is_some(),
    })
}

impl<'a> Table<'a> {
    fn new(session: &ApproverSession, requests: &'a [Request]) -> Self {
        let mut lines: Vec<_> = requests.iter().filter_map(|it| Line::new(session, it)).collect();
        warn_of_repeats(&mut lines);
        put_unusual_first(&mut lines);
        let names: BTreeSet<_> = lines.iter().flat_map(|it| it.values.keys().cloned()).collect();
        let arguments = names.iter().filter(|it| it.source == Source::Argument);
        let totals =
            arguments.filter_map(|it| Some((it.text.clone(), total(&lines, it)?))).collect();

        let (mut notes, mut shared) = (Vec::new(), Vec::new());
        if let Some((first, others)) = lines.split_first() {
            notes = first.notes.clone();
            notes.retain(|note| others.iter().all(|it| it.notes.contains(note)));
            shared.extend(first.values.clone());
            shared
                .retain(|(name, value)| others.iter().all(|it| it.values.get(name) == Some(value)));
        }
        for line in &mut lines {
            line.notes.retain(|note| !notes.contains(note));
            line.values.retain(|name, _| shared.iter().all(|(it, _)| it != name));
        }
        let is_common = |name: &Name| {
            lines.iter().filter(|it| it.values.contains_key(name)).count() * 2 > lines.len()
        };
        let columns = names.into_iter().filter(is_common).take(COLUMNS).collect();
        Self { notes, shared, totals, columns, lines }
    }

    fn calls(&self) -> u64 {
        self.lines.len() as u64
    }

    fn unusual(&self) -> u64 {
        self.lines.iter().filter(|it| !it.warnings.is_empty()).count() as u64
    }
}

impl Name {
    fn remark(&self) -> &'static str {
        match self.source {
            Source::Argument => "",
            Source::Fact => "from your systems",
            Source::Justification => "the agent's own words",
        }
    }
}

impl<'a> Line<'a> {
    fn new(session: &ApproverSession, request: &'a Request) -> Option<Self> {
        let (shown, active) = (request.shown.as_ref()?, session.active());
        let (args, facts) = (shown.args.value(), shown.facts.value());
        let justification = active.justification(&request.decision.subject.tool);
        let mut values = BTreeMap::new();
        for (source, all) in [(Source::Argument, args), (Source::Fact, facts)] {
            for Field { name, value, .. } in Field::all(all, all) {
                let is_claim = source == Source::Argument && Some(name.as_str()) == justification;
                let source = if is_claim { Source::Justification } else { source };
                values.extend(value.map(|it| (Name { source, text: name }, it)));
            }
        }

        let caller = shown.decided_caller();
        let parents = caller.distinct_parents().map(|it| format!(", delegated by {it}"));
        let user = caller.user.iter().map(|it| format!(", for {it}"));
        let missing = request.missing(active.authority(), session.now());
        let mut notes: Vec<_> = request.reasons().into_iter().map(String::from).collect();
        notes.push(format!(
            "Asked by the agent {}{}.",
            caller.agent,
            parents.chain(user).collect::<String>()
        ));
        notes.push(format!("Still needs {}.", needs::listed(&missing)));

        let warnings = [
            (shown.context.edited.is_some(), "An approver has edited this call."),
            (card::hides(args) || card::hides(facts), "This call holds hidden characters."),
            (
                active.is_stopped(caller),
                "Its agent, or one that delegated to it, has been stopped.",
            ),
        ];
        let warnings = warnings.iter().filter(|it| it.0).map(|it| it.1.into()).collect();
        Some(Self { request, shown, values, notes, warnings })
    }
}

fn warn_of_repeats(lines: &mut [Line<'_>]) {
    let counts = count(lines.iter().map(|it| it.shown.decided_args().text()));
    for line in lines {
        if counts.get(line.shown.decided_args().text()) > Some(&1) {
            line.warnings.push("Another call here has the very same details.".into());
        }
    }
}

/// A reason is unusual if its rule holds for fewer than half of the calls. The rarest come first.
fn put_unusual_first(lines: &mut [Line<'_>]) {
    let rules = count(lines.iter().flat_map(|it| &it.shown.context.reasons).map(|it| &*it.rule));
    let calls = lines.len();
    let rarity = |rule: &str| rules.get(rule).copied().filter(|count| count * 2 < calls);
    for line in lines.iter_mut() {
        for reason in line.shown.context.reasons.iter().filter(|it| rarity(&it.rule).is_some()) {
            line.notes.retain(|note| *note != reason.message);
            line.warnings.push(reason.message.clone());
        }
    }
    lines.sort_by_key(|line| {
        let rarest = line.shown.context.reasons.iter().filter_map(|it| rarity(&it.rule)).min();
        (line.warnings.is_empty(), rarest.unwrap_or(calls))
    });
}

fn count<'a>(texts: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    texts.for_each(|text| *counts.entry(text).or_default() += 1);
    counts
}

/// The exact sum of an argument. There is none if a call has anything but a number there, since a
/// sum that left that call out would mislead.
fn total(lines: &[Line<'_>], name: &Name) -> Option<String> {
    let mut sum = Decimal::ZERO;
    for value in lines.iter().filter_map(|it| it.values.get(name)) {
        let number = Decimal::from_str_exact(&json::canonical(value)).ok()?;
        // Decimal makes room for a large sum by dropping its last digits.
        sum = sum
            .checked_add(number)
            .filter(|it| it.scale() >= sum.scale().max(number.scale()) || it.is_zero())?;
    }
    Some(text::grouped(sum))
}
