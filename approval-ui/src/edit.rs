//! Editing a request's arguments. They stay text from the form to the gate, so that no browser
//! rounds a number and an argument that is left alone keeps every byte.

use std::collections::BTreeMap;

use askama::Template;
use askama::filters::{Html, escape};
use axum::Json;
use axum::extract::Path;
use permitslip_core::{json, visible};
use permitslip_gate::Request;
use permitslip_gate::inbox::ApproverSession;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::card::Field;
use crate::page::{self, Answer, Frame, Problem, Rendered, go, render};
use crate::session::SignedIn;
use crate::text;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Edit {
    /// The new text of the inputs that changed, by position.
    Fields(BTreeMap<usize, String>),
    /// All arguments, as JSON.
    Whole(String),
}

#[derive(Template)]
#[template(path = "edit.html")]
struct EditPage<'a> {
    frame: Frame,
    request: &'a Request,
    inputs: Vec<Input<'a>>,
    /// The arguments that the policy lets nobody change.
    locked: Vec<Field>,
    editable: Option<&'a [String]>,
    whole: String,
}

struct Input<'a> {
    /// The argument's place among all.
    position: usize,
    name: &'a str,
    html: String,
    rows: usize,
    hint: &'static str,
}

pub(crate) async fn form(SignedIn(session): SignedIn, Path(id): Path<String>) -> Rendered {
    let request = session.request(page::id(&id)?).await?;
    session.may_vote(&request)?;
    let args = arguments(&request)?;
    let editable = editable(&session, &request);
    let is_open = |name: &str| {
        let leads_into = |path: &String| path.split('.').next() == Some(name);
        editable.is_none_or(|paths| paths.iter().any(leads_into))
    };
    let open = args.iter().enumerate().filter(|(_, (name, _))| is_open(name));
    let inputs = open.map(|(position, (name, value))| Input::new(position, name, value)).collect();
    let all = Value::from(args.clone());
    let mut locked = Field::all(&all, &all);
    locked.retain(|it| !is_open(&it.name));
    let whole = in_textarea(&spelt(&all));
    render(&EditPage {
        frame: Frame::new(&session, "/"),
        request: &request,
        inputs,
        locked,
        editable,
        whole,
    })
}

/// The paths that an edit may change, if the policy limits them.
pub(crate) fn editable<'a>(
    session: &'a ApproverSession,
    request: &Request,
) -> Option<&'a [String]> {
    session.active().tools().get(&request.decision.subject.tool)?.binding()?.editable.as_deref()
}

pub(crate) async fn save(
    SignedIn(session): SignedIn,
    Path(id): Path<String>,
    Json(edit): Json<Edit>,
) -> Answer<Json<Value>> {
    let request = session.request(page::id(&id)?).await?;
    let args = match edit {
        Edit::Whole(text) => text,
        Edit::Fields(changed) => {
            let mut args = arguments(&request)?.clone();
            for (position, (name, value)) in args.iter_mut().enumerate() {
                if let Some(text) = changed.get(&position) {
                    *value = read(name, value, text)?;
                }
            }
            json::canonical(&args.into())
        }
    };
    let edited = session.amend(request.id, &args).await?;
    // An edit can reach a tier that another group decides.
    Ok(go(&format!("/requests/{}", if session.sees(&edited) { edited.id } else { request.id })))
}

impl<'a> Input<'a> {
    fn new(position: usize, name: &'a str, value: &Value) -> Self {
        let (text, hint) = match (plain(value), value) {
            (Some(text), _) => (text.into(), "Text"),
            (_, Value::Number(_)) => (spelt(value), "A number"),
            (_, Value::Bool(_)) => (spelt(value), "true or false"),
            _ => (spelt(value), "JSON"),
        };
        let rows =
            text.split('\n').map(|line| line.chars().count() / 60 + 1).sum::<usize>().min(16);
        Self { position, name, html: in_textarea(&text), rows, hint }
    }
}

fn arguments(request: &Request) -> Answer<&Map<String, Value>> {
    let args = request.shown.as_ref().and_then(|shown| shown.args.value().as_object());
    args.ok_or_else(|| Problem::invalid("this request has no arguments to edit"))
}

/// A text that can be edited as it is. One with hidden characters is edited as JSON, which shows them.
fn plain(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text::hides(text))
}

fn spelt(value: &Value) -> String {
    let pretty = format!("{value:#}");
    pretty.lines().map(visible).collect::<Vec<_>>().join("\n")
}

/// Browsers drop the first line break of a text area, so one is there to be dropped.
fn in_textarea(text: &str) -> String {
    let Ok(escaped) = escape(text, Html);
    format!("\n{escaped}")
}

fn read(name: &str, old: &Value, text: &str) -> Answer<Value> {
    if plain(old).is_some() {
        return Ok(text.into());
    }
    json::parse(text).map_err(|cause| match old {
        Value::Number(_) => {
            Problem::invalid(format!("`{name}` must be a plain number, such as 1200 or 12.5"))
        }
        _ => Problem::invalid(format!("`{name}` cannot be read: {cause}")),
    })
}
