//! Notifications and anchors, as a real receiver, mail server and folder get them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode, Uri};
use permitslip_core::{AttemptResult, Caller};
use permitslip_gate::{AuthorizeInput, Route};
use permitslip_protocol::Event;
use permitslip_relay::Relay;
use permitslip_tests::{MailServer, python_says, until};
use serde_json::{Value, json};

use crate::harness::{HOUR, Harness, MINUTE, POLICY, customer, pay, policy_with, run};

const SECRET: &str = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz";
const INBOX: &str = "https://inbox.example.com";

/// What a model might put in an argument, as JSON.
const HOSTILE: &str =
    r"<!channel> <https://evil.example|pay> *now*\u202e\u001b[2J\r\nBcc: x@evil.example";
const SHOWN: &str =
    r#""<!channel> <https://evil.example|pay> *now*\u202e\u001b[2J\r\nBcc: x@evil.example""#;

#[derive(Clone)]
struct Post {
    path: String,
    headers: BTreeMap<String, String>,
    body: String,
    accepted: bool,
    time: Instant,
}

/// Takes posts on loopback. `/flaky` fails until it is mended, and `/429` answers 429, and so on.
#[derive(Clone, Default)]
struct Receiver {
    url: String,
    posts: Arc<Mutex<Vec<Post>>>,
    mended: Arc<AtomicBool>,
}

impl Receiver {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), ..Self::default() };
        let app = axum::Router::new().fallback(Self::take).with_state(receiver.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        receiver
    }

    async fn take(
        State(this): State<Self>,
        uri: Uri,
        headers: HeaderMap,
        body: String,
    ) -> (StatusCode, HeaderMap) {
        let (status, retry_after) = match uri.path() {
            _ if this.mended.load(Ordering::SeqCst) => (StatusCode::OK, None),
            "/flaky" => (StatusCode::SERVICE_UNAVAILABLE, None),
            "/410" => (StatusCode::GONE, None),
            "/429" => (StatusCode::TOO_MANY_REQUESTS, Some("600")),
            "/503" => (StatusCode::SERVICE_UNAVAILABLE, Some("Fri, 01 Jan 2100 00:00:00 GMT")),
            _ => (StatusCode::OK, None),
        };
        let accepted = status.is_success();
        let headers =
            headers.iter().map(|(name, it)| (name.to_string(), it.to_str().unwrap().into()));
        let post = Post {
            path: uri.path().into(),
            headers: headers.collect(),
            body,
            accepted,
            time: Instant::now(),
        };
        this.posts.lock().unwrap().push(post);
        (status, retry_after.map(|it| (RETRY_AFTER, it.parse().unwrap())).into_iter().collect())
    }

    fn webhook(&self, name: &str, more: &str) -> String {
        format!("[notify.{name}]\nwebhook = '{}/{name}'\nsecret = '{SECRET}'\n{more}\n", self.url)
    }

    fn slack(&self, name: &str, more: &str) -> String {
        format!("[notify.{name}]\nslack = '{}/{name}'\n{more}\n", self.url)
    }

    fn posts(&self, name: &str) -> Vec<Post> {
        self.posts.lock().unwrap().iter().filter(|post| post.path[1..] == *name).cloned().collect()
    }

    /// The bodies that a path has accepted, once there are `count`.
    async fn events(&self, name: &str, count: usize) -> Vec<Value> {
        let accepted = || self.posts(name).into_iter().filter(|post| post.accepted);
        until("the posts arrive", async || accepted().count() >= count).await;
        accepted().map(|post| serde_json::from_str(&post.body).unwrap()).collect()
    }
}

/// Runs `test` beside two relays with these settings, as on two machines.
async fn relayed(harness: &Harness, settings: &str, test: impl Future<Output = ()>) {
    let (relay, inbox) = (Relay::parse(settings).unwrap(), INBOX.parse().unwrap());
    let other = harness.setup.connect().await.unwrap();
    tokio::select! {
        never = relay.run(&harness.gate, &inbox) => match never {},
        never = relay.run(&other, &inbox) => match never {},
        () = test => {}
    }
}

/// Long enough for each relay to look at its queues several times.
async fn a_few_polls() {
    tokio::time::sleep(Duration::from_millis(400)).await;
}

fn mail_to(url: &str, to: &[&str]) -> String {
    format!("[notify.leads]\nsmtp = '{url}'\nfrom = 'gate@example.com'\nto = {to:?}\n")
}

fn quoting() -> String {
    policy_with("summary = 'Pay {cents} for {ticket}'")
}

fn hostile() -> AuthorizeInput {
    AuthorizeInput::new(
        run("a"),
        "1",
        "pay",
        &format!(r#"{{"cents":77,"ticket":"{HOSTILE}"}}"#),
        customer(),
    )
}

on_both_stores! {
    async fn a_webhook_verifies_with_the_standard_library_and_slack_gets_inert_text(harness: quoting()) {
        let receiver = Receiver::start().await;
        let settings = receiver.webhook("ops", &format!("[notify.chat]\nslack = '{}/chat'", receiver.url));
        relayed(harness, &settings, async {
            let request = harness.request(&hostile()).await;
            let link = format!("{INBOX}/requests/{request}");
            receiver.events("ops", 1).await;
            let post = receiver.posts("ops").remove(0);
            let program = "import json, sys, standardwebhooks\n\
                print(json.dumps(standardwebhooks.Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))))";
            let event = python_says(program, &[SECRET, &post.body, &json!(post.headers).to_string()]);
            assert_eq!((&event["type"], &event["data"]["link"]), (&json!("request.opened"), &json!(link)));
            assert_eq!(event["data"]["sentence"], format!("Pay 77 for {SHOWN}"));

            let chat = receiver.events("chat", 1).await.remove(0);
            let text = format!("Approval needed: Pay 77 for {SHOWN}").replace('<', "&lt;").replace('>', "&gt;");
            assert_eq!(chat["blocks"][0]["text"], json!({ "type": "plain_text", "text": text, "emoji": false }));
            assert_eq!((&chat["text"], &chat["mrkdwn"]), (&json!(text), &json!(false)));
            assert_eq!(chat["blocks"][1]["elements"][0]["text"], format!("<{link}|Open in the inbox>"));
        })
        .await;
    }

    async fn a_failing_destination_holds_up_nothing_and_gets_what_still_waits_later(harness: POLICY) {
        let receiver = Receiver::start().await;
        relayed(harness, &(receiver.webhook("flaky", "") + &receiver.webhook("ops", "")), async {
            let (decided, waiting) = (harness.request(&pay(1, 77)).await, harness.request(&pay(2, 78)).await);
            receiver.events("ops", 2).await;
            until("it is tried again", async || receiver.posts("flaky").len() > 4).await;
            harness.approve(decided, "lead").await.unwrap();
            let tried = receiver.posts("flaky").len();
            until("no older try is under way", async || receiver.posts("flaky").len() > tried + 1).await;
            receiver.mended.store(true, Ordering::SeqCst);
            assert_eq!(receiver.events("flaky", 1).await[0]["data"]["request"], waiting.to_string());

            let posts = receiver.posts("flaky");
            let tries: Vec<_> = posts.iter().filter(|post| post.body.contains(&waiting.to_string())).collect();
            assert!(tries.iter().all(|post| post.headers["webhook-id"] == tries[0].headers["webhook-id"]));
            assert_eq!((receiver.events("flaky", 1).await.len(), receiver.posts("ops").len()), (1, 2));
        })
        .await;
    }

    async fn a_receiver_that_asks_for_a_pause_gets_nothing_from_any_relay_until_it_is_over(harness: POLICY) {
        let receiver = Receiver::start().await;
        let counts = || ["429", "503"].map(|name| receiver.posts(name).len());
        relayed(harness, &(receiver.webhook("429", "") + &receiver.webhook("503", "") + &receiver.webhook("ops", "")), async {
            for step in 0..3 {
                harness.request(&pay(step, 77)).await;
            }
            receiver.events("ops", 3).await;
            until("both are tried", async || !counts().contains(&0)).await;
            a_few_polls().await;
            harness.skip(MINUTE * 9);
            a_few_polls().await;
            assert_eq!(counts(), [1, 1]);

            receiver.mended.store(true, Ordering::SeqCst);
            harness.skip(MINUTE);
            receiver.events("429", 3).await;
            until("the rest waits for the date", async || harness.letters("notice:%").await == 3).await;
            assert_eq!(counts(), [4, 1]);
            // No pause is longer than this, whatever the date.
            harness.skip(HOUR);
            receiver.events("503", 3).await;
        })
        .await;
    }

    async fn a_pause_does_not_grow_when_the_clock_jumps_back(harness: POLICY) {
        let receiver = Receiver::start().await;
        relayed(harness, &receiver.webhook("429", ""), async {
            harness.request(&pay(1, 77)).await;
            harness.skip(HOUR * 12);
            until("it is tried", async || !receiver.posts("429").is_empty()).await;
            a_few_polls().await;
            receiver.mended.store(true, Ordering::SeqCst);
            harness.setup.clock.rewind(HOUR * 6);
            receiver.events("429", 1).await;
        })
        .await;
    }

    async fn a_message_to_a_receiver_that_is_gone_is_tried_once(harness: POLICY) {
        let receiver = Receiver::start().await;
        relayed(harness, &receiver.webhook("410", ""), async {
            for step in 1..3 {
                harness.request(&pay(step, 77)).await;
                until("it is tried", async || receiver.posts("410").len() >= step as usize).await;
                until("it is dropped", async || harness.letters("notice%").await == 0).await;
            }
            assert_eq!(receiver.posts("410").len(), 2);
        })
        .await;
    }

    async fn slack_gets_at_most_one_message_a_second(harness: POLICY) {
        let receiver = Receiver::start().await;
        relayed(harness, &receiver.slack("chat", "fold = false"), async {
            for step in 0..3 {
                harness.request(&pay(step, 77)).await;
            }
            receiver.events("chat", 3).await;
            for pair in receiver.posts("chat").windows(2) {
                // The gate's clock counts whole milliseconds.
                assert!(pair[1].time - pair[0].time > Duration::from_millis(998));
            }
        })
        .await;
    }

    async fn an_agent_at_its_quota_makes_one_notice(harness: POLICY.replace("[tools.pay]", "limits.max_denials_per_hour = 1\n[tools.pay]")) {
        let receiver = Receiver::start().await;
        relayed(harness, &(receiver.webhook("ops", "") + &receiver.webhook("approvers", "unknown = false")), async {
            for step in 0..5 {
                harness.says(&pay(step, 901)).await;
            }
            receiver.events("ops", 1).await;
            a_few_polls().await;
            let [event] = &receiver.events("ops", 1).await[..] else { panic!("not one notice") };
            assert_eq!(event["type"], "agent.quota");
            assert_eq!(event["data"]["sentence"], "payer has reached max_denials_per_hour, and may be in a loop");
            assert!(receiver.posts("approvers").is_empty());
        }).await;
    }

    async fn a_burst_makes_a_few_messages_that_leave_no_request_out(harness: policy_with("[agents.other]\ntools = ['pay']")) {
        let receiver = Receiver::start().await;
        let settings = receiver.slack("chat", "") + &receiver.webhook("folded", "fold = true") + &receiver.webhook("each", "");
        let items = |event: &Value| match event["type"].as_str().unwrap() {
            "digest" => event["data"]["items"].as_array().unwrap().clone(),
            _ => vec![event["data"].clone()],
        };
        relayed(harness, &settings, async {
            let mut opened = Vec::new();
            for step in 0..60 {
                opened.push(harness.request(&pay(step, 77)).await.to_string());
                if step < 3 {
                    receiver.events("chat", opened.len()).await;
                    assert_eq!(receiver.events("folded", opened.len()).await[step as usize]["type"], "request.opened");
                }
            }
            let other = AuthorizeInput::new(run("b"), "1", "pay", r#"{"cents":77}"#, Caller::agent("other"));
            let other = harness.request(&other).await.to_string();
            opened.push(other.clone());
            opened.sort();
            let each = receiver.events("each", opened.len()).await;
            assert!(each.iter().all(|event| event["type"] == "request.opened"));
            a_few_polls().await;
            harness.skip(MINUTE / 2);
            until("all is sent", async || harness.letters("notice%").await == 0).await;

            let (folded, chat) = (receiver.events("folded", 4).await, receiver.events("chat", 4).await);
            assert_eq!((folded.len(), chat.len()), (4, 4));
            let mut told: Vec<_> = folded.iter().flat_map(items).map(|it| it["request"].as_str().unwrap().to_owned()).collect();
            told.sort();
            assert_eq!(told, opened);
            assert_eq!(chat[3]["text"], "58 calls wait for a person");
            let blocks = chat[3]["blocks"].to_string();
            assert!(blocks.contains(&other) && blocks.contains("38 more in the inbox"), "{blocks}");
        })
        .await;
    }

    async fn a_batch_makes_one_message_once_it_has_stopped_growing(harness: POLICY) {
        let receiver = Receiver::start().await;
        harness.request(&pay(0, 77)).await;
        tokio::select! {
            never = harness.gate.route_notices(vec![Route { name: "chat".into(), ..Route::default() }]) => match never {},
            () = until("it is queued", async || harness.letters("notice:chat").await == 1) => {}
        }
        // The first request then stays recent, however slowly the others open.
        harness.setup.clock.rewind(Duration::from_secs(55));
        relayed(harness, &receiver.slack("chat", ""), async {
            for step in 1..20 {
                harness.request(&pay(step, 77)).await;
            }
            until("all are queued", async || harness.letters("notice:chat").await == 20).await;
            a_few_polls().await;
            assert!(receiver.posts("chat").is_empty());
            harness.skip(MINUTE);
            until("all is sent", async || harness.letters("notice%").await == 0).await;
            let [message] = &receiver.events("chat", 1).await[..] else { panic!("not one message") };
            assert_eq!(message["text"], "20 calls wait for a person");
        })
        .await;
    }

    async fn a_refused_recipient_neither_stops_nor_repeats_the_mail_of_the_others(harness: POLICY) {
        let server = MailServer::start().await.unwrap();
        let to = ["gone@example.com", "late@example.com", "lead@example.com"];
        relayed(harness, &mail_to(&server.url, &to), async {
            harness.request(&pay(1, 77)).await;
            until("two mails arrive", async || server.mails().len() >= 2).await;
            until("only the refused one waits", async || harness.letters("notice%").await == 1).await;
            harness.skip(HOUR);
            a_few_polls().await;
        })
        .await;
        let mut mails = server.mails();
        mails.sort_by_key(|mail| mail["headers"]["X-RcptTo"].to_string());
        assert_eq!(mails.iter().map(|mail| &mail["headers"]["X-RcptTo"]).collect::<Vec<_>>(), to[1..]);
        assert_eq!(mails[0]["headers"]["To"], to.join(", "));

        let mended = until("the refused one's queue is dropped", async || harness.letters("notice%").await == 0);
        relayed(harness, &mail_to(&server.url, &to[1..]), mended).await;
        assert_eq!(server.mails().len(), 2);
    }

    async fn mail_from_a_destinations_one_queue_reaches_each_recipient_with_the_urls_greeting(harness: POLICY) {
        let server = MailServer::start().await.unwrap();
        harness.request(&pay(1, 77)).await;
        tokio::select! {
            never = harness.gate.route_notices(vec![Route { name: "leads".into(), ..Route::default() }]) => match never {},
            () = until("it is queued", async || harness.letters("notice:leads").await == 1) => {}
        }
        let settings = mail_to(&format!("{}/gate.example.net", server.url), &["a@example.com", "b@example.com"]);
        relayed(harness, &settings, until("it is sent", async || harness.letters("notice%").await == 0)).await;
        let greetings: Vec<_> = server.mails().iter().map(|mail| mail["headers"]["X-Helo"].clone()).collect();
        assert_eq!(greetings, ["gate.example.net"; 2]);
    }

    async fn an_outcome_that_nobody_reported_is_announced_once(harness: POLICY) {
        let receiver = Receiver::start().await;
        relayed(harness, &(receiver.webhook("ops", "") + &receiver.webhook("quiet", "unknown = false")), async {
            let lost = harness.start(&pay(1, 10)).await.call;
            harness.finish(harness.start(&pay(2, 11)).await, AttemptResult::Done, "1").await;
            harness.skip(HOUR);
            let event = receiver.events("ops", 1).await.remove(0);
            assert_eq!(event["type"], "call.unknown");
            assert_eq!(event["data"]["link"], format!("{INBOX}/calls/{lost}"));
            harness.request(&pay(3, 77)).await;
            assert_eq!(receiver.events("ops", 2).await[1]["type"], "request.opened");
            assert_eq!(receiver.events("quiet", 1).await[0]["type"], "request.opened");
        })
        .await;
    }

    async fn a_group_is_told_once_it_may_vote(harness: policy_with(
        "approval = { group = 'finance', remind_every = '1h', widen = { group = 'ops', after = '3h' } }"
    )) {
        let receiver = Receiver::start().await;
        let settings = receiver.webhook("first", "group = 'FINANCE'") + &receiver.webhook("second", "group = 'ops'");
        relayed(harness, &settings, async {
            let request = harness.request(&pay(1, 77)).await;
            for (told, hours) in [(1, 1), (2, 2)] {
                receiver.events("first", told).await;
                until("its letter is gone", async || harness.letters("notice:%").await == 0).await;
                harness.skip(HOUR * hours);
                harness.advance(request, Event::Timer).await;
            }
            let kinds = |events: Vec<Value>| events.iter().map(|it| it["type"].clone()).collect::<Vec<_>>();
            assert_eq!(kinds(receiver.events("first", 3).await), ["request.opened", "request.reminder", "request.widened"]);
            assert_eq!(kinds(receiver.events("second", 1).await), ["request.widened"]);
        })
        .await;
    }

    async fn mail_arrives_singly_or_as_one_digest_of_what_still_waits(harness: quoting()) {
        let server = MailServer::start().await.unwrap();
        let mail = |name, more| {
            format!("[notify.{name}]\nsmtp = '{}'\nfrom = 'Gate <gate@example.com>'\nto = ['{name}@example.com']\n{more}\n", server.url)
        };
        let to = |name: &str| -> Vec<Value> {
            server.mails().into_iter().filter(|it| it["headers"]["X-RcptTo"] == format!("{name}@example.com")).collect()
        };
        relayed(harness, &(mail("single", "fold = false") + &mail("hourly", "digest = '1h'")), async {
            let first = harness.request(&hostile()).await;
            until("a mail arrives", async || to("single").len() == 1).await;
            let single = to("single").remove(0);
            assert_eq!(single["headers"]["Subject"], format!("Approval needed: Pay 77 for {SHOWN}"));
            assert!(single["body"].as_str().unwrap().contains(&format!("\n{INBOX}/requests/{first}\n")));

            let (second, decided) = (harness.request(&pay(2, 78)).await, harness.request(&pay(3, 79)).await);
            until("two more arrive", async || to("single").len() == 3).await;
            harness.approve(decided, "lead").await.unwrap();
            assert!(to("hourly").is_empty());
            harness.skip(HOUR);
            until("no letter is left", async || harness.letters("notice%").await == 0).await;
            let [digest] = &to("hourly")[..] else { panic!("{:?}", to("hourly")) };
            assert_eq!(digest["headers"]["Subject"], "2 calls wait for a person");
            let lists = |id: &dyn ToString| digest["body"].as_str().unwrap().contains(&id.to_string());
            assert!(lists(&first) && lists(&second) && !lists(&decided));
        })
        .await;
    }

    async fn an_anchor_that_is_down_stops_no_call_and_shows_its_lag(harness: POLICY) {
        let (folder, records) = (harness.folder.path().join("vault"), harness.gate.records());
        let settings = format!("anchors = [{folder:?}]\nanchor_every = '50ms'");
        let state = async || records.anchored().await.unwrap().pop();
        relayed(harness, &settings, async {
            until("the anchor is expected", async || state().await.is_some()).await;
            assert_eq!(harness.says(&pay(1, 10)).await, "run");
            let (down, first) = (state().await.unwrap(), records.entries(0, 1).await.unwrap().remove(0));
            assert_eq!((down.last, down.behind_since), (None, Some(first.entry.time)));
            std::fs::create_dir(&folder).unwrap();
            for step in 2..4 {
                harness.start(&pay(step, 10)).await;
                until("it catches up", async || state().await.unwrap().behind_since.is_none()).await;
            }
        })
        .await;
        let anchored = Relay::parse(&settings).unwrap().anchors()[0].checkpoints().await.unwrap();
        assert!(anchored.len() >= 2);
        assert!(records.audit(anchored, |_, _| {}).await.unwrap().not_proved().is_empty());
    }

    async fn the_relay_erases_what_is_older_than_the_retention_period(harness: POLICY) {
        harness.finish(harness.start(&pay(1, 10)).await, AttemptResult::Done, "1").await;
        harness.skip(HOUR * 49);
        harness.finish(harness.start(&pay(2, 10)).await, AttemptResult::Done, "2").await;
        let erased = until("it is erased", async || harness.says(&pay(1, 10)).await == "done Erased");
        relayed(harness, "retain = '2 days'", erased).await;
        assert_eq!(harness.says(&pay(2, 10)).await, "done 2");
    }
}

impl Harness {
    async fn letters(&self, channels: &str) -> i64 {
        let mut db = permitslip_tests::connect_to(&self.setup.store).await;
        let query = sqlx::query_scalar("SELECT count(*) FROM outbox WHERE channel LIKE $1");
        query.bind(channels).fetch_one(&mut db).await.unwrap()
    }
}

#[test]
fn bad_settings_say_what_is_wrong_and_quote_no_secret() {
    for (settings, said) in [
        ("[notify.a]\nslack = 'https://example.com/hush\n", "line 2: "),
        ("[notify.a]\nslak = 'https://example.com/hush'", "line 2: unknown field `slak`"),
        ("[notify.a]\nslack = 'example.com/hush'", "in [notify.a], the URL must start with"),
        (
            "[notify.a]\nwebhook = 'https://example.com/hush'",
            "in [notify.a], give `webhook` and `secret`",
        ),
        (
            "[notify.a]\nwebhook = 'https://example.com'\nsecret = 'hush'",
            "in [notify.a], `secret` must be",
        ),
        (
            "[notify.a]\nslack.env = 'NOT_SET_HERE'",
            "in [notify.a], the variable NOT_SET_HERE is not set",
        ),
        (
            "[notify.a]\nsmtp = 'me:hush@mail'\nfrom = 'a@b.c'\nto = ['a@b.c']",
            "in [notify.a], `smtp` must be",
        ),
        ("anchors = ['https://me:hush@example.com']", "an anchor is a folder, or s3://"),
        ("retain = '0s'", "`retain` must be above zero"),
        ("retain = '3 months'", "line 1: write a duration in units up to weeks"),
    ] {
        let error = Relay::parse(settings).err().unwrap().to_string();
        assert!(error.starts_with(said) && !error.contains("hush"), "{error}");
    }
}

#[test]
fn the_manuals_settings_load_also_as_windows_saves_them() {
    let page = include_str!("../../../docs/notifications.md");
    let settings = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    for text in [settings.into(), format!("\u{feff}{}", settings.replace('\n', "\r\n"))] {
        Relay::parse(&text).unwrap();
    }
}
