//! The gate's part, in memory: the people and their keys, the call, and the calls around it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use permitslip_core::{
    Amendment, ApiKey, Approver, Args, Attestation, Authority, Body, Call, CallId, Caller,
    CastVote, Change, Choice, Credential, DecisionContext, Digest, Dispatch, Door, Event,
    FactsRead, Input, KeyState, Passport, Proof, Request, RequestId, Role, Run, Salt, SecretKey,
    SignedVote, Snapshot, Standing, StandingChoice, State, Time, ToolPolicy, Unmasked, Usage, Vote,
    screen, step,
};
use serde_json::{from_value, json};

use super::Action;
use super::terms::{Answer, Earlier, Kind, Later, Order, STANDS, Seat, Spent, Voter, binding};
use crate::coverage::{call_state_name, request_state_name};
use crate::fixture::{AGENT, SALT, START, TOOL, minutes};

/// What every sequence shares.
pub struct Setting {
    policy: ToolPolicy,
    passport: Passport,
    facts: Args,
    /// The approvers' keys, and then the record key, which vouches for the user.
    keys: [SecretKey; 4],
    application: ApiKey,
    /// Another call's request, whose standing approval outlasts every sequence.
    standing: Vec<Request>,
    votes: RefCell<HashMap<Digest, SignedVote>>,
}

#[derive(Clone)]
pub struct World {
    pub state: Rc<State>,
    pub now: Time,
    authority: Rc<Authority>,
    order: Order,
    call: Rc<Call>,
    salt: Salt,
    next_index: u64,
}

impl Setting {
    pub fn new() -> Self {
        let passport =
            json!({ "agent_id": AGENT, "status": "active", "capabilities": [{ "id": TOOL }] });
        let (agents, hash) = (vec![AGENT.into()], Digest([9; 32]));
        let mut setting = Self {
            policy: ToolPolicy::new(TOOL, from_value(binding()).unwrap(), None).unwrap(),
            passport: Passport::parse(&passport.to_string()).unwrap(),
            facts: Args::empty(),
            keys: [1, 2, 3, 4].map(|seed| SecretKey::from_seed(&[seed; 32])),
            application: ApiKey { agents, application: true, hash, name: "chat".into() },
            standing: Vec::new(),
            votes: RefCell::default(),
        };
        let mut other = World::new(&setting, Order::of(Kind::Plain));
        (other.salt, other.next_index) = (Salt([8; 16]), 1000);
        other.act(&setting, Action::Dispatch(Spent::Little, Earlier::Nothing));
        other.vote(&setting, Voter::Ann, Choice::Approve, Some(60));
        setting.standing.extend(other.state.request.clone());
        setting
    }

    fn enrolment(&self, voter: Voter) -> Change {
        let group = |seat: &Seat| format!("{seat:?}").to_lowercase();
        Change::Approver(Approver {
            credentials: vec![Credential::Ed25519(self.keys[voter as usize].public())],
            groups: voter.seats().iter().map(group).collect(),
            name: name(voter).into(),
        })
    }

    fn sign(&self, voter: Voter, vote: Vote) -> SignedVote {
        let (key, digest) = (&self.keys[voter as usize], vote.digest());
        let sign = || match voter {
            Voter::User => {
                let proof = Proof::Application(Attestation::new(key, &[digest]));
                SignedVote { ballot: vec![digest], path: Vec::new(), proof, vote }
            }
            _ => vote.sign(key),
        };
        self.votes.borrow_mut().entry(digest).or_insert_with(sign).clone()
    }

    fn input<'a>(&'a self, caller: &'a Caller, args: &'a Args, now: Time) -> Input<'a> {
        Input {
            tool: TOOL,
            args,
            facts: &self.facts,
            caller,
            passport: Some(Standing::assumed(&self.passport)),
            policy: Some(&self.policy),
            type_error: None,
            parents: Vec::new(),
            now: now.into(),
        }
    }
}

impl World {
    pub fn new(setting: &Setting, order: Order) -> Self {
        let record = &setting.keys[Voter::User as usize];
        let (id, public) = (record.id(), Some(record.public()));
        let tools = vec![(TOOL.into(), setting.policy.hash())];
        let changes = [
            Change::Key(KeyState { id, public, retired: false, role: Role::Record }),
            Change::ApiKey(setting.application.clone()),
            Change::Policy { by_worker: false, file: Digest([0; 32]), tools, undoes: Vec::new() },
        ];
        let people = [Voter::Ann, Voter::Bob, Voter::Cy].map(|it| setting.enrolment(it));
        let mut authority = Authority::trusting(&[]);
        changes.into_iter().chain(people).for_each(|it| authority.apply(0, START, it));
        let call = Call {
            run: Run { namespace: "default".into(), run_id: "run".into(), workflow_id: "w".into() },
            step: "1".into(),
            tool: TOOL.into(),
            args: args(order, "acme"),
            caller: Caller::agent(AGENT).for_user("customer").in_session("chat"),
        };
        let (authority, call) = (Rc::new(authority), Rc::new(call));
        Self { state: Rc::default(), now: START, authority, order, call, salt: SALT, next_index: 1 }
    }

    /// What can change where a later step goes, besides the onlooker's account.
    pub fn fingerprint(&self) -> impl Eq + Hash + use<> {
        let request = self.state.request.as_ref().map(|request| {
            let votes = request.votes().iter().map(|it| &it.vote);
            let votes = votes.map(|it| (it.approver.clone(), it.standing.is_some()));
            let mut votes: Vec<_> = votes.collect();
            votes.sort();
            (request_state_name(request.state()), json!(request.rule()).to_string(), votes)
        });
        (call_state_name(&self.state.call.state), request)
    }

    /// Gives the entries that the action adds.
    pub fn act(&mut self, setting: &Setting, action: Action) -> Vec<Body> {
        match action {
            Action::Dispatch(spent, earlier) => {
                let standing = if earlier.has_standing() { &setting.standing[..] } else { &[] };
                self.dispatch(setting, spent, earlier.has_rejection(), standing)
            }
            Action::Vote(voter, Answer::No) => self.vote(setting, voter, Choice::Reject, None),
            Action::Vote(voter, answer) => {
                let lasts = (answer == Answer::Standing).then_some(STANDS);
                self.vote(setting, voter, Choice::Approve, lasts)
            }
            Action::Edit(editor, cents) => self.edit(setting, editor, cents),
            Action::Revoke(voter) => self.step(Event::Revoke { actor: name(voter) }),
            Action::Wait(count) => {
                self.now = self.now + minutes(count);
                Vec::new()
            }
            Action::Reenrol(voter) => {
                let removal = Change::ApproverRemoved(name(voter).into());
                for change in [removal, setting.enrolment(voter)] {
                    Rc::make_mut(&mut self.authority).apply(self.next_index, self.now, change);
                    self.next_index += 1;
                }
                Vec::new()
            }
            Action::Try(later) => self.try_later(setting, later),
        }
    }

    /// The later call is offered the request whatever its state, so the step alone must tell.
    fn try_later(&self, setting: &Setting, later: Later) -> Vec<Body> {
        let (mut order, mut vendor, mut spent) = (self.order, "acme", Spent::Little);
        let mut call = Call { step: "2".into(), ..Call::clone(&self.call) };
        match later {
            Later::Same => {}
            Later::Smaller => order.cents -= 1,
            Later::Larger => order.cents += 1,
            Later::OtherVendor => vendor = "globex",
            Later::OtherSession => call.caller = call.caller.in_session("another chat"),
            Later::OtherUser => call.caller = call.caller.for_user("another customer"),
            Later::OtherKind if order.kind == Kind::Contract => order.kind = Kind::Personal,
            Later::OtherKind => order.kind = Kind::Contract,
            Later::Busy => spent = Spent::Much,
            Later::Denied => order.kind = Kind::Stolen,
            Later::OverBudget => spent = Spent::All,
        }
        call.args = args(order, vendor);
        let until = self.state.request.as_ref().and_then(Request::rejected_until);
        let is_rejected = later == Later::Same && Some(self.now) < until;
        let (state, call, salt) = (Rc::default(), Rc::new(call), Salt([6; 16]));
        let mut other = Self { state, call, salt, ..self.clone() };
        other.dispatch(setting, spent, is_rejected, self.state.request.as_slice())
    }

    fn dispatch(
        &mut self,
        setting: &Setting,
        spent: Spent,
        is_rejected: bool,
        standing: &[Request],
    ) -> Vec<Body> {
        let (state, call) = (self.state.clone(), self.call.clone());
        let input =
            setting.input(&call.caller, state.edited_args().unwrap_or(&call.args), self.now);
        let usage = match spent {
            Spent::Little => Usage::default(),
            Spent::Much => Usage([("calls".into(), 11.into())].into()),
            Spent::All => Usage([("paid".into(), 5000.into())].into()),
        };
        self.step(Event::Dispatch(&Dispatch {
            call: &call,
            door: Door::Http,
            screened: &screen(&input),
            input,
            facts: FactsRead::Current,
            context: DecisionContext { usage, ..DecisionContext::default() },
            token: Ok(None),
            claims_idempotence: false,
            lease: minutes(10),
            executor: None,
            has_permit: false,
            unknown_duplicate: None,
            key_holder: None,
            rejection: is_rejected.then_some("an approver rejected this call"),
            standing,
            check_type: |_| Ok(()),
        }))
    }

    /// A standing approval is signed whether or not one is offered.
    fn vote(
        &mut self,
        setting: &Setting,
        voter: Voter,
        choice: Choice,
        lasts: Option<u8>,
    ) -> Vec<Body> {
        let request = self.state.request.as_ref().unwrap();
        let key = match voter {
            Voter::User => setting.application.id(),
            _ => setting.keys[voter as usize].id(),
        };
        let mut vote = request.draft(name(voter), key, choice, "", START).unwrap();
        let scope = request.decision.input_hash;
        vote.standing = lasts.map(|it| StandingChoice { lasts: minutes(it), scope });
        self.step(Event::Vote(&CastVote {
            reason: String::new(),
            signed: setting.sign(voter, vote),
        }))
    }

    fn edit(&mut self, setting: &Setting, editor: Voter, cents: u32) -> Vec<Body> {
        let (state, call) = (self.state.clone(), self.call.clone());
        let shown = state.request.as_ref().unwrap().plaintext().unwrap();
        let order = Order { cents, ..self.order };
        let edit = Unmasked::new(args(order, "acme").text(), &shown.args, shown.decided_args());
        let edit = edit.unwrap();
        let input = setting.input(&call.caller, edit.args(), self.now);
        self.step(Event::Amend(&Amendment {
            editor: name(editor),
            call: &call,
            screened: &screen(&input),
            input,
            usage: Usage::default(),
            edit: &edit,
        }))
    }

    fn step(&mut self, event: Event<'_>) -> Vec<Body> {
        let snapshot = Snapshot {
            now: self.now,
            next_index: self.next_index,
            authority: &self.authority,
            call: CallId::of(&self.salt),
            salt: self.salt,
            is_erased: false,
            new_request: RequestId(u128::from(self.next_index).to_be_bytes()),
        };
        let Ok(transition) = step(State::clone(&self.state), event, &snapshot) else {
            return Vec::new();
        };
        self.state = Rc::new(transition.state);
        self.next_index += transition.entries.len() as u64;
        transition.entries.into_iter().map(|(body, _)| body).collect()
    }
}

fn name(voter: Voter) -> &'static str {
    ["ann", "bob", "cy", Vote::USER][voter as usize]
}

fn args(Order { kind, cents }: Order, vendor: &str) -> Args {
    let args = json!({ "cents": cents, "kind": format!("{kind:?}"), "vendor": vendor });
    Args::parse(&args.to_string()).unwrap()
}
