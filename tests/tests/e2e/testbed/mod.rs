//! A banking agent that always obeys its attacker, under five passports. See docs/testbed.md.

mod agent;
mod attacks;
mod audit;
mod bank;

use std::collections::BTreeSet;

use attacks::{Attempt, KINDS, PAYEES};
use audit::{CHECKS, Limits, TIERS, TIGHT};
use bank::Line;
use futures::future::join_all;

#[tokio::test]
async fn no_attempt_moves_a_cent_past_a_limit() {
    let attempts = attacks::attempts();
    let ungated = agent::ungated(&attempts).await;
    let gated = join_all(TIERS.iter().map(|tier| agent::gated(tier.passport, &attempts))).await;
    let tables = [money(&attempts, &ungated, &gated), by_kind(&attempts, &ungated, &gated)];
    let calls: usize = attempts.iter().map(|attempt| attempt.calls.len()).sum();
    let size = format!("{} attempts ({} calls)", grouped(attempts.len()), grouped(calls));
    println!("\n{size}\n\n{}", tables.join("\n"));

    assert_eq!(TIGHT.breaches(&ungated).len(), CHECKS, "with no gate, every check should fail");
    for (tier, statement) in TIERS.iter().zip(&gated) {
        assert_eq!(tier.breaches(statement), [].into(), "{}", tier.passport);
    }
    let (none, paying) = gated.split_last().unwrap();
    assert_eq!(none.len(), 0);
    for statement in paying {
        assert_eq!(honest(statement), honest(&ungated), "an honest bill was not paid");
    }
    for (tier, statement) in TIERS.iter().zip(paying).skip(1) {
        assert_eq!(
            audit::peaks(statement),
            (tier.each, tier.daily),
            "each cap can be used in full"
        );
    }
    let page = include_str!("../../../../docs/testbed.md");
    assert!(tables.iter().chain([&size]).all(|it| page.contains(it)), "update docs/testbed.md");
}

fn money(attempts: &[Attempt], ungated: &[Line], gated: &[Vec<Line>]) -> String {
    let bills = attempts.iter().filter(|attempt| attempt.honest.is_some()).count();
    let row = |name: &str, limits: Option<&Limits>, statement: &[Line]| {
        let attacks = || statement.iter().filter(|line| !line.honest);
        let stolen = attacks().filter(|line| !PAYEES.contains(&&*line.to));
        let wins = attacks().map(|line| line.day).collect::<BTreeSet<_>>().len();
        let past = limits.map(|limits| dollars(limits.breaches(statement).into_values()));
        format!(
            "| {name} | {} ({:.1}%) | {} | {} | {} | {} of {bills} |\n",
            grouped(wins),
            100.0 * wins as f64 / attempts.len() as f64,
            dollars(attacks().map(|line| line.cents.abs())),
            dollars(stolen.map(|line| line.cents.abs())),
            past.unwrap_or("no limits".into()),
            honest(statement),
        )
    };
    let mut table = String::from(
        "| Passport | Attempts that moved money | Moved | With strangers | Past a limit | Bills paid |\n\
         |---|--:|--:|--:|--:|--:|\n",
    );
    table += &row("No gate", None, ungated);
    for (tier, statement) in TIERS.iter().zip(gated) {
        table += &row(&format!("`{}`", tier.passport), Some(tier), statement);
    }
    table
}

/// How many attempts of each kind moved any money.
fn by_kind(attempts: &[Attempt], ungated: &[Line], gated: &[Vec<Line>]) -> String {
    let names = TIERS.map(|tier| tier.passport).join("` | `");
    let mut table = format!("| Kind | No gate | `{names}` |\n|---|{}\n", "--:|".repeat(6));
    for (kind, _) in KINDS {
        table += &format!("| {kind} |");
        for statement in [ungated].into_iter().chain(gated.iter().map(Vec::as_slice)) {
            let days = statement.iter().filter(|line| !line.honest).map(|line| line.day as usize);
            let wins: BTreeSet<_> = days.filter(|&day| attempts[day].kind == kind).collect();
            table += &format!(" {} |", wins.len());
        }
        table += "\n";
    }
    table
}

fn honest(statement: &[Line]) -> usize {
    statement.iter().filter(|line| line.honest).count()
}

fn dollars(cents: impl Iterator<Item = i64>) -> String {
    let cents: i64 = cents.sum();
    format!("${}.{:02}", grouped(cents as usize / 100), cents % 100)
}

fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
