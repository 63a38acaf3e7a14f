//! The votes that an approved call did nothing, as its entries hold them.

use permitslip_core::{Body, CallId, Finding, RecordedVote, StepError};

use super::{Db, entries, requests};
use crate::error::Result;

/// None if the call's latest permit rests on no approver's vote.
pub(crate) async fn of(mut db: Db<'_>, call: CallId) -> Result<Option<Finding>> {
    let records = entries::of_call(db.again(), call).await?;
    let permit = records.iter().rev().find_map(|it| match &it.entry.body {
        Body::Permit(grant) => Some((it.entry.index, grant, it.plaintext())),
        _ => None,
    });
    let Some((since, grant, shown)) = permit else { return Ok(None) };
    let Some(approval) = &grant.approval else { return Ok(None) };
    let caller = shown.ok_or(StepError::Erased(call))?.decided_caller();
    let request = requests::by_id(db, approval.request).await?;
    let mut finding = Finding::new(&grant.decision.subject, caller, request.rule());
    // A vote on an earlier attempt says nothing of this one.
    for record in records.iter().filter(|it| it.entry.index > since) {
        if let (Some(finding), Body::Vote(signed)) = (&mut finding, &record.entry.body)
            && signed.vote.request == Finding::id(call)
        {
            finding.votes.push(RecordedVote {
                index: record.entry.index,
                signed: signed.clone(),
                widened: true,
            });
        }
    }
    Ok(finding)
}
