//! Tokens, permits, votes and entries: what each is bound to, and their bytes.

use std::time::Duration;

use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use permitslip_core::*;
use sha2::Sha256;

const SALT: Salt = Salt([7; 16]);
const REQUEST: RequestId = RequestId([9; 16]);
const POLICY: Digest = Digest([3; 32]);
const NOW: Time = Time(1_800_000_000_000);
const EXP: Time = Time(NOW.0 + 3_600_000);

fn secret() -> ServerSecret {
    ServerSecret::from_seed(&[1; 32])
}

fn key() -> SecretKey {
    SecretKey::from_seed(&[2; 32])
}

fn call() -> Call {
    Call {
        run: Run {
            namespace: "default".into(),
            run_id: "run".into(),
            workflow_id: "ticket".into(),
        },
        step: "a".into(),
        tool: "bc".into(),
        args: Args::parse(r#"{"cents": 12000}"#).unwrap(),
        caller: Caller::agent("support").for_user("customer").in_session("chat"),
    }
}

fn changed(change: impl FnOnce(&mut Call)) -> Call {
    let mut call = call();
    change(&mut call);
    call
}

fn subject(call: &Call) -> Subject {
    call.subject(&SALT, &call.args, &Args::empty(), Some(POLICY))
}

fn token(call: &Call) -> Token {
    secret().mint(REQUEST, subject(call), &call.caller, SALT, EXP)
}

fn check(text: &str, call: &Call) -> Result<(), TokenError> {
    text.parse::<Token>()?.verify(&secret(), call).map(drop)
}

fn tag(token: &Token) -> String {
    serde_json::to_value(token).unwrap()["tag"].as_str().unwrap().into()
}

pub fn decided() -> Decided {
    let passport = Some(PassportSeen { hash: Digest([4; 32]), status: Status::Active });
    let (code, rule) = ("oap.approval_required".into(), Some("escalate_when".into()));
    Decided {
        by_gate: false,
        door: None,
        verdict: None,
        code,
        engine: 1,
        input_hash: Digest([5; 32]),
        parents: Vec::new(),
        passport,
        rule,
        subject: subject(&call()),
    }
}

fn vote() -> SignedVote {
    let (approver, reason_hash, subject) =
        ("lead".into(), SALT.hide_text("fine"), subject(&call()));
    Vote {
        approver,
        key_id: key().id(),
        reason_hash,
        request: REQUEST,
        standing: None,
        subject,
        time: NOW,
        verdict: Choice::Approve,
    }
    .sign(&key())
}

fn grant() -> Grant {
    Grant {
        approval: Some(Approval {
            request: REQUEST,
            standing: None,
            votes: vec![vote().vote.digest()],
        }),
        approved_for: ApprovedFor { attempt: 1, step_index: "a".into() },
        decision: decided(),
        discard_result: false,
        due: None,
        executor: None,
        exp: EXP,
        idempotent: false,
        vouches: false,
        not_enforced: false,
    }
}

fn permit(body: Body) -> SignedPermit {
    SignedPermit {
        caller: call().caller,
        entry: Head::default().append(body, NOW, &key()).0,
        salt: SALT,
    }
}

#[test]
fn a_token_with_any_bit_flipped_is_refused() {
    let text = token(&call()).to_string();
    assert_eq!(check(&text, &call()), Ok(()));
    for (position, bit) in
        (0..text.len()).flat_map(|position| (0..7).map(move |bit| (position, bit)))
    {
        let mut flipped = text.clone().into_bytes();
        flipped[position] ^= 1 << bit;
        assert!(
            check(str::from_utf8(&flipped).unwrap(), &call()).is_err(),
            "bit {bit} of byte {position}"
        );
    }
}

#[test]
fn a_token_fits_no_other_run_step_tool_arguments_or_principal() {
    let others = [
        (changed(|it| it.run.run_id.push('2')), "run"),
        (changed(|it| it.run.workflow_id.push('2')), "run"),
        (changed(|it| it.run.namespace.push('2')), "run"),
        (changed(|it| it.step.push('2')), "step"),
        (changed(|it| it.tool.push('2')), "tool"),
        (changed(|it| it.args = Args::parse(r#"{"cents": 12001}"#).unwrap()), "arguments"),
        (changed(|it| it.caller.user = Some("somebody else".into())), "caller"),
        (changed(|it| it.caller.agent.push('2')), "caller"),
        (changed(|it| it.caller.session = None), "caller"),
    ];
    for (other, part) in others {
        assert_eq!(check(&token(&call()).to_string(), &other), Err(TokenError::OtherCall(part)));
    }
    let for_another =
        secret().mint(REQUEST, subject(&call()), &Caller::agent("support"), SALT, EXP);
    assert_eq!(check(&for_another.to_string(), &call()), Err(TokenError::OtherCall("principal")));
}

#[test]
fn a_tag_cannot_be_made_without_the_secret() {
    let other = ServerSecret::from_seed(&[8; 32]);
    let forged = other.mint(REQUEST, subject(&call()), &call().caller, SALT, EXP).to_string();
    assert_eq!(check(&forged, &call()), Err(TokenError::OtherSecret(other.id())));
    let disguised = forged.replace(&other.id().to_string(), &secret().id().to_string());
    assert_eq!(check(&disguised, &call()), Err(TokenError::BadTag));
}

#[test]
fn a_tag_is_the_hmac_of_the_claims_under_the_runs_own_key() {
    let mut run_key = [0; 32];
    Hkdf::<Sha256>::new(None, &[1; 32]).expand(b"run", &mut run_key).unwrap();
    let claims = json::canonical(&serde_json::to_value(token(&call())).unwrap()["claims"]);
    let mac = Hmac::<Sha256>::new_from_slice(&run_key)
        .unwrap()
        .chain_update(format!("permitslip/token/1\n{claims}"));
    assert_eq!(tag(&token(&call())), const_hex::encode(mac.finalize().into_bytes()));
}

#[test]
fn text_cannot_move_from_one_signed_field_to_its_neighbour() {
    let moved = [
        changed(|it| (it.step, it.tool) = ("ab".into(), "c".into())),
        changed(|it| (it.run.run_id, it.run.workflow_id) = ("runt".into(), "icket".into())),
        changed(|it| it.caller = Caller::agent("supportc").for_user("customer").in_session("hat")),
    ];
    for other in moved {
        assert_ne!(tag(&token(&other)), tag(&token(&call())));
    }
}

#[test]
fn a_permit_fits_no_other_caller_step_attempt_policy_or_activity() {
    let (call, permit, keys) = (call(), permit(Body::Permit(grant())), [key().public()]);
    let (granted, stranger, args) = (grant().approved_for, Caller::agent("support"), Args::empty());
    let (step, attempt) = (
        ApprovedFor { step_index: "b".into(), ..granted.clone() },
        ApprovedFor { attempt: 2, ..granted.clone() },
    );
    let executor = Executor { activity_id: "1".into(), run_id: "run".into() };
    let mut exact = Intent::new(&call.tool, &call.args);
    (exact.caller, exact.approved_for, exact.policy_version) =
        (Some(&call.caller), Some(&granted), Some(POLICY));
    assert_eq!(permit.verify(&keys, &exact, NOW).unwrap().grant(), &grant());

    let mut moved = vec![exact; 7];
    moved[0].tool = "other";
    moved[1].args = &args;
    moved[2].caller = Some(&stranger);
    moved[3].approved_for = Some(&step);
    moved[4].approved_for = Some(&attempt);
    moved[5].policy_version = Some(Digest([0; 32]));
    moved[6].executor = Some(&executor);
    for (intent, part) in moved.iter().zip([
        "tool",
        "arguments",
        "caller",
        "step",
        "attempt",
        "policy",
        "run or activity",
    ]) {
        assert_eq!(permit.verify(&keys, intent, NOW).unwrap_err(), PermitError::OtherCall(part));
    }
    let relabelled = SignedPermit { caller: stranger.clone(), ..permit };
    assert!(relabelled.verify(&keys, &Intent::new(&call.tool, &call.args), NOW).is_err());
}

#[test]
fn only_a_current_enforced_permit_of_a_trusted_key_verifies() {
    let (call, keys) = (call(), [key().public()]);
    let mut intent = Intent::new(&call.tool, &call.args);
    let fault = |permit: &SignedPermit, now| permit.verify(&keys, &intent, now).unwrap_err();
    let (mut real, observed) = (
        permit(Body::Permit(grant())),
        permit(Body::Permit(Grant { not_enforced: true, ..grant() })),
    );
    assert_eq!(fault(&real, EXP), PermitError::Expired(EXP));
    assert_eq!(fault(&permit(Body::Denial(decided())), NOW), PermitError::NoPermit);
    assert_eq!(fault(&observed, NOW), PermitError::NotEnforced);
    assert_eq!(
        real.verify(&[SecretKey::from_seed(&[0; 32]).public()], &intent, NOW).unwrap_err(),
        PermitError::BadSignature
    );
    real.entry.text = real.entry.text.replace(r#""attempt":1"#, r#""attempt":2"#);
    assert_eq!(fault(&real, NOW), PermitError::BadSignature);
    intent.observed = true;
    assert!(observed.verify(&keys, &intent, NOW).is_ok());
}

/// One of every kind of entry, with every optional field.
fn bodies() -> Vec<Body> {
    let (call, request, text_hash) = (CallId::of(&SALT), REQUEST, SALT.hide_text("text"));
    let (hour, name) = (Duration::from_hours(1), || String::from("name"));
    let widen = Some(Widen { after: hour, group: name() });
    let rule = ApprovalRule {
        group: Some(name()),
        remind_every: Some(hour),
        tier: Some(1),
        widen,
        ..Default::default()
    };
    let executor = Some(Executor { activity_id: "1".into(), run_id: "run".into() });
    let mut edited = decided();
    edited.subject.asked_hash = Some(text_hash);
    let changes = [
        Change::Key(KeyState::new(key().public(), Role::Gate)),
        Change::Policy {
            by_worker: true,
            file: POLICY,
            tools: vec![(name(), POLICY)],
            undoes: Vec::new(),
        },
        Change::Passport {
            agent: name(),
            holding: Some(Holding { from_file: true, hash: POLICY }),
        },
        Change::Status { agent: name(), status: Status::Suspended },
        Change::Freeze { frozen: true, tool: Some(name()) },
        Change::Approver(Approver {
            credentials: vec![Credential::Ed25519(key().public())],
            groups: vec![name()],
            name: name(),
        }),
        Change::ApproverRemoved(name()),
        Change::ApiKey(permitslip_core::ApiKey {
            application: false,
            agents: vec![name()],
            hash: POLICY,
            name: name(),
        }),
        Change::ApiKeyRevoked(name()),
    ];
    let mut bodies = vec![
        Body::Permit(Grant { executor, not_enforced: true, ..grant() }),
        Body::Denial(decided()),
        Body::Escalation {
            deadline: EXP,
            decision: decided(),
            request,
            rule: ApprovalRule::default(),
        },
        Body::Amendment {
            actor: name(),
            deadline: EXP,
            decision: edited,
            replaces: request,
            request,
            rule,
        },
        Body::Repeat { decision: decided(), of: call },
        Body::Vote(vote()),
        Body::Closure { call, request, state: Closed::Approved, text_hash },
        Body::Redemption { attempt: 1, call },
        Body::Outcome {
            attempt: 1,
            call,
            declined: false,
            discarded: false,
            fate: AttemptStatus::Done,
            text_hash,
        },
        Body::Settlement { call, text_hash },
        Body::Resolution { actor: name(), call, fate: AttemptStatus::NoEffect, text_hash },
    ];
    bodies.extend(changes.map(|to| Body::Change(Changed { actor: name(), reason: name(), to })));
    bodies
}

#[test]
fn signed_bytes_are_canonical_and_match_the_vectors() {
    assert_vectors("vectors.jsonl", vec![token(&call()).to_string()], bodies());
}

#[test]
fn the_verdict_the_door_and_the_gates_own_refusal_match_their_vectors() {
    let doors = [Door::Temporal, Door::Python, Door::Http, Door::Mcp, Door::Hook, Door::Oap];
    let by = |door, verdict, code: &str| Decided {
        code: code.into(),
        door: Some(door),
        engine: 2,
        rule: None,
        verdict: Some(verdict),
        ..decided()
    };
    let refusal =
        |door| Decided { by_gate: true, ..by(door, Verdict::Deny, "permitslip.conflict") };
    let mut bodies = Vec::from(doors.map(refusal).map(Body::Denial));
    bodies.extend([
        Body::Permit(Grant {
            decision: by(Door::Http, Verdict::Escalate, "oap.approval_required"),
            ..grant()
        }),
        Body::Permit(Grant {
            decision: by(Door::Http, Verdict::Allow, "oap.allowed"),
            approval: None,
            ..grant()
        }),
    ]);
    assert_vectors("vectors-engine-2.jsonl", Vec::new(), bodies);
}

#[test]
fn a_discarded_result_and_a_rollback_match_their_vectors() {
    let (call, fate) = (decided().subject.call, AttemptStatus::Done);
    let text_hash = permitslip_core::Salt([7; 16]).hide_result(r#"{ "b": 1.0, "a": 2 }"#);
    let to = Change::Policy {
        by_worker: false,
        file: POLICY,
        tools: Vec::new(),
        undoes: vec![text_hash],
    };
    let bodies = vec![
        Body::Permit(Grant { discard_result: true, due: Some(EXP), ..grant() }),
        Body::Outcome { attempt: 1, call, declined: false, discarded: true, fate, text_hash },
        Body::Change(Changed { actor: "operator".into(), reason: String::new(), to }),
    ];
    assert_vectors("vectors-options.jsonl", Vec::new(), bodies);
}

fn assert_vectors(file: &str, mut lines: Vec<String>, bodies: Vec<Body>) {
    let mut head = Head::default();
    for body in bodies {
        let (signed, _) = head.append(body.clone(), NOW, &key());
        assert_eq!(signed.unverified().unwrap().body, body);
        lines.push(format!(r#"{{"entry":{},"sig":"{}"}}"#, signed.text, signed.sig));
    }
    for line in &lines {
        assert_eq!(*line, json::canonical(&json::parse(line).unwrap()));
    }
    let path = format!("{}/tests/{file}", env!("CARGO_MANIFEST_DIR"));
    assert_eq!(std::fs::read_to_string(path).unwrap().lines().collect::<Vec<_>>(), lines);
}
