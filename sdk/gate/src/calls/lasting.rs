//! Earlier answers that bear on a call: a rejection that holds, and standing approvals.

use permitslip_core::{
    Body, Call, Caller, Closed, Request, Screened, SessionId, ToolPolicy, Usage,
};

use super::AuthorizeInput;
use super::transition::LoadedCall;
use crate::error::Result;
use crate::keys::LookupKey;
use crate::store::memory::{Needs, Session};
use crate::store::{Tx, entries, standing};

/// The row that [`rejection`] reads.
pub(super) fn needs(input: &AuthorizeInput, key: &LookupKey) -> Needs {
    Session::new(session_or_run(input), key.clone())
        .rejection_needs(&input.call.tool, &input.call.args)
}

/// What the same tool and arguments were refused with in the call's session, if that still holds.
pub(super) async fn rejection(tx: &mut Tx, input: &AuthorizeInput) -> Result<Option<String>> {
    let (session, Call { tool, args, .. }) =
        (Session::new(session_or_run(input), tx.lookup_key().await?), &input.call);
    let Some(index) = session.rejection(tx, tool, args).await? else { return Ok(None) };
    let closure = entries::at(tx.db(), index).await?;
    let Body::Closure { call, request, .. } = closure.entry.body else { return Ok(None) };
    let holds = LoadedCall::load(tx, call).await?.request(request)?.rejected_until() > Some(tx.now);
    let message = closure.detail.as_ref().map_or("this call was rejected before", |it| it.text());
    Ok(holds.then(|| message.into()))
}

/// The requests whose standing approvals may cover a call, and have room for it.
pub(super) async fn standing(
    tx: &mut Tx,
    loaded: &LoadedCall,
    input: &AuthorizeInput,
    (caller, policy): (&Caller, Option<&ToolPolicy>),
    (screened, usage): (Option<&Screened<'_>>, &Usage),
) -> Result<Vec<Request>> {
    let wanted = || {
        let most = policy?.approval()?.standing.as_ref()?.calls;
        Some((
            screened?.decide(usage).scope?.key(session_or_run(input), caller, policy?.hash()),
            most,
        ))
    };
    match wanted() {
        Some((key, most)) => standing::with_room(tx, key, loaded.id(), most).await,
        None => Ok(Vec::new()),
    }
}

/// Keeps what later calls look up in step with the next entry. `latest` is its call's request.
pub(super) async fn index(tx: &mut Tx, body: &Body, latest: Option<&Request>) -> Result<()> {
    match (body, latest) {
        (Body::Closure { state: Closed::Approved, .. }, Some(it)) => {
            standing::insert(tx, it).await?
        }
        (Body::Closure { state: Closed::Rejected, .. }, Some(it)) => {
            let session = it.plaintext()?.session_or_run(&it.decision);
            Session::new(session, tx.lookup_key().await?).reject(tx, it, tx.size());
        }
        (Body::Permit(grant), _) => {
            if let Some(approval) = grant.approval.as_ref().filter(|it| it.standing.is_some()) {
                standing::add_call(tx, approval.request, grant.decision.subject.call, tx.size());
            }
        }
        _ => {}
    }
    Ok(())
}

fn session_or_run(input: &AuthorizeInput) -> SessionId {
    SessionId::or_run(
        &input.call.run,
        input.caller.user.as_deref(),
        input.session_name().as_deref(),
    )
}
