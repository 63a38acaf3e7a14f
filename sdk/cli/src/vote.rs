//! `permitslip approve` and `reject`: show calls whole, then sign the votes on them at once.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use permitslip_core::json::text_of;
use permitslip_core::{
    CastVote, Choice, Closed, Proof, Role, SecretKey, Time, Vote, VoteTree, duration, visible,
};
use permitslip_gate::{Active, Gate, Request};
use permitslip_protocol as protocol;
use serde_json::json;

use crate::approver_key::{ApproverKey, voter};
use crate::output::{self, Output};
use crate::reject_all::Filter;
use crate::screen::{Screen, count, short};
use crate::shown_call::{ShownCall, request_json};
use crate::{project, prompt, requirements, standing};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show waiting calls whole, and sign your approval of them
    Approve {
        /// The id of a request, or the start of it. One signature covers up to 500
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        /// Also approve later calls like this one for so long, such as 2h, if the policy offers that
        #[arg(long, value_name = "TIME", value_parser = project::duration)]
        standing: Option<Duration>,
        #[command(flatten)]
        ballot: Ballot,
        /// Sign without asking; needed when there is no terminal
        #[arg(long, short)]
        yes: bool,
        /// A note for the ledger
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Sign your rejection of waiting calls, or of all that fit a filter
    Reject {
        /// The id of a request, or the start of it. One signature covers up to 500
        #[arg(value_name = "ID", required_unless_present = "Filter", conflicts_with = "Filter")]
        ids: Vec<String>,
        #[command(flatten)]
        filter: Filter,
        /// With a filter, sign without asking; needed when there is no terminal
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        ballot: Ballot,
        /// Why; the model is told this
        #[arg(long)]
        reason: String,
    },
}

#[derive(clap::Args)]
pub struct Ballot {
    #[command(flatten)]
    key: ApproverKey,
    /// Record nothing, and print the `temporal` command that carries the signed vote
    ///
    /// This needs only your own key, the trusted public keys and read access to the store.
    #[arg(long)]
    signal: bool,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<ExitCode> {
        let (Self::Approve { ids, ballot, reason, yes, .. }
        | Self::Reject { ids, ballot, reason, yes, .. }) = &self;
        ensure!(
            reason.len() <= Vote::MAX_REASON,
            "a reason holds at most {} bytes",
            Vote::MAX_REASON
        );
        let gate = project::gate().await?;
        let key = ballot.key.read()?;
        let (choice, lasts) = match &self {
            Self::Approve { standing, .. } => (Choice::Approve, *standing),
            Self::Reject { filter, .. } if ids.is_empty() => {
                filter.reject_all(&gate, &key, reason, *yes, out).await?;
                return Ok(ExitCode::SUCCESS);
            }
            Self::Reject { .. } => (Choice::Reject, None),
        };
        ensure!(lasts.is_none() || ids.len() == 1, "--standing takes one request at a time");
        let active = gate.records().active().await?;
        let name = &voter(active.authority(), &key)?.name;
        let calls = open_to(name, &gate, ids).await?;
        let requests = calls.iter().map(ShownCall::asked).collect::<Result<Vec<_>>>()?;
        let standing =
            requests.first().zip(lasts).map(|(it, lasts)| it.choose_standing(lasts)).transpose()?;
        ensure!(
            ballot.signal || can_record(&gate).await?,
            "the key folder holds no key that can record a vote; add --signal to send it through Temporal"
        );
        if choice == Choice::Approve {
            review(&calls, lasts, *yes)?;
        }
        let draft = |it: &&Request| {
            Ok(Vote { standing, ..it.draft(name, key.id(), choice, reason, gate.now())? })
        };
        let votes = sign(requests.iter().map(draft).collect::<Result<_>>()?, &key, reason);
        if ballot.signal {
            requests.iter().zip(&votes).try_for_each(|(it, vote)| print_signal(it, vote, out))?;
        } else if let [vote] = &votes[..] {
            report(&gate.vote(vote.clone()).await?, &active, name, gate.now(), out)?;
        } else {
            cast_all(&gate, &active, votes, out).await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The calls with these ids, each once, if this approver can vote on every one.
async fn open_to(approver: &str, gate: &Gate, ids: &[String]) -> Result<Vec<ShownCall>> {
    let most = Vote::MAX_BALLOT;
    ensure!(ids.len() <= most, "one signature covers at most {most} requests");
    let find = async |id: &str| {
        let call = ShownCall::find(gate, id).await?;
        call.waiting()?.counter(call.active.authority(), gate.now())?.admits(approver)?;
        anyhow::Ok(call)
    };
    let mut calls = Vec::<ShownCall>::new();
    for id in ids {
        let call = match ids.len() {
            1 => find(id).await,
            _ => find(id).await.with_context(|| format!("nothing was signed, because of {id}")),
        }?;
        if calls.iter().all(|it| it.view.id != call.view.id) {
            calls.push(call);
        }
    }
    Ok(calls)
}

/// The votes under one signature.
fn sign(votes: Vec<Vote>, key: &SecretKey, reason: &str) -> Vec<CastVote> {
    let tree = VoteTree::new(votes);
    let proof = Proof::Ed25519(key.sign(&Vote::challenge(tree.ballot()).0));
    let cast = |signed| CastVote { reason: reason.into(), signed };
    tree.signed(&proof).into_iter().map(cast).collect()
}

/// Records each vote by itself, so that a request which has just closed holds up no other.
async fn cast_all(gate: &Gate, active: &Active, votes: Vec<CastVote>, out: Output) -> Result<()> {
    let (total, mut failed) = (votes.len(), 0);
    let cast = async |vote: CastVote| (short(vote.signed.vote.request), gate.vote(vote).await);
    for (id, result) in join_all(votes.into_iter().map(cast)).await {
        match result {
            Ok(request) if out.json => out.value(&request_json(&request, active, gate.now()))?,
            Ok(request) => {
                let missing = requirements::join(&request.missing(active.authority(), gate.now()));
                let state = request
                    .closed()
                    .map_or(format!("still needs {missing}"), |it| it.name().into());
                out.line(&format!("{id}  {state}"))?;
            }
            Err(error) => {
                output::note(&format!("{id}  not recorded: {error}"));
                failed += 1;
            }
        }
    }
    ensure!(failed == 0, "{failed} of {total} votes were not recorded");
    output::note(&format!("Recorded {total} votes under one signature."));
    Ok(())
}

async fn can_record(gate: &Gate) -> Result<bool> {
    Ok(gate.holds(Role::Record).await?
        || gate.holds(Role::Gate).await?
        || gate.holds(Role::Registry).await?)
}

/// Shows the calls on standard error, which leaves standard output to scripts.
fn review(calls: &[ShownCall], standing: Option<Duration>, confirmed: bool) -> Result<()> {
    let mut screen = Screen::new();
    for call in calls {
        screen.append(call.screen()?);
        let request = call.asked()?;
        if let Some((lasts, offer)) = standing.zip(request.rule().standing.as_ref()) {
            screen.heading("Standing approval: later calls like this run with no vote");
            screen.field("Lasts", format!("{} from the deciding vote", duration::text(lasts)));
            screen.field("Covers", format!("up to {}", count(offer.calls as usize, "later call")));
            standing::show_scope(request, &mut screen);
        }
    }
    screen.tell();
    if confirmed {
        return Ok(());
    }
    ensure!(
        prompt::is_attended(),
        "nothing was signed: there is no terminal to ask at, so add --yes"
    );
    if let Some(lines) = screen.overflow() {
        output::note(&format!("This is {lines} lines long. Scroll up to read it all."));
    }
    prompt::confirm(&match (calls.len(), standing) {
        (1, None) => "Approve this call?".into(),
        (1, Some(_)) => "Approve this call, and later ones like it?".into(),
        (many, _) => format!("Approve these {many} calls?"),
    })
}

fn report(request: &Request, active: &Active, voter: &str, now: Time, out: Output) -> Result<()> {
    if out.json {
        return out.value(&request_json(request, active, now));
    }
    let (kind, id) = (
        if request.closed() == Some(Closed::Rejected) { "rejection" } else { "approval" },
        short(request.id),
    );
    out.line(&format!("The {kind} of {voter} is recorded, and counts even if Temporal is down."))?;
    match request.closed() {
        Some(Closed::Approved) => {
            out.line(
                "The request is approved. The gate will check the call again, then let it run.",
            )?;
            if let Some(standing) = request.standing(active.authority(), now) {
                out.line(&format!("Later calls like it need no vote until {}, or until `permitslip standing end {id}`.", standing.until))?;
            } else if request.votes().iter().any(|it| it.vote.standing.is_some()) {
                out.line("No standing approval is in force, since not every approver chose one.")?;
            }
            out.line(&format!("`permitslip show {id}` gives the outcome."))
        }
        Some(_) => {
            out.line("The tool will not run, and the model gets your reason.")?;
            request.rejected_until().map_or(Ok(()), |until| {
                out.line(&format!(
                    "The same call is refused until {until}, or until `permitslip take-back {id}`."
                ))
            })
        }
        None => {
            let missing = requirements::join(&request.missing(active.authority(), now));
            out.line(&format!(
                "The call still needs {missing}, and waits until {}.",
                request.deadline
            ))
        }
    }
}

fn print_signal(request: &Request, vote: &CastVote, out: Output) -> Result<()> {
    let (namespace, workflow) =
        (&request.decision.subject.run.namespace, protocol::workflow_id(request.id));
    // Spelling hidden characters out leaves the JSON's value as it is, and the command safe to paste.
    let input = visible(&text_of(vote)).into_owned();
    let words = [
        "temporal",
        "workflow",
        "signal",
        "--namespace",
        &visible(namespace),
        "--workflow-id",
        &workflow,
        "--name",
        protocol::SIGNAL,
        "--input",
        &input,
    ];
    let command = shlex::try_join(words)?;
    output::note(&format!(
        "The vote is signed, and not yet recorded. It counts once you have run this command\n\
         and a worker has taken the signal, which must be before {}.",
        request.deadline
    ));
    if !out.json {
        return out.line(&command);
    }
    out.value(&json!({
        "command": command, "namespace": namespace, "workflow_id": workflow,
        "signal": protocol::SIGNAL, "input": input,
    }))
}
