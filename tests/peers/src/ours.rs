//! The gate's work on an allowed call, without its store.

use anyhow::{Result, ensure};
use permitslip_audit::Line;
use permitslip_core::{
    ApprovedFor, Args, AttemptStatus, Body, Call, CallId, Caller, Change, Changed, Checkpoint,
    Decided, DecisionContext, Detail, Digest, Grant, Head, Holding, Input, KeyState, Passport,
    PublicKey, Role, Run, Salt, SecretKey, SignedEntry, Standing, Time, ToolPolicy, Verdict,
    decide,
};
use serde_json::json;

/// The call that every side decides.
pub const ARGS: &str = r#"{"cents": 4200, "currency": "USD", "order": "order-81"}"#;

/// One call for each of the three conditions, which every side must deny.
pub const DENIED: [&str; 3] = [
    r#"{"cents": 5001, "currency": "USD", "order": "order-81"}"#,
    r#"{"cents": 4200, "currency": "GBP", "order": "order-81"}"#,
    r#"{"cents": 4200, "currency": "USD", "order": "gift-81"}"#,
];

const RULE: &str =
    "cents > 5000 or not (currency in ['USD', 'EUR']) or not starts_with(order, 'order-')";
const NOW: Time = Time(1_800_000_000_000);

/// The arguments, for peers that take typed values.
#[derive(serde::Deserialize)]
pub struct Refund {
    pub cents: i64,
    pub currency: String,
    pub order: String,
}

pub struct Ledger {
    pub head: Head,
    registry: SecretKey,
    gate: SecretKey,
    policy: ToolPolicy,
    passport: Passport,
    facts: Args,
}

pub fn trusted() -> PublicKey {
    SecretKey::from_seed(&[1; 32]).public()
}

impl Ledger {
    /// Also gives the lines that a bundle of it starts with.
    pub fn new() -> Result<(Self, Vec<Line>)> {
        let [registry, gate] = [1, 2].map(|seed| SecretKey::from_seed(&[seed; 32]));
        let binding = serde_json::from_value(json!({ "deny_when": RULE }))?;
        let policy = ToolPolicy::new("refund", binding, None)?;
        let passport = json!({ "agent_id": "support", "status": "active", "capabilities": [{ "id": "refund" }] });
        let passport = Passport::parse(&passport.to_string())?.signed(&registry);
        let (tools, hash) = (vec![("refund".into(), policy.hash())], passport.digest());
        let changes = [
            (None, Change::Key(KeyState::new(gate.public(), Role::Gate))),
            (
                Some(Line::Policy(policy.text().into())),
                Change::Policy {
                    by_worker: false,
                    file: Digest::default(),
                    tools,
                    undoes: Vec::new(),
                },
            ),
            (
                Some(Line::Passport(passport.text().into())),
                Change::Passport {
                    agent: "support".into(),
                    holding: Some(Holding { from_file: true, hash }),
                },
            ),
        ];
        let (mut head, mut lines) = (Head::default(), Vec::new());
        for (document, to) in changes {
            let body = Body::Change(Changed { actor: "operator".into(), reason: "".into(), to });
            lines.extend(
                document.into_iter().chain([line(head.append(body, NOW, &registry).0, None)]),
            );
        }
        Ok((Self { head, registry, gate, policy, passport, facts: Args::empty() }, lines))
    }

    pub fn call(&self, args: &str) -> Result<Call> {
        let run = Run {
            namespace: "default".into(),
            run_id: "0198c5a2-7f3e-7b41-9d52-3c1e8a6f4b70".into(),
            workflow_id: "ticket-4711".into(),
        };
        let (args, caller) = (Args::parse(args)?, Caller::agent("support").for_user("customer-7"));
        Ok(Call { run, step: self.head.size().to_string(), tool: "refund".into(), args, caller })
    }

    /// The whole decision, passport included, on a call that is parsed already.
    pub fn allows(&self, call: &Call) -> bool {
        decide(&self.input(call), &Default::default()).verdict == Verdict::Allow
    }

    fn input<'a>(&'a self, call: &'a Call) -> Input<'a> {
        Input {
            tool: &call.tool,
            args: &call.args,
            facts: &self.facts,
            caller: &call.caller,
            passport: Some(Standing::assumed(&self.passport)),
            policy: Some(&self.policy),
            type_error: None,
            parents: Vec::new(),
            now: NOW.into(),
        }
    }

    /// Parses, decides, records and signs.
    pub fn permit(&mut self, args: &str) -> Result<(Line, Salt)> {
        let (call, salt) = (self.call(args)?, Salt(u128::from(self.head.size()).to_le_bytes()));
        let input = self.input(&call);
        let context = DecisionContext::default();
        let decision = decide(&input, &context.usage);
        ensure!(decision.verdict == Verdict::Allow, "{}", decision.message);
        let (decision, plaintext) = Decided::record(
            &call,
            permitslip_core::Door::Temporal,
            salt,
            &input,
            &decision,
            context,
        );
        let grant = Grant {
            approval: None,
            approved_for: ApprovedFor { attempt: 1, step_index: call.step },
            decision,
            discard_result: false,
            due: None,
            executor: None,
            idempotent: false,
            exp: Time(NOW.0 + 300_000),
            not_enforced: false,
            vouches: false,
        };
        let (signed, _) = self.head.append(Body::Permit(grant), NOW, &self.gate);
        Ok((line(signed, Some(Detail::Decision(plaintext))), salt))
    }

    pub fn outcome(&mut self, salt: Salt) -> Line {
        let (call, text) = (CallId::of(&salt), r#"{"refund":"re-1"}"#);
        let body = Body::Outcome {
            declined: false,
            discarded: false,
            attempt: 1,
            call,
            fate: AttemptStatus::Done,
            text_hash: salt.hide_text(text),
        };
        line(
            self.head.append(body, NOW, &self.gate).0,
            Some(Detail::Note { salt, text: text.into() }),
        )
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::sign(self.registry.id(), self.head.tree(), &self.gate)
    }
}

fn line(SignedEntry { sig, text }: SignedEntry, detail: Option<Detail>) -> Line {
    Line::Entry { detail, proof: Vec::new(), sig, text }
}
