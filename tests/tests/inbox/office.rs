//! A test's own inbox, on its own gate.

use permitslip_core::{Approver, Args, Caller, RequestId, Run};
use permitslip_gate::inbox::SignIn;
use permitslip_gate::{AuthorizeInput, Authorized, Facts, FactsError, Request};
use permitslip_inbox::{Inbox, Provider, Site};
use permitslip_protocol::Event;
use permitslip_tests::{POLICY, Rig, Step};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::browser::{Browser, Person};

pub struct Office {
    pub rig: Rig,
    pub site: Site,
}

pub struct Known(pub Value);

/// The rig's policy, with a sentence for refunds and with `approval` as the rest of their rule.
pub fn policy(approval: &str) -> String {
    let summary = "summary = 'Refund ${cents / 100:.2} to order {order}'";
    format!("{POLICY}{summary}\njustification = 'note'\napproval.group = 'finance'\n{approval}\n")
}

/// A policy for payments of $100 or more, which goes on with `rest`.
pub fn payments(rest: &str) -> String {
    format!(
        "agents.payer.tools = ['pay']
        [tools.pay]
        summary = 'Pay ${{cents / 100:,.2}} to {{vendor}}'
        approval.group = 'finance'
        {rest}
        [[tools.pay.rules]]
        condition = 'cents >= 100_00'
        effect = 'escalate'
        message = 'It is $100 or more.'"
    )
}

pub fn refund(cents: u64) -> Step {
    Step::new("refund", json!({ "cents": cents, "order": 81 }))
}

pub fn page_of(request: &Request) -> String {
    format!("/requests/{}", request.id)
}

impl Office {
    pub async fn new(policy: &str) -> Self {
        Self::serve(Rig::new(policy).await, async |_| None).await
    }

    /// An inbox whose provider has these accounts, and a say in `finance` and `ops`.
    pub async fn with_provider(
        browser: &Browser,
        policy: &str,
        accounts: Value,
        in_id_token: bool,
    ) -> Self {
        Self::serve(Rig::new(policy).await, async |site| {
            let start =
                json!(["", "provider", format!("{site}/sign-in/callback"), accounts, in_id_token]);
            let mut provider =
                Provider::new(browser.send(start).await.as_str().unwrap(), "inbox").unwrap();
            provider.client_secret = Some("a test secret".into());
            provider.groups = vec!["finance".into(), "ops".into()];
            Some(provider)
        })
        .await
    }

    pub async fn serve(rig: Rig, provider: impl AsyncFnOnce(&Site) -> Option<Provider>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Site::localhost(listener.local_addr().unwrap().port());
        let inbox = Inbox::new(rig.gate.clone(), site.clone()).with_provider(provider(&site).await);
        let inbox = inbox.with_temporal_ui("https://temporal.example".parse().ok());
        tokio::spawn(axum::serve(listener, inbox.router()).into_future());
        Self { rig, site }
    }

    /// Somebody who is not signed in. Two profiles with different names are two devices.
    pub fn visitor<'a>(&self, browser: &'a Browser, name: &'a str) -> Person<'a> {
        Person { browser, name, site: self.site.to_string() }
    }

    /// The path of a new invitation.
    pub async fn invite(&self, name: &str, group: &str) -> String {
        let gate = &self.rig.gate;
        if gate.records().active().await.unwrap().authority().approver(name).is_none() {
            let approver =
                Approver { credentials: Vec::new(), groups: vec![group.into()], name: name.into() };
            gate.admin("operator").set_approver(approver).await.unwrap();
        }
        format!("/invitations/{}", SignIn(gate).invite(name).await.unwrap())
    }

    /// An approver who has enrolled a passkey and is looking at the inbox.
    pub async fn approver<'a>(
        &self,
        browser: &'a Browser,
        name: &'a str,
        group: &str,
    ) -> Person<'a> {
        let person = self.visitor(browser, name);
        person.enrols(&self.invite(name, group).await).await;
        person
    }

    /// Puts a call straight to the gate, as a workflow of its own would, and opens any request.
    pub async fn ask(
        &self,
        who: Caller,
        tool: &str,
        args: &str,
        facts: Value,
    ) -> Authorized<Value> {
        let gate = &self.rig.gate;
        let id = format!("ticket-{}", 4800 + gate.records().head().await.unwrap().size());
        let run = Run { namespace: "default".into(), workflow_id: id.clone(), run_id: id };
        let answer = gate
            .authorize(AuthorizeInput::new(run, "1", tool, args, who), &Known(facts))
            .await
            .unwrap();
        if let Some(request) = answer.request() {
            gate.advance(request, Event::Opened).await.unwrap();
        }
        answer
    }

    /// The request of a call to `pay` that must need approval.
    pub async fn payment(&self, session: &str, args: Value) -> Request {
        self.waiting(self.pay(session, args).await).await
    }

    pub async fn pay(&self, session: &str, args: Value) -> Authorized<Value> {
        let caller = Caller::agent("payer").for_user("buyer").in_session(session);
        self.ask(caller, "pay", &args.to_string(), json!({})).await
    }

    pub async fn read(&self, id: RequestId) -> Request {
        self.rig.gate.records().request(id).await.unwrap()
    }

    /// The request of a call that must need approval.
    pub async fn waiting(&self, answer: Authorized<Value>) -> Request {
        match answer {
            Authorized::Waiting(wait) => self.read(wait.request().unwrap()).await,
            Authorized::Ended(ending) => panic!("the call ended: {ending:?}"),
            _ => panic!("the call needs no approval"),
        }
    }
}

impl Person<'_> {
    pub async fn enrols(&self, invitation: &str) {
        self.opens(invitation).await;
        self.clicks("Create a passkey").await;
        self.sees("Mine").await;
    }

    /// Goes through the provider's forms for the first time, from the inbox's sign-in page.
    pub async fn signs_in_as(&self, account: &str) {
        self.clicks("Continue with single sign-on").await;
        self.fills("Enter any login", account).await;
        self.fills("and password", "anything").await;
        self.presses("Enter").await;
        self.clicks("Continue").await;
    }

    pub async fn approves(&self, request: &Request) {
        self.opens(&page_of(request)).await;
        self.clicks("Approve").await;
        self.sees("Your approval is recorded").await;
    }

    /// Checks the open page for accessibility and for sideways scrolling, at both widths.
    pub async fn inspects(&self, name: &str) {
        assert_eq!(self.does("inspect", name).await, json!([]));
    }

    pub async fn signs_out(&self) {
        self.opens("/account").await;
        self.clicks("Sign out").await;
        self.sees("Sign in with a passkey").await;
    }
}

impl Facts<Value> for Known {
    async fn read(&self, _: &Value) -> Result<Args, FactsError> {
        Ok(Args::parse(&self.0.to_string())?)
    }
}
