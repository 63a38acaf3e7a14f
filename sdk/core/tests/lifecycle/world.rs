//! The gate's part, in memory: it builds each event and snapshot, steps, and keeps the entries.

use std::rc::Rc;

use permitslip_core::{
    Amendment, Authority, Body, CallId, CallState, CastVote, Change, Choice, Claims,
    DecisionContext, Detail, Digest, Dispatch, Door, Entry, Event, FactsRead, KeyHolder, KeyId,
    Reply, Request, RequestId, Reservation, Snapshot, State, Status, StepError, Time, TokenError,
    Transition, Unmasked, Usage, screen, step,
};

use crate::actions::{Action, Circumstance};
use crate::coverage::event_name;
use crate::fixture::{AGENT, Amount, Fixture, LEASE, Person, Policy, SALT, START, TOOL, minutes};

const OTHER_CALL: CallId = CallId([0xee; 16]);
const OTHER_REQUEST: RequestId = RequestId([0xff; 16]);

type Written = Rc<(Entry, Option<Detail>)>;

#[derive(Clone)]
pub struct World {
    pub state: Rc<State>,
    pub now: Time,
    pub authority: Rc<Authority>,
    /// The last request that was approved. Its token stays in the workflow's history.
    pub approved: Option<Rc<Request>>,
    ledger: Vec<Written>,
    next_index: u64,
}

/// What one call of `step` gave.
pub struct Stepped {
    pub event: &'static str,
    pub reply: Result<Reply, StepError>,
    pub reservation: Option<Reservation>,
    pub entries: Vec<Written>,
}

impl Stepped {
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.entries.iter().map(|it| &it.0.body)
    }
}

impl World {
    pub fn new(fixture: &Fixture) -> Self {
        Self {
            state: Rc::default(),
            now: START,
            authority: Rc::new(fixture.authority()),
            approved: None,
            ledger: Vec::new(),
            next_index: 1,
        }
    }

    pub fn replay(&self) -> (State, Vec<Request>) {
        State::replay(self.ledger.iter().map(|it| (&it.0, it.1.as_ref())))
    }

    /// Gives nothing if the action is no event, or the gate could not build the event.
    pub fn act(&mut self, fixture: &Fixture, action: Action) -> Option<Stepped> {
        match action {
            Action::Dispatch(policy, circumstance) => self.dispatch(fixture, policy, circumstance),
            Action::Redeem { attempt, is_suspended } => {
                self.step(Event::Redeem { attempt, agent: AGENT }, is_suspended.then(suspension))
            }
            Action::Report { attempt, report } => {
                self.step(Event::Report { attempt, result: &report.result() }, None)
            }
            Action::Settle => self.step(Event::Settle { reason: "gave up" }, None),
            Action::Resolve { happened } => {
                self.step(Event::Resolve { happened, actor: "ann", reason: "looked" }, None)
            }
            Action::Vote(person, choice) => self.vote(fixture, person, choice, None),
            Action::StrayVote(person) => {
                self.vote(fixture, person, Choice::Approve, Some(OTHER_REQUEST))
            }
            Action::Amend(editor, policy, amount) => self.amend(fixture, editor, policy, amount),
            Action::Revoke => self.step(Event::Revoke { actor: "ann" }, None),
            Action::Void => self.step(Event::Void { reason: "superseded" }, None),
            Action::Withdraw => self.step(Event::Withdraw, None),
            Action::Tick => self.step(Event::Tick, None),
            Action::Wait(count) => {
                self.now = self.now + minutes(count);
                None
            }
            Action::Thaw => {
                self.change(freeze(true));
                self.change(freeze(false));
                None
            }
            Action::Reenrol(person) => {
                self.change(Change::ApproverRemoved(person.name().into()));
                self.change(fixture.enrolment(person));
                None
            }
        }
    }

    fn change(&mut self, change: Change) {
        Rc::make_mut(&mut self.authority).apply(self.next_index, self.now, change);
        self.next_index += 1;
    }

    fn dispatch(
        &mut self,
        fixture: &Fixture,
        policy: Policy,
        circumstance: Circumstance,
    ) -> Option<Stepped> {
        let state = self.state.clone();
        let has_permit = circumstance == Circumstance::LostReply;
        let is_running = matches!(state.call.state, CallState::Running { .. });
        if has_permit && !(is_running && state.call.unreported.contains(&state.call.attempts)) {
            return None;
        }
        let args = state.edited_args().unwrap_or(&fixture.call.args);
        let facts = fixture.facts(circumstance == Circumstance::FactsChanged);
        let mut input = fixture.input(policy, args, facts, self.now);
        let mut facts_read = FactsRead::Current;
        let mut key_holder = None;
        let mut change = None;
        match circumstance {
            Circumstance::Frozen => change = Some(freeze(true)),
            Circumstance::Suspended => {
                change = Some(suspension());
                input.passport.as_mut().unwrap().status = Status::Suspended;
            }
            Circumstance::FactsUnavailable => {
                facts_read = FactsRead::Unavailable("down");
                input.type_error = Some("down");
            }
            Circumstance::FactsOfOtherArgs => facts_read = FactsRead::OfOtherArgs,
            Circumstance::KeyHeld { is_running, is_same } => {
                key_holder = Some(KeyHolder { call: OTHER_CALL, is_running, is_same });
            }
            _ => {}
        }
        let is_duplicate = circumstance == Circumstance::UnknownDuplicate;
        let dispatch = Dispatch {
            call: &fixture.call,
            door: fixture.door,
            screened: &screen(&input),
            input,
            facts: facts_read,
            context: DecisionContext::default(),
            token: self.token(fixture.door, circumstance),
            claims_idempotence: circumstance == Circumstance::ClaimsIdempotence,
            lease: minutes(LEASE),
            executor: None,
            has_permit,
            unknown_duplicate: is_duplicate.then_some(OTHER_CALL),
            key_holder,
            rejection: None,
            standing: &[],
            check_type: |_| Ok(()),
        };
        self.step(Event::Dispatch(&dispatch), change)
    }

    fn token(&self, door: Door, circumstance: Circumstance) -> Result<Option<Claims>, TokenError> {
        let exp = match circumstance {
            _ if door != Door::Temporal => return Ok(None),
            Circumstance::NoToken => return Ok(None),
            Circumstance::ForgedToken => return Err(TokenError::BadTag),
            Circumstance::ExpiredToken => self.now,
            _ => self.now + minutes(u8::MAX),
        };
        let is_stale = circumstance == Circumstance::StaleToken;
        Ok(self.approved.as_ref().map(|request| Claims {
            exp,
            key_id: KeyId(Default::default()),
            principal_hash: SALT.hide_text(AGENT),
            request: if is_stale { OTHER_REQUEST } else { request.id },
            subject: request.decision.subject.clone(),
        }))
    }

    /// A person's vote is the same each time, so a second one is a signal that came twice.
    fn vote(
        &mut self,
        fixture: &Fixture,
        person: Person,
        choice: Choice,
        signed_for: Option<RequestId>,
    ) -> Option<Stepped> {
        let request = self.state.request.as_ref()?;
        let key = fixture.key(person).id();
        let mut vote = request.draft(person.name(), key, choice, "", START).unwrap();
        vote.request = signed_for.unwrap_or(vote.request);
        let cast = CastVote { reason: String::new(), signed: fixture.sign(person, vote) };
        self.step(Event::Vote(&cast), None)
    }

    fn amend(
        &mut self,
        fixture: &Fixture,
        editor: Person,
        policy: Policy,
        amount: Amount,
    ) -> Option<Stepped> {
        let state = self.state.clone();
        let shown = state.request.as_ref()?.plaintext().unwrap();
        let edit = Unmasked::new(fixture.args(amount).text(), &shown.args, shown.decided_args());
        let edit = edit.ok()?;
        let input = fixture.input(policy, edit.args(), &shown.facts, self.now);
        let amendment = Amendment {
            editor: editor.name(),
            call: &fixture.call,
            screened: &screen(&input),
            input,
            usage: Usage::default(),
            edit: &edit,
        };
        self.step(Event::Amend(&amendment), None)
    }

    /// Steps the call. `change` holds for this step alone.
    fn step(&mut self, event: Event<'_>, change: Option<Change>) -> Option<Stepped> {
        let mut authority = self.authority.clone();
        if let Some(change) = change {
            Rc::make_mut(&mut authority).apply(self.next_index, self.now, change);
        }
        let snapshot = Snapshot {
            now: self.now,
            next_index: self.next_index,
            authority: &authority,
            call: CallId::of(&SALT),
            salt: SALT,
            is_erased: false,
            new_request: RequestId(u128::from(self.next_index).to_be_bytes()),
        };
        let name = event_name(&event);
        Some(match step(State::clone(&self.state), event, &snapshot) {
            Ok(transition) => self.write(name, transition),
            Err(error) => {
                Stepped { event: name, reply: Err(error), reservation: None, entries: Vec::new() }
            }
        })
    }

    fn write(&mut self, event: &'static str, transition: Transition) -> Stepped {
        let Transition { state, entries, reservation, reply, .. } = transition;
        let first = self.ledger.len();
        for (body, detail) in entries {
            let entry = Entry {
                body,
                index: self.next_index,
                key_id: KeyId(Default::default()),
                prev_entry_hash: Digest([0; 32]),
                time: self.now,
            };
            self.ledger.push(Rc::new((entry, detail)));
            self.next_index += 1;
        }
        let entries = self.ledger[first..].to_vec();
        let approved = state.request.as_ref().filter(|it| it.approved_until().is_some());
        if let Some(request) = approved.filter(|_| !entries.is_empty()) {
            self.approved = Some(Rc::new(request.clone()));
        }
        self.state = Rc::new(state);
        Stepped { event, reply: Ok(reply), reservation, entries }
    }
}

fn freeze(frozen: bool) -> Change {
    Change::Freeze { frozen, tool: Some(TOOL.into()) }
}

fn suspension() -> Change {
    Change::Status { agent: AGENT.into(), status: Status::Suspended }
}
