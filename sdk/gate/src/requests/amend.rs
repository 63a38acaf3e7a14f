//! An approver's edit: a new request takes the old one's place, and the call stays the same call.

use permitslip_core::{
    Amendment, Call, Event, Request, RequestId, StepError, Unmasked, Usage, screen,
};

use super::check_latest;
use crate::calls::session;
use crate::calls::transition::LoadedCall;
use crate::error::Result;
use crate::outbox::notices;
use crate::store::memory::Session;
use crate::store::{Store, Tx, reservations};

pub(crate) async fn amend(
    store: &Store,
    id: RequestId,
    args: &str,
    editor: &str,
) -> Result<Request> {
    let data = (id, args.to_owned(), editor.to_owned());
    store.write(data, |tx, (id, args, editor)| Box::pin(replace(tx, *id, args, editor))).await
}

async fn replace(tx: &mut Tx, id: RequestId, args: &str, editor: &str) -> Result<Request> {
    let mut loaded = LoadedCall::of_request(tx, id).await?;
    check_latest(&loaded, id)?;
    let old = loaded.request(id)?.clone();
    let (shown, subject) = (old.plaintext()?, &old.decision.subject);
    let edit = Unmasked::new(args, &shown.args, shown.decided_args())?;
    let call = Call {
        run: subject.run.clone(),
        step: subject.step_index.clone(),
        tool: subject.tool.clone(),
        args: shown.asked.as_ref().unwrap_or(&shown.args).clone(),
        caller: shown.caller.clone(),
    };
    let active = tx.active.clone();
    let input = active.input(&call.tool, shown.decided_caller(), edit.args(), &shown.facts, tx.now);
    let mut screened = screen(&input);
    if let (Ok(screened), Some(id)) = (&mut screened, shown.session(&old.decision)) {
        let session = Session::new(id, tx.lookup_key().await?);
        screened.recall(session::answer(tx, &session, &screened.questions(), &[]).await?);
    }
    if let (Ok(screened), Some(since)) = (&mut screened, old.waits_since(subject.policy_version)) {
        screened.waits_since(since);
    }
    let usage = match &screened {
        Ok(screened) => reservations::usage(tx, &loaded.row, screened.charges()).await?,
        Err(_) => Usage::default(),
    };
    let amendment =
        Amendment { editor, call: &call, input, screened: &screened, usage, edit: &edit };
    loaded.apply(tx, Event::Amend(&amendment)).await?;
    let new = loaded.state.request.ok_or(StepError::NoRequest)?;
    notices::announce(tx, &new, false).await?;
    Ok(new)
}
