//! The limits of what comes in by a door, at each and just past it, under the caps of `limits`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use permitslip_core::{Account, Credential};
use permitslip_gate::inbox::{Identity, SignIn};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::limits::{MIB, capped, ends_saying, padded};
use crate::serve::Server;
use crate::site::{POLICY, Site};

struct Served {
    site: Site,
    url: String,
    _server: Server,
}

impl Served {
    fn start() -> Self {
        #[allow(deprecated, reason = "the workspace links ring, and no other")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let site = Site::new(POLICY);
        let mut command = capped(&site, &["serve", "--json", "--listen", "localhost:0"]);
        let mut server = Server(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
        let started: Value = lines.next().unwrap().unwrap().parse().unwrap();
        Self { site, url: started["url"].as_str().unwrap().into(), _server: server }
    }

    /// The answer's status and text.
    fn post(&self, path: &str, (name, value): (&str, &str), body: impl ToString) -> (u16, String) {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let post = client.post(format!("{}{path}", self.url)).header(name, value);
        let post = post.header("origin", &self.url).header("content-type", "application/json");
        self.site.runtime.block_on(async {
            let answer = post.body(body.to_string()).send().await.unwrap();
            (answer.status().as_u16(), answer.text().await.unwrap())
        })
    }

    /// The cookie of an approver, and the id of their credential.
    fn sign_in(&self) -> (String, Value) {
        let account = Account { issuer: "https://sso.example".into(), subject: "lead".into() };
        let signer = json!(Credential::Account(account.clone()).id());
        let identity =
            Identity { account, name: "lead".into(), groups: vec![("ops".into(), true)] };
        let session =
            self.site.runtime.block_on(SignIn(&self.site.gate).with_account(identity)).unwrap();
        let port = self.url.rsplit(':').next().unwrap();
        (format!("permitslip-session-{port}={session}"), signer)
    }
}

#[track_caller]
fn is((status, text): (u16, String), expected: u16, words: &str) {
    assert!(status == expected && text.contains(words), "{status}: {text:.2000}");
}

#[test]
fn a_request_to_the_http_gate_takes_20_mebibytes() {
    let served = Served::start();
    let key = served.site.run(&["api-key", "add", "shop", "--agent", "releaser"]).ok();
    let bearer = format!("Bearer {}", key.trim());
    let post = |path, body: String| served.post(path, ("authorization", &bearer), body);
    let call = |args: &str| {
        format!(r#"{{"agent":"releaser","run":"1","step":"1","tool":"deploy","args":{args}}}"#)
    };
    let allowed = call(r#"{"env":"staging"}"#);
    is(post("/v1/authorize", padded(&allowed, 20 * MIB + 1)), 413, "20971520 bytes");
    let (_, answer) = post("/v1/authorize", padded(&allowed, 20 * MIB));
    let permit = &answer.parse::<Value>().unwrap()["permit"];

    let dense = format!(r#"{{"x":[{}0]}}"#, r#"{"":0},"#.repeat(19 * MIB / 7));
    is(post("/v1/authorize", call(&dense)), 200, "1048576 bytes");
    let report = format!(r#"{{"permit":{permit},"outcome":"done","result":{dense}}}"#);
    is(post("/v1/report", report), 200, "done");
}

#[test]
fn a_ballot_takes_500_requests_and_a_post_to_the_inbox_2_mebibytes() {
    let served = Served::start();
    let ids: Vec<_> =
        (0..501).map(|it| served.site.escalate(&format!(r#"{{"env":"live-{it}"}}"#)).id).collect();
    let (cookie, signer) = served.sign_in();
    let post = |path, body: String| served.post(path, ("cookie", &cookie), body);
    let draft = |ids: &[String]| {
        json!({ "requests": ids, "verdict": "approve", "reason": "", "signer": signer }).to_string()
    };
    is(post("/ballots", draft(&ids)), 422, "from 1 to 500");
    is(post("/ballots", padded(&draft(&ids[1..]), 2 * MIB + 1)), 413, "limit");
    let (_, prepared) = post("/ballots", padded(&draft(&ids[1..]), 2 * MIB));
    let ballot = &prepared.parse::<Value>().unwrap()["ballot"];
    is(post("/votes", json!({ "ballot": ballot, "onward": false }).to_string()), 200, "voted");
    assert_eq!(served.site.run(&["pending", "--json"]).ok().matches(&ids[0]).count(), 1);
    assert!(!served.site.run(&["pending", "--json"]).ok().contains(&ids[500]));
}

#[test]
fn a_field_of_a_passkey_takes_4096_characters() {
    let served = Served::start();
    let invite = ["approver", "invite", "lead", "--url", &served.url];
    let link = served.site.run(&invite).ok();
    let path = link.trim().strip_prefix(&served.url).unwrap();
    let client = json!({ "type": "webauthn.create", "challenge": BASE64.encode([7; 32]), "origin": served.url });
    let device = [&Sha256::digest("localhost")[..], &[0b101, 0, 0, 0, 0]].concat();
    let enrol = |size| {
        let made = json!({
            "challenge": "07".repeat(32), "handle": "A".repeat(size), "algorithm": -8,
            "public_key": format!("MCowBQYDK2VwAyEA{}", BASE64.encode([9; 32])),
            "authenticator_data": BASE64.encode(&device),
            "client_data": BASE64.encode(client.to_string()),
        });
        served.post(path, ("accept", "*/*"), made).0
    };
    assert_eq!([enrol(4098), enrol(4096)], [422, 200]);
}

#[test]
fn a_message_to_the_mcp_proxy_takes_20_mebibytes() {
    let site = Site::new(POLICY);
    let dense = format!(r#"{{"x":[{}0]}}"#, r#"{"":0},"#.repeat(19 * MIB / 7));
    let message = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"no/such","params":{dense}}}"#);
    for (size, expected) in [(20 * MIB - 1, "-32601"), (20 * MIB, "20971520 bytes")] {
        site.write("line.json", padded(&message, size) + "\n");
        let mut proxy = capped(&site, &["mcp", "--agent", "releaser", "--", "/bin/cat"]);
        ends_saying(proxy.stdin(File::open(site.path().join("line.json")).unwrap()), expected);
    }
}

#[test]
fn a_checkpoint_takes_64_kibibytes() {
    let site = Site::new(POLICY);
    let vault = site.path().join("vault");
    fs::create_dir(&vault).unwrap();
    site.write(".permitslip/relay.toml", "anchors = ['vault']");
    site.run(&["audit", "anchor"]).ok();
    let file = fs::read_dir(vault).unwrap().next().unwrap().unwrap().path();
    let text = fs::read_to_string(&file).unwrap();
    for (size, expected) in [(64 << 10, "Anchored"), ((64 << 10) + 1, "is not a checkpoint")] {
        fs::write(&file, padded(&text, size)).unwrap();
        ends_saying(&mut capped(&site, &["ledger", "verify"]), expected);
    }
}

#[test]
fn an_event_of_a_hook_takes_64_mebibytes() {
    let site = Site::new("agents.cursor.tools = ['Read']\ntools.Read = {}");
    let event = json!({
        "hook_event_name": "beforeReadFile", "conversation_id": "1", "file_path": "/srv/a",
        "content": "a".repeat(63 * MIB),
    });
    for (size, expected) in [(64 * MIB, r#""allow""#), (64 * MIB + 1, "67108864 bytes")] {
        site.write("event.json", padded(&event.to_string(), size));
        let mut hook = capped(&site, &["hook", "cursor", "--project", "."]);
        ends_saying(hook.stdin(File::open(site.path().join("event.json")).unwrap()), expected);
    }
}
