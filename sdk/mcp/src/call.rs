//! `tools/call`: ask the gate, wait, send the server what was checked, and record what came of it.

use std::time::Instant;

use permitslip_core::{Args, AttemptResult, Caller, Door, Outcome, Output, Refusal, json};
use permitslip_gate::{AuthorizeInput, Authorized, Error, Gate, Permit};
use permitslip_http::access::Problem;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;
use uuid::Uuid;

use crate::catalogue::Offered;
use crate::link::Fault;
use crate::message::{INVALID_PARAMS, INVALID_REQUEST, Message, NO_METHOD, Object};
use crate::session::{ClientRequest, Session};
use crate::wait::ClientWaiter;

const STATE: &str = "requestState";

/// The keys of `_meta` by which a client names the conversation, and gives the user's messages.
const SESSION: &str = "permitslip/session";
const SAID: &str = "permitslip/said";

const REPEAT: &str =
    "This call repeats an earlier one and has its result. The tool did not run again.";

/// A call that has its permit.
struct Running {
    input: AuthorizeInput,
    permit: Box<Permit<Value>>,
    since: Instant,
}

/// A running call whose server has asked the client a question. The client answers by making the call
/// again, which goes on under the same permit.
pub(crate) struct Paused {
    call: Running,
    /// As the server put it.
    question: Object,
    /// What the client is given in place of the server's state. It works once.
    ticket: String,
}

impl Session {
    /// The response, unless the client no longer listens.
    pub(crate) async fn call(&self, client: &mut ClientRequest) -> Option<Message> {
        let params = &client.request.params;
        let Some(name) = params.get::<String>("name") else {
            return Some(Message::failure(INVALID_PARAMS, "the call names no tool"));
        };
        let (tool, args) = (
            format!("{}{name}", self.proxy.prefix),
            params.raw("arguments").map_or("{}", RawValue::get),
        );
        let mut meta = params.meta();
        let Ok((session, said)) = take_conversation(&mut meta) else {
            let usage = format!("`{SESSION}` is a string, and `{SAID}` a list of strings");
            return Some(Message::failure(INVALID_PARAMS, &usage));
        };
        // The session is part of the call, so no retry takes a result into another conversation.
        let session = self.caller.session.clone().or(session);
        let caller = Caller { session, ..self.caller.clone() };
        let mut input =
            AuthorizeInput::new(self.run.clone(), "", &tool, args, caller).through(Door::Mcp);
        input.lease = self.proxy.timeout;
        input.said = said;
        let offered = self.catalogue.find(&self.link, &name, meta).await;

        let (ticket, mut paused) = (params.get::<String>(STATE), self.paused.lock().await);
        paused.retain(|_, it| it.call.since.elapsed() < self.proxy.timeout);
        let mut response = match (ticket, paused.remove(&tool_and_args(&input))) {
            (Some(ticket), Some(it)) if ticket == it.ticket => {
                drop(paused);
                self.run(it.call, &offered, Some(it.question), client).await?
            }
            (_, Some(it)) => paused.entry(tool_and_args(&input)).or_insert(it).question(),
            (Some(_), None) => {
                Message::failure(INVALID_PARAMS, "this `requestState` is not that of an open call")
            }
            (None, None) => {
                drop(paused);
                self.decide(input, &offered, client).await.unwrap_or_else(|cause| {
                    let cause = Problem::from(cause).message;
                    Some(told(&format!("The gate cannot decide, so nothing was started: {cause}")))
                })?
            }
        };
        if let Some(result) = response.result.as_mut().filter(|it| it.raw("resultType").is_none())
            && client.request.revision().is_some()
        {
            result.set("resultType", "complete");
        }
        Some(response)
    }

    async fn decide(
        &self,
        mut input: AuthorizeInput,
        offered: &Offered,
        client: &mut ClientRequest,
    ) -> Result<Option<Message>, Error> {
        let gate = self.gate();
        gate.number(&mut input).await?;
        let waiter = ClientWaiter::new(client, &self.link, self.proxy.patience);
        Ok(match gate.authorize_waiting(input.clone(), offered, waiter).await? {
            Authorized::Run(permit) if client.reply.is_closed() => {
                let report = AttemptResult::Retry("the client left before the tool started".into());
                gate.finish(permit.attempt(), report).await?;
                None
            }
            Authorized::Run(permit) => {
                let call = Running { input, permit, since: Instant::now() };
                self.run(call, offered, None, client).await
            }
            // No call has taken this step, and a loop must not make the store grow.
            Authorized::Ended(Outcome::Refused(why)) if why.code == Refusal::TOO_MANY_DENIALS => {
                Some(recorded(Outcome::Refused(why)))
            }
            Authorized::Ended(outcome) => self.deliver(&input, recorded(outcome), client).await,
            Authorized::Waiting(wait) => Some(match self.link.routes.ending() {
                Some(cause) => unsent(&Fault::Unsent(cause)),
                None => told(&wait.to_string()),
            }),
            Authorized::NeedsFacts(_) => Some(told("Nothing was done: the proxy takes no facts.")),
        })
    }

    /// A cancellation is not passed on. The tool would stop at a point that nobody knows, and a
    /// client that has only timed out could never learn the outcome.
    async fn run(
        &self,
        call: Running,
        offered: &Offered,
        question: Option<Object>,
        client: &ClientRequest,
    ) -> Option<Message> {
        let (Running { input, permit, since }, is_first) = (&call, question.is_none());
        let args = permit.canonical_args();
        let request = forwarded(&client.request.params, args, question);
        let mut exchange = self.link.request(request, offered.headers(args.value())).await;
        let left = self.proxy.timeout.saturating_sub(since.elapsed());
        let response = timeout(left, client.follow(&mut exchange)).await;
        let (report, mut response) = match response
            .unwrap_or(Err(Fault::Lost("its time ran out".into())))
        {
            Ok(Message { result: Some(question), .. }) if kind(&question) == "input_required" => {
                let (key, ticket) = (tool_and_args(input), Uuid::new_v4().to_string());
                let paused = Paused { call, question, ticket };
                return Some(self.paused.lock().await.entry(key).or_insert(paused).question());
            }
            Ok(response) => (report(&response, is_first), response),
            Err(fault @ Fault::Unsent(_)) if is_first => {
                // The proxy itself knows that nothing happened, so a retry keeps its approval.
                let finished = self
                    .gate()
                    .finish(permit.attempt(), AttemptResult::Retry(fault.to_string()))
                    .await;
                _ = finished
                    .inspect_err(|cause| tracing::error!(%cause, "an outcome was not recorded"));
                return Some(unsent(&fault));
            }
            Err(fault) => (
                AttemptResult::Unknown(fault.to_string()),
                recorded(Outcome::Unknown(permit.attempt().call)),
            ),
        };
        let finished = self.gate().finish_outside(permit.attempt(), report).await;
        _ = finished.inspect_err(|cause| tracing::error!(%cause, "an outcome was not recorded"));
        if *args != input.call().args {
            let note = format!("{} {}", Outcome::CHANGED, args.text());
            response.result = response.result.map(|result| result.saying(&note));
        }
        self.deliver(input, response, client).await
    }

    /// The turn ends before the response leaves, or the client's next call could be taken for a retry.
    async fn deliver(
        &self,
        input: &AuthorizeInput,
        response: Message,
        client: &ClientRequest,
    ) -> Option<Message> {
        if client.reply.is_closed() {
            return None;
        }
        if let Err(cause) = self.gate().answered(input).await {
            tracing::error!(%cause, "the next call like this one will count as its retry");
        }
        Some(response)
    }

    fn gate(&self) -> &Gate {
        &self.proxy.endpoint.gate
    }
}

impl Paused {
    fn question(&self) -> Message {
        Message::success(self.question.clone().with(STATE, &self.ticket))
    }
}

/// Takes the session's name and the user's messages out of `_meta`. They are not for the server.
fn take_conversation(meta: &mut Object) -> serde_json::Result<(Option<String>, Vec<String>)> {
    let [session, said] = [SESSION, SAID].map(|key| meta.0.shift_remove(key));
    let session = serde_json::from_str(session.as_deref().map_or("null", RawValue::get))?;
    Ok((session, serde_json::from_str(said.as_deref().map_or("[]", RawValue::get))?))
}

/// The request that the server gets. Of the client's it keeps only the name, `_meta` and answers.
fn forwarded(asked: &Object, args: &Args, question: Option<Object>) -> Message {
    let mut params = Object::default();
    let answers = question.as_ref().map(|_| "inputResponses");
    for key in ["name", "_meta"].into_iter().chain(answers) {
        asked.raw(key).inspect(|value| params.set(key, value));
    }
    let mut meta = params.meta();
    if meta.raw(SESSION).or(meta.raw(SAID)).is_some() {
        _ = take_conversation(&mut meta);
        params.set("_meta", meta);
    }
    params.0.extend(question.and_then(|mut it| it.0.swap_remove_entry(STATE)));
    params
        .0
        .extend(RawValue::from_string(args.text().into()).map(|args| ("arguments".into(), args)));
    Message::new("tools/call", params)
}

fn report(response: &Message, is_first: bool) -> AttemptResult {
    match (response.clone().into_result(), response.error_code()) {
        (Ok(result), _) if kind(&result) != "complete" => AttemptResult::HandedOver,
        (Ok(result), _) if result.get("isError") == Some(true) => {
            let content: Vec<Object> = result.get("content").unwrap_or_default();
            let texts: Vec<String> = content.iter().filter_map(|it| it.get("text")).collect();
            AttemptResult::Failed(texts.join("\n"))
        }
        (Ok(result), _) => AttemptResult::Done(json::text_of(&result)),
        (Err(words), Some(INVALID_REQUEST | NO_METHOD | INVALID_PARAMS)) if is_first => {
            AttemptResult::Declined(words)
        }
        (Err(words), _) => AttemptResult::Failed(words),
    }
}

/// The response to a call that does not run now.
fn recorded(outcome: Outcome) -> Message {
    let Outcome::Done(Output { result, ran_with }) = &outcome else {
        return told(&outcome.to_string());
    };
    // Through `once_per`, the result can come from another door.
    let own = result
        .as_ref()
        .ok()
        .and_then(|text| permitslip_http::object::<Object>(text.as_bytes()).ok());
    let result = match (own.filter(|it| it.raw("content").is_some()), ran_with) {
        (Some(result), Some(args)) => result.saying(&format!("{} {args}", Outcome::CHANGED)),
        (Some(result), None) => result,
        (None, _) => Object::default().saying(&outcome.to_string()),
    };
    Message::success(result.saying(REPEAT))
}

/// An error as a tool's result, since clients show those to the model.
fn told(text: &str) -> Message {
    Message::success(Object::default().with("isError", true).saying(text))
}

fn unsent(fault: &Fault) -> Message {
    told(&format!("Nothing was done: {fault}"))
}

fn kind(result: &Object) -> String {
    result.get("resultType").unwrap_or_else(|| "complete".into())
}

fn tool_and_args(input: &AuthorizeInput) -> String {
    format!("{} {}", input.call().args.digest(), input.call().tool)
}
