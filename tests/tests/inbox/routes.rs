//! Every route over plain HTTP: signed out, in the wrong group, and from another site.

use permitslip_core::{Account, AttemptResult, Caller, Credential, Door, Run, Status};
use permitslip_gate::inbox::{Identity, SignIn};
use permitslip_gate::{AuthorizeInput, Authorized, NoFacts};
use permitslip_inbox::{BadSite, Inbox, Site};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::office::{Office, page_of};

const POLICY: &str = "
agents.support.tools = ['refund']
agents.releaser.tools = ['deploy']
tools.refund = { escalate_when = 'cents > 5000', approval.group = 'finance' }
tools.deploy.approval.group = 'ops'";

/// The routes that need no session.
const PUBLIC: [&str; 6] = [
    "/sign-in",
    "/sign-in/challenge",
    "/sign-in/provider",
    "provider::CALLBACK",
    "/invitations/{secret}",
    "/assets/{name}",
];

/// A route's pattern, a path that it matches, and the body to post if it changes something.
type Route = (&'static str, String, Option<Value>);

struct Scene {
    office: Office,
    client: Client,
    /// What belongs to `finance` alone.
    private: Vec<Route>,
    /// What shows each person their own.
    shared: Vec<Route>,
}

fn account(name: &str) -> Account {
    Account { issuer: "https://sso.example".into(), subject: name.into() }
}

impl Scene {
    /// The votes in its routes are `voter`'s.
    async fn set(voter: &str) -> Self {
        #[allow(deprecated, reason = "the workspace links ring, and no other")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        let office = Office::new(POLICY).await;
        let ask = |args| {
            office.ask(Caller::agent("support").for_user("customer-7"), "refund", args, json!({}))
        };
        let request = office.waiting(ask(r#"{"cents": 12345}"#).await).await;
        let Authorized::Run(permit) = ask(r#"{"cents": 1}"#).await else { panic!("no permit") };
        office
            .rig
            .gate
            .finish(permit.attempt(), AttemptResult::Unknown("lost".into()))
            .await
            .unwrap();
        let call = format!("/calls/{}", office.rig.gate.records().unknown().await.unwrap()[0]);

        let signer = Credential::Account(account(voter)).id();
        let draft = json!({ "requests": [request.id], "verdict": "approve", "reason": "", "signer": signer });
        let mut ballot = draft.clone();
        ballot["time"] = json!(office.rig.gate.now());
        let not_done = json!({ "reason": "seen", "signer": signer, "time": ballot["time"] });
        let (page, agent) = (page_of(&request), "/agent?name=support".to_owned());
        let private = vec![
            ("/requests/{id}", page.clone(), None),
            ("/requests/{id}/edit", format!("{page}/edit"), None),
            ("/requests/{id}/batch", format!("{page}/batch"), None),
            ("/requests/{id}/revocation", format!("{page}/revocation"), Some(json!({}))),
            ("/", format!("/?voted={}", request.id), None),
            ("/history", format!("/history?after={}", request.id), None),
            ("/ballots", "/ballots".into(), Some(draft)),
            ("/votes", "/votes".into(), Some(json!({ "ballot": ballot, "onward": false }))),
            (
                "/requests/{id}/edit",
                format!("{page}/edit"),
                Some(json!({ "whole": "{\"cents\": 7000}" })),
            ),
            ("/calls/{id}", call.clone(), None),
            ("/calls/{id}/ballots", format!("{call}/ballots"), Some(not_done.clone())),
            ("/calls/{id}/votes", format!("{call}/votes"), Some(json!({ "ballot": not_done }))),
            ("/calls/{id}", call, Some(json!({ "happened": "true", "reason": "seen" }))),
            ("/agent", agent.clone(), None),
            ("/agent", agent, Some(json!({ "reason": "stop" }))),
        ];
        let pages =
            ["/", "/history", "/review", "/standing", "/calls", "/agents", "/ledger", "/account"];
        let mut shared: Vec<Route> = pages.map(|path| (path, path.into(), None)).into();
        shared.push(("/", "/?show=all&q=12345&tool=%00".into(), None));
        shared.push(("/", "/?show=all".into(), None));
        shared.extend(
            ["/ledger", "/account", "/sign-out"].map(|path| (path, path.into(), Some(json!({})))),
        );
        Self { office, client, private, shared }
    }

    async fn cookie(&self, name: &str, group: &str) -> String {
        let identity = Identity {
            account: account(name),
            name: name.into(),
            groups: vec![(group.into(), true)],
        };
        let session = SignIn(&self.office.rig.gate).with_account(identity).await.unwrap();
        format!("permitslip-session-{}={session}", self.port())
    }

    fn port(&self) -> String {
        self.office.site.to_string().rsplit(':').next().unwrap().into()
    }

    fn bare(&self, (_, path, body): &Route, cookie: &str) -> RequestBuilder {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = self.client.request(method, format!("{}{path}", self.office.site));
        body.iter().fold(request.header("cookie", cookie), RequestBuilder::json)
    }

    async fn send(&self, route: &Route, cookie: &str) -> reqwest::Response {
        self.bare(route, cookie)
            .header("origin", self.office.site.to_string())
            .send()
            .await
            .unwrap()
    }

    fn routes(&self) -> impl Iterator<Item = &Route> {
        self.private.iter().chain(&self.shared)
    }

    async fn assert_untouched(&self) {
        assert_eq!(self.office.rig.ledger().await, ["escalation", "permit", "outcome"]);
        let active = self.office.rig.gate.records().active().await.unwrap();
        assert_eq!(active.standing("support").unwrap().status, Status::Active);
    }
}

#[tokio::test]
async fn these_tests_name_every_route() {
    let scene = Scene::set("lead").await;
    let source = include_str!("../../../approval-ui/src/lib.rs");
    let declared: Vec<_> = source
        .split(".route(")
        .skip(1)
        .map(|it| it.split(',').next().unwrap().trim_matches('"'))
        .collect();
    let tested: Vec<_> = scene.routes().map(|route| route.0).chain(PUBLIC).collect();
    assert!(
        declared.iter().all(|it| tested.contains(it))
            && tested.iter().all(|it| declared.contains(it)),
        "{declared:?}"
    );
}

#[tokio::test]
async fn signed_out_every_page_leads_to_signing_in_and_every_change_is_refused() {
    let scene = Scene::set("lead").await;
    let ended = scene.cookie("lead", "finance").await;
    scene.send(scene.shared.last().unwrap(), &ended).await.error_for_status().unwrap();
    for cookie in ["", &ended] {
        for route in scene.routes() {
            let response = scene.send(route, cookie).await;
            if route.2.is_some() {
                assert_eq!(response.status(), StatusCode::UNAUTHORIZED, "{route:?}");
            } else {
                assert!(
                    response.headers()["location"]
                        .to_str()
                        .unwrap()
                        .starts_with("/sign-in?next=%2F"),
                    "{route:?}"
                );
            }
        }
    }
    for (path, status) in [
        ("/sign-in", 200),
        ("/assets/inbox.js", 200),
        ("/assets/none", 404),
        ("/invitations/00", 403),
        ("/sign-in/provider", 404),
        ("/sign-in/callback?state=a&code=b", 404),
    ] {
        assert_eq!(scene.send(&("", path.into(), None), "").await.status(), status, "{path}");
    }
    scene.assert_untouched().await;
}

#[tokio::test]
async fn another_group_finds_nothing_and_the_right_one_finds_all() {
    let scene = Scene::set("on-call").await;
    let outsider = scene.cookie("on-call", "ops").await;
    for route in &scene.private {
        assert_eq!(scene.send(route, &outsider).await.status(), StatusCode::NOT_FOUND, "{route:?}");
    }
    for route in scene.shared.iter().filter(|route| route.2.is_none()) {
        let page =
            scene.send(route, &outsider).await.error_for_status().unwrap().text().await.unwrap();
        assert!(!page.contains("refund") && !page.contains("customer-7"), "{route:?}");
    }
    scene.assert_untouched().await;

    let insider = scene.cookie("on-call", "finance").await;
    for route in &scene.private {
        let status = match route {
            ("/requests/{id}/edit", _, Some(_)) => 409,
            // The request has no lasting answer, and the call had no approval.
            ("/requests/{id}/revocation" | "/calls/{id}/ballots" | "/calls/{id}/votes", ..) => 422,
            _ => 200,
        };
        assert_eq!(scene.send(route, &insider).await.status(), status, "{route:?}");
    }
}

#[tokio::test]
async fn posts_from_other_sites_and_foreign_host_names_are_refused() {
    let scene = Scene::set("lead").await;
    let cookie = scene.cookie("lead", "finance").await;
    let open = ["/sign-in", "/sign-in/challenge", "/invitations/00"]
        .map(|path| ("", path.into(), Some(json!({}))));
    let own = scene.office.site.to_string();
    for route in scene.routes().chain(&open) {
        let foreign =
            scene.bare(route, &cookie).header("host", "elsewhere.example").header("origin", &own);
        assert_eq!(
            foreign.send().await.unwrap().status(),
            StatusCode::MISDIRECTED_REQUEST,
            "{route:?}"
        );
        let origins =
            [None, Some("null"), Some("https://elsewhere.example"), Some("http://localhost:1")];
        for origin in origins.into_iter().filter(|_| route.2.is_some()) {
            let request = origin
                .into_iter()
                .fold(scene.bare(route, &cookie), |it, origin| it.header("origin", origin));
            assert_eq!(
                request.send().await.unwrap().status(),
                StatusCode::FORBIDDEN,
                "{route:?} from {origin:?}"
            );
        }
    }
    let by_number =
        scene.bare(&scene.shared[1], "").header("host", format!("127.0.0.1:{}", scene.port()));
    assert_eq!(by_number.send().await.unwrap().headers()["location"], format!("{own}/history"));
    scene.assert_untouched().await;
}

#[tokio::test]
async fn no_page_allows_inline_script_framing_or_caching_and_no_link_changes_anything() {
    let scene = Scene::set("lead").await;
    let cookie = scene.cookie("lead", "finance").await;
    for path in scene.routes().map(|route| route.1.as_str()).chain(["/sign-in", "/nowhere"]) {
        let response = scene.send(&("", path.into(), None), &cookie).await;
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        for part in ["default-src 'none';", "script-src 'self';", "frame-ancestors 'none'"] {
            assert!(policy.contains(part) && !policy.contains("unsafe"), "{path}: {policy}");
        }
        assert_eq!(response.headers()["cache-control"], "no-store", "{path}");
        assert!(!response.text().await.unwrap().contains("is recorded"), "{path}");
    }
    scene.assert_untouched().await;
}

#[tokio::test]
async fn signing_in_leads_to_no_other_site() {
    let scene = Scene::set("lead").await;
    for (next, kept) in [
        ("/history", "%2Fhistory"),
        ("//elsewhere.example", "%2F"),
        ("/%5Celsewhere.example", "%2F"),
        ("/%09/elsewhere.example", "%2F"),
        ("https://elsewhere.example", "%2F"),
    ] {
        let page = scene
            .send(&("", format!("/sign-in?next={next}"), None), "")
            .await
            .text()
            .await
            .unwrap();
        assert!(page.contains(&format!("action=\"/sign-in?next={kept}\"")), "{next}");
    }
}

#[tokio::test]
async fn behind_tls_the_cookie_is_secure_and_the_hosts_alone() {
    let scene = Scene::set("lead").await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/sign-out", listener.local_addr().unwrap());
    let inbox =
        Inbox::new(scene.office.rig.gate.clone(), "https://Approvals.example/".parse().unwrap());
    tokio::spawn(axum::serve(listener, inbox.router()).into_future());
    let cookie = scene.cookie("lead", "finance").await;
    let cookie = format!("__Host-permitslip-session={}", cookie.split_once('=').unwrap().1);
    let request =
        scene.client.post(url).header("host", "approvals.example").header("cookie", cookie);
    let response = request.header("origin", "https://approvals.example").send().await.unwrap();
    let set = response.headers()["set-cookie"].to_str().unwrap();
    assert!(
        ["__Host-permitslip-session=", "HttpOnly", "SameSite=Lax", "Secure"]
            .iter()
            .all(|it| set.contains(it)),
        "{set}"
    );
    assert!(response.headers().contains_key("strict-transport-security"));

    for (address, why) in [
        ("http://approvals.example", BadSite::Insecure),
        ("https://192.0.2.1", BadSite::Insecure),
        ("https://example.com/inbox", BadSite::NotAnOrigin),
        ("approvals.example", BadSite::NotAnOrigin),
    ] {
        assert_eq!(address.parse::<Site>(), Err(why));
    }
}

#[tokio::test]
async fn only_a_call_that_came_through_temporal_links_to_its_ui() {
    const UUID: &str = "0198c0de-7a11-7b3e-9c55-2f6d1e4a8b90";
    let scene = Scene::set("lead").await;
    let (gate, cookie) = (&scene.office.rig.gate, scene.cookie("lead", "finance").await);
    for door in [Door::Temporal, Door::Python, Door::Http, Door::Mcp] {
        let (workflow_id, run_id) = (format!("{door:?}"), UUID.into());
        let is_linked = door == Door::Temporal;
        let run = Run { namespace: "default".into(), workflow_id, run_id };
        let ask =
            AuthorizeInput::new(run, "1", "refund", r#"{"cents": 9000}"#, Caller::agent("support"));
        let request = gate
            .authorize::<serde_json::Value>(ask.through(door), &NoFacts)
            .await
            .unwrap()
            .request()
            .unwrap();
        let request = gate.records().request(request).await.unwrap();
        let subject = &request.decision.subject;
        for path in [page_of(&request), format!("/calls/{}", subject.call)] {
            let page = scene.send(&("", path, None), &cookie).await.error_for_status().unwrap();
            let page = page.text().await.unwrap();
            assert_eq!(page.contains("temporal.example"), is_linked, "{:?}", subject.run);
        }
    }
}
