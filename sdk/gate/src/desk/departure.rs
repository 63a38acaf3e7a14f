//! What ends when a person or a credential is removed. Adding them again revives none of it, since
//! whoever had stolen the account may have been the one who signed in and voted.

use permitslip_core::{Change, Credential, KeyId, folded};

use crate::Result;
use crate::store::{Tx, parsed, requests};

impl Tx {
    /// Ends the sessions, invitations and votes that this change takes the ground from.
    pub(crate) async fn see_off(&mut self, change: &Change) -> Result<()> {
        let (name, kept) = match change {
            Change::Approver(approver) => (&approver.name, &approver.credentials[..]),
            Change::ApproverRemoved(name) => {
                let query = sqlx::query("DELETE FROM passes WHERE name = $1");
                query.bind(folded(name)).execute(self.writing().await?).await?;
                (name, &[][..])
            }
            _ => return Ok(()),
        };
        let active = self.active.clone();
        let held = active.authority().approver(name).map_or(&[][..], |it| &it.credentials);
        for id in held.iter().map(Credential::id) {
            if kept.iter().all(|it| it.id() != id) {
                self.drop_credential(id).await?;
            }
        }
        Ok(())
    }

    async fn drop_credential(&mut self, id: KeyId) -> Result<()> {
        let query = sqlx::query("DELETE FROM passes WHERE credential = $1");
        query.bind(id.to_string()).execute(self.writing().await?).await?;
        let sql = "SELECT id FROM requests \
                   WHERE state IN ('new', 'waiting') AND deadline > $1 AND progress LIKE $2";
        let query = sqlx::query_scalar(sql).bind(self.now.0).bind(format!("%{id}%"));
        let voted_on: Vec<String> = query.fetch_all(self.reading().await?).await?;
        for request in voted_on {
            let mut request = requests::by_id(self.reading().await?, parsed(&request)?).await?;
            let requests::Progress { votes, voided, .. } = &mut request.progress;
            voided
                .extend(votes.extract_if(.., |it| it.vote.key_id == id).map(|it| it.vote.digest()));
            self.save_request(&request).await?;
        }
        Ok(())
    }
}
