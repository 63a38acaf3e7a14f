//! A small ledger that a test writes with the real keys, as it pleases.

use std::io::Cursor;

use permitslip_audit::{Audit, AuditError, Header, Line, Trust, verify};
use permitslip_core::merkle::{self, Frontier};
use permitslip_core::*;
use serde_json::json;

const NOW: Time = Time(1_800_000_000_000);

pub const REGISTRY: u8 = 1;
pub const GATE: u8 = 2;
/// A registry key that the ledger lacks until a test adds it.
pub const HEIR: u8 = 3;

pub struct Ledger {
    head: Head,
    hashes: Vec<Digest>,
    lines: Vec<Line>,
    policy: ToolPolicy,
    pub passport: Passport,
}

pub fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed(&[seed; 32])
}

impl Ledger {
    /// The agent `bot` may pay up to 900 cents at a time, and has a passport by `signer`.
    pub fn new(signer: u8) -> Self {
        let binding = json!({
            "deny_when": "cents > 900", "counters": { "spent": { "sum": "cents", "window": "day" } },
        });
        let policy =
            ToolPolicy::new("pay", serde_json::from_value(binding).unwrap(), None).unwrap();
        let passport = r#"{"agent_id":"bot","capabilities":["pay"],"status":"active"}"#;
        let passport = Passport::parse(passport).unwrap().signed(&key(signer));
        let tools = vec![("pay".into(), policy.hash())];
        let holding = Some(Holding { from_file: true, hash: passport.digest() });
        let mut ledger =
            Self { head: Head::default(), hashes: vec![], lines: vec![], policy, passport };
        ledger.add_key(GATE, Role::Gate);
        ledger.lines.push(Line::Policy(ledger.policy.text().into()));
        ledger.change(Change::Policy {
            by_worker: false,
            file: Digest::default(),
            tools,
            undoes: Vec::new(),
        });
        ledger.lines.push(Line::Passport(ledger.passport.text().into()));
        ledger.change(Change::Passport { agent: "bot".into(), holding });
        ledger
    }

    pub fn add_key(&mut self, seed: u8, role: Role) {
        self.change(Change::Key(KeyState::new(key(seed).public(), role)));
    }

    /// Decides a payment as if nothing was spent yet. `forge` may then change the record, which
    /// goes into a permit or a denial as `is_permit` says.
    pub fn pay(&mut self, cents: u32, is_permit: bool, forge: impl Fn(&mut Decided)) -> CallId {
        let (step, name) = (self.head.size(), || String::from("name"));
        let call = Call {
            run: Run { namespace: name(), run_id: name(), workflow_id: name() },
            step: step.to_string(),
            tool: "pay".into(),
            args: Args::parse(&json!({ "cents": cents }).to_string()).unwrap(),
            caller: Caller::agent("bot"),
        };
        let input = Input {
            passport: Some(Standing::assumed(&self.passport)),
            policy: Some(&self.policy),
            tool: &call.tool,
            caller: &call.caller,
            args: &call.args,
            facts: &Args::empty(),
            parents: Vec::new(),
            now: NOW.into(),
            type_error: None,
        };
        let (salt, context) = (Salt([0xa0 + step as u8; 16]), DecisionContext::default());
        let decision = decide(&input, &context.usage);
        let (mut decision, texts) =
            Decided::record(&call, Door::Http, salt, &input, &decision, context);
        forge(&mut decision);
        let approved_for = ApprovedFor { attempt: 1, step_index: call.step };
        let body = match is_permit {
            false => Body::Denial(decision),
            true => Body::Permit(Grant {
                approved_for,
                decision,
                exp: NOW,
                approval: None,
                discard_result: false,
                vouches: false,
                due: None,
                executor: None,
                idempotent: false,
                not_enforced: false,
            }),
        };
        self.append(body, GATE, Some(Detail::Decision(texts)));
        CallId::of(&salt)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::sign(key(REGISTRY).id(), self.head.tree(), &key(GATE))
    }

    /// The lines of the whole ledger, or of the proof of its only call.
    pub fn bundle(&self, call: Option<CallId>) -> Vec<String> {
        let mut lines = self.lines.clone();
        lines.sort_by_key(|line| call.is_some() && matches!(line, Line::Entry { .. }));
        let proofs = lines.iter_mut().filter_map(|line| match line {
            Line::Entry { proof, .. } if call.is_some() => Some(proof),
            _ => None,
        });
        for (index, proof) in (0..).zip(proofs) {
            let spans = merkle::inclusion(index, self.head.size()).into_iter();
            proof.extend(spans.map(|it| root(&self.hashes[it.start as usize..it.end as usize])));
        }
        let header = json::text_of(&Header::new(self.checkpoint(), call));
        [header].into_iter().chain(lines.iter().map(json::text_of)).collect()
    }

    pub fn audit(&self) -> Result<Audit, (u64, Fault)> {
        audit(&self.bundle(None).join("\n")).map_err(|error| match error {
            AuditError::Entry { index, fault } => (index, fault),
            other => panic!("{other}"),
        })
    }

    fn change(&mut self, to: Change) {
        let changed = Changed { actor: "operator".into(), reason: String::new(), to };
        self.append(Body::Change(changed), REGISTRY, None);
    }

    fn append(&mut self, body: Body, signer: u8, detail: Option<Detail>) {
        let (signed, _) = self.head.append(body, NOW, &key(signer));
        self.hashes.push(signed.hash());
        self.lines.push(Line::Entry { detail, proof: vec![], sig: signed.sig, text: signed.text });
    }
}

pub fn audit(bundle: &str) -> Result<Audit, AuditError> {
    let trust = Trust { keys: vec![key(REGISTRY).public()], ..Trust::default() };
    verify(bundle.as_bytes(), trust, Cursor::new(Vec::new()))
}

fn root(leaves: &[Digest]) -> Digest {
    let mut tree = Frontier::default();
    leaves.iter().for_each(|&leaf| drop(tree.push(leaf)));
    tree.root()
}
