//! Agents: their passports, what they have used of their budgets, and the button that stops one.

use askama::Template;
use axum::Json;
use axum::extract::Query;
use permitslip_core::{BudgetUsage, Decimal, Standing, Status, Window};
use permitslip_gate::inbox::ApproverSession;
use serde::Deserialize;
use serde_json::Value;

use crate::card::{Badge, Field};
use crate::page::{Answer, Frame, Rendered, go, link, render};
use crate::session::SignedIn;
use crate::{calls, text};

/// A name travels as a parameter, since browsers would rewrite one such as `..` in a path.
#[derive(Deserialize)]
pub(crate) struct Named {
    name: String,
}

#[derive(Deserialize)]
pub(crate) struct Suspension {
    reason: String,
}

struct Agent<'a> {
    standing: Standing<'a>,
    badge: Badge,
    tools: Vec<&'a str>,
}

struct Budget {
    name: String,
    per: String,
    window: &'static str,
    used: Decimal,
    cap: Option<Decimal>,
}

#[derive(Template)]
#[template(path = "agents.html")]
struct ListPage<'a> {
    frame: Frame,
    agents: Vec<Agent<'a>>,
}

#[derive(Template)]
#[template(path = "agent.html")]
struct AgentPage<'a> {
    frame: Frame,
    agent: Agent<'a>,
    limits: Vec<Field>,
    budgets: Vec<Budget>,
}

pub(crate) async fn list(SignedIn(session): SignedIn) -> Rendered {
    let agents = session.agents().into_iter().map(|it| Agent::new(&session, it)).collect();
    render(&ListPage { frame: Frame::new(&session, "/agents"), agents })
}

pub(crate) async fn show(
    SignedIn(session): SignedIn,
    Query(Named { name }): Query<Named>,
) -> Rendered {
    let agent = Agent::new(&session, session.agent(&name)?);
    let limits = agent.standing.passport.document().get("limits").filter(|it| it.is_object());
    let limits = limits.map(|it| Field::all(it, it)).unwrap_or_default();
    let budgets = session.budgets(&name).await?.into_iter().map(Budget::new).collect();
    render(&AgentPage { frame: Frame::new(&session, "/agents"), agent, limits, budgets })
}

pub(crate) async fn suspend(
    SignedIn(session): SignedIn,
    Query(Named { name }): Query<Named>,
    Json(suspension): Json<Suspension>,
) -> Answer<Json<Value>> {
    session.suspend(&name, calls::reason(&suspension.reason)?).await?;
    Ok(go(&page_of(&name)))
}

pub(crate) fn page_of(agent: &str) -> String {
    link("/agent", &[("name", agent)])
}

impl<'a> Agent<'a> {
    fn new(session: &'a ApproverSession, standing: Standing<'a>) -> Self {
        let is_expired = standing.passport.expires().is_some_and(|time| time <= session.now());
        let badge = match standing.status {
            Status::Suspended => Badge::new("Suspended", "bad"),
            Status::Revoked => Badge::new("Revoked", "bad"),
            Status::Draft => Badge::new("Draft", "plain"),
            Status::Active if !standing.passport.is_verified() => Badge::new("Not trusted", "bad"),
            Status::Active if is_expired => Badge::new("Expired", "warn"),
            Status::Active => Badge::new("Active", "good"),
        };
        Self { standing, badge, tools: session.tools_of(&standing) }
    }
}

impl Budget {
    fn new(BudgetUsage { tool, name, per, window, used, cap, .. }: BudgetUsage) -> Self {
        let window = match window {
            Window::Minute => "in the last minute",
            Window::Hour => "in the last hour",
            Window::Day => "today",
            Window::Week => "this week",
            Window::Month => "this month",
            Window::Ever => "in all",
        };
        let part = |it: &Value| it.as_str().map_or_else(|| it.to_string(), String::from);
        let per = text::shortened(&per.iter().map(part).collect::<Vec<_>>().join(", "));
        let name = if name == "all_calls" { "All calls".into() } else { format!("{tool}: {name}") };
        Self { name, per, window, used: used.normalize(), cap: cap.map(|it| it.normalize()) }
    }
}
