//! Who gets a session, what ends one, and what an attestation proves.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use permitslip_core::{
    Account, Algorithm, Assertion, Attestation, CastVote, Choice, Credential, Digest, Passkey,
    Proof, RequestId, SignedVote, StepError, Vote, VoteError,
};
use permitslip_gate::inbox::{Ballot, Identity, SignIn};
use permitslip_gate::{Error, KeyFile};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use crate::harness::{HOUR, Harness, MINUTE, POLICY, approver, key, pay, policy_with};

pub fn identity(subject: &str, name: &str, member_of: &[&str]) -> Identity {
    let account = Account { issuer: "https://sso.example".into(), subject: subject.into() };
    let groups = ["finance", "ops"].map(|group| (group.into(), member_of.contains(&group)));
    Identity { account, name: name.into(), groups: groups.into() }
}

fn device() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap()
}

fn passkey() -> Passkey {
    let (key, origin) = (BASE64.encode(device().public_key()), "http://localhost".into());
    Passkey {
        algorithm: Algorithm::Eddsa,
        handle: "AQ".into(),
        key,
        origin,
        rp_id: "localhost".into(),
    }
}

fn answer(challenge: Digest) -> Assertion {
    let client = json!({ "type": "webauthn.get", "challenge": BASE64.encode(challenge.0), "origin": "http://localhost" }).to_string();
    let said = [digest(&SHA256, b"localhost").as_ref(), &[0b101, 0, 0, 0, 0]].concat();
    let signature = device().sign(&[&said, digest(&SHA256, client.as_bytes()).as_ref()].concat());
    Assertion {
        authenticator_data: BASE64.encode(said),
        client_data: BASE64.encode(client),
        signature: BASE64.encode(signature),
    }
}

impl Harness {
    /// Enrols a passkey for an approver, and votes with it.
    pub async fn approve_by_passkey(&self, request: RequestId, name: &str) {
        let session = SignIn(&self.gate)
            .enrol(&SignIn(&self.gate).invite(name).await.unwrap(), passkey())
            .await;
        self.approve_in(&session.unwrap(), request).await;
    }

    /// Signs in through a provider, and votes on the inbox's word.
    pub async fn approve_signed_in(&self, request: RequestId, name: &str) {
        let session = SignIn(&self.gate).with_account(identity(name, name, &["finance"])).await;
        self.approve_in(&session.unwrap(), request).await;
    }

    async fn approve_in(&self, session: &str, request: RequestId) {
        let person = SignIn(&self.gate).session(session).await.unwrap().unwrap();
        let (signer, time) = (person.signers()[0].id(), self.gate.now());
        let ballot = Ballot {
            standing: None,
            requests: vec![request],
            verdict: Choice::Approve,
            reason: String::new(),
            signer,
            time,
        };
        let challenge = person.challenge(&ballot).await.unwrap();
        let signed = (signer == passkey().id()).then(|| answer(challenge));
        person.cast(&ballot, signed).await.unwrap().remove(0).unwrap();
    }
}

on_both_stores! {
    async fn invitations_and_sessions_work_for_their_time_and_their_purpose_alone(harness: POLICY) {
        let gate = &harness.gate;
        let (used, late) = (SignIn(gate).invite("Lead").await.unwrap(), SignIn(gate).invite("clerk").await.unwrap());
        assert!(SignIn(gate).session(&used).await.unwrap().is_none());
        let session = SignIn(gate).enrol(&used, passkey()).await.unwrap();
        assert_eq!(SignIn(gate).session(&session).await.unwrap().unwrap().approver().name, "lead");
        for secret in [&used, &session] {
            assert!(matches!(SignIn(gate).enrol(secret, passkey()).await, Err(Error::Access(_))));
        }
        let shared = SignIn(gate).enrol(&late, passkey()).await.unwrap_err();
        assert!(shared.to_string().contains("already belongs"), "{shared}");

        harness.skip(12 * HOUR);
        assert!(SignIn(gate).session(&session).await.unwrap().is_none());
        assert_eq!(SignIn(gate).invited(&late).await.unwrap().name, "clerk");
        harness.skip(60 * HOUR);
        assert!(SignIn(gate).invited(&late).await.is_err());
    }

    async fn a_passkey_signs_in_once_for_each_fresh_challenge_of_the_gates_own(harness: POLICY) {
        let gate = &harness.gate;
        let sign_in = async |it: permitslip_gate::inbox::Challenge| SignIn(gate).with_passkey(it, &passkey(), &answer(it.digest())).await.is_ok();
        assert!(!sign_in(SignIn(gate).challenge().await.unwrap()).await, "it is not enrolled yet");
        SignIn(gate).enrol(&SignIn(gate).invite("lead").await.unwrap(), passkey()).await.unwrap();
        let (first, second) = (SignIn(gate).challenge().await.unwrap(), SignIn(gate).challenge().await.unwrap());
        assert_eq!([sign_in(first).await, sign_in(first).await], [true, false]);

        harness.skip(6 * MINUTE);
        assert!(!sign_in(second).await);
        let mut renewed = json!(second);
        renewed["issued"] = json!(gate.now());
        assert!(!sign_in(serde_json::from_value(renewed).unwrap()).await);
    }

    async fn a_removed_person_returns_only_by_an_operators_hand_and_with_no_old_session(harness: POLICY) {
        let (gate, person) = (&harness.gate, identity("1", "controller", &["finance"]));
        let session = SignIn(gate).with_account(person.clone()).await.unwrap();
        let invitation = SignIn(gate).invite("controller").await.unwrap();
        gate.admin("operator").remove_approver("CONTROLLER").await.unwrap();
        for again in [person.clone(), identity("1", "renamed", &["finance"]), identity("2", "Controller", &["finance"])] {
            assert!(SignIn(gate).with_account(again).await.unwrap_err().to_string().contains("was removed"));
        }
        gate.admin("operator").set_approver(approver("controller", &[], &[])).await.unwrap();
        SignIn(gate).with_account(person).await.unwrap();
        assert!(SignIn(gate).session(&session).await.unwrap().is_none());
        assert!(SignIn(gate).invited(&invitation).await.is_err());
    }

    async fn a_person_or_key_that_returns_brings_back_no_vote_and_no_session(harness: policy_with("approval.quorum = 2")) {
        let (gate, admin) = (&harness.gate, harness.gate.admin("operator"));
        let request = harness.request(&pay(1, 60)).await;
        let old = harness.cast(request, "lead", &key("lead"), Choice::Approve, "").await;
        gate.vote(old.clone()).await.unwrap();
        admin.remove_approver("lead").await.unwrap();
        admin.set_approver(approver("lead", &["finance"], &["lead"])).await.unwrap();
        assert!(matches!(gate.vote(old).await, Err(Error::Step(StepError::Vote(VoteError::Void)))));
        assert_eq!(harness.approve(request, "clerk").await.unwrap().closed(), None);

        let person = identity("1", "controller", &["finance"]);
        let session = SignIn(gate).with_account(person.clone()).await.unwrap();
        admin.set_approver(approver("controller", &["finance"], &[])).await.unwrap();
        SignIn(gate).with_account(person).await.unwrap();
        assert!(SignIn(gate).session(&session).await.unwrap().is_none());

        harness.skip(MINUTE);
        assert!(harness.approve(request, "lead").await.unwrap().closed().is_some());
    }

    async fn the_provider_moves_people_among_its_groups_and_hands_nobodys_name_to_another(harness: POLICY) {
        let gate = &harness.gate;
        let session = SignIn(gate).with_account(identity("1", "controller", &["finance"])).await.unwrap();
        SignIn(gate).with_account(identity("1", "controller", &["ops"])).await.unwrap();
        assert_eq!(SignIn(gate).session(&session).await.unwrap().unwrap().approver().groups, ["ops"]);
        for other in [identity("2", "controller", &["ops"]), identity("1", "second-self", &["ops"]), identity("3", "guest", &[])] {
            assert!(SignIn(gate).with_account(other).await.is_err());
        }
        assert!(SignIn(gate).with_account(identity("1", "controller", &[])).await.is_err());
        assert!(SignIn(gate).session(&session).await.unwrap().is_none());
    }

    async fn a_session_adds_only_a_first_passkey_and_only_while_it_is_fresh(harness: POLICY) {
        let sit = async |subject| {
            let session = SignIn(&harness.gate).with_account(identity(subject, subject, &["finance"])).await.unwrap();
            SignIn(&harness.gate).session(&session).await.unwrap().unwrap()
        };
        let stale = sit("controller").await;
        harness.skip(11 * MINUTE);
        assert!(stale.add_passkey(passkey()).await.is_err());
        assert!(sit("lead").await.add_passkey(passkey()).await.is_err(), "they have a key of their own");
        sit("controller").await.add_passkey(passkey()).await.unwrap();
        assert!(sit("controller").await.may_add_passkey().is_err());
    }

    async fn only_the_record_key_attests_and_only_for_an_account_and_its_ballot(harness: POLICY) {
        let person = identity("1", "lead", &["finance"]);
        let (account, own) = (Credential::Account(person.account.clone()).id(), key("lead").id());
        SignIn(&harness.gate).with_account(person).await.unwrap();
        let request = harness.read(harness.request(&pay(1, 60)).await).await;
        let attest = async |role: &str, credential, verdict| {
            let vote = request.draft("lead", credential, Choice::Approve, "", harness.gate.now()).unwrap();
            let (ballot, key) = (vec![vote.digest()], KeyFile::read(&harness.setup.keys.join(format!("{role}.key"))).unwrap());
            let attested = Vote { verdict, ..vote.clone() }.digest();
            let proof = Proof::Attested(Attestation::new(&key.signer(), &[attested]));
            harness.gate.vote(CastVote { reason: String::new(), signed: SignedVote { path: Vec::new(), ballot, proof, vote } }).await
        };
        let (yes, no) = (Choice::Approve, Choice::Reject);
        for (role, credential, verdict) in [("gate", account, yes), ("record", own, yes), ("record", account, no)] {
            assert!(matches!(attest(role, credential, verdict).await, Err(Error::Step(StepError::Vote(VoteError::BadProof(_))))));
        }
        assert!(attest("record", account, yes).await.unwrap().closed().is_some());
    }

    async fn a_passkeys_answer_fits_one_ballot_and_an_attestation_is_no_own_key(harness: policy_with("approval.own_key = true")) {
        let gate = &harness.gate;
        SignIn(gate).enrol(&SignIn(gate).invite("lead").await.unwrap(), passkey()).await.unwrap();
        let person = identity("1", "lead", &["finance"]);
        let account = Credential::Account(person.account.clone()).id();
        let lead = SignIn(gate).session(&SignIn(gate).with_account(person).await.unwrap()).await.unwrap().unwrap();
        let (one, other) = (harness.request(&pay(1, 60)).await, harness.request(&pay(2, 60)).await);
        let ballot = Ballot { standing: None, requests: vec![one], verdict: Choice::Reject, reason: String::new(), signer: passkey().id(), time: gate.now() };
        let signed = Some(answer(lead.challenge(&ballot).await.unwrap()));
        let cast = async |ballot: &Ballot, signed| lead.cast(ballot, signed).await.unwrap().remove(0);

        for changed in [Ballot { requests: vec![other], ..ballot.clone() }, Ballot { verdict: Choice::Approve, ..ballot.clone() }] {
            assert!(matches!(cast(&changed, signed.clone()).await, Err(Error::Step(StepError::Vote(VoteError::BadProof(_))))));
        }
        let attested = cast(&Ballot { signer: account, ..ballot.clone() }, None).await;
        assert!(matches!(attested, Err(Error::Step(StepError::Vote(VoteError::NotOwnKey)))));
        assert!(cast(&ballot, signed).await.unwrap().closed().is_some());
    }
}
