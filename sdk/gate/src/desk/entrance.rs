//! The three ways to a session: an invitation, a passkey, and a provider's word.

use permitslip_core::{
    Account, Approver, Assertion, Change, Credential, Digest, Passkey, Role, Time, folded,
};
use serde::{Deserialize, Serialize};

use super::passes::Kind;
use crate::keyring::random;
use crate::store::Tx;
use crate::{Error, Gate, Result};

/// What a passkey signs to sign in. Handing one out stores nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Challenge {
    digest: Digest,
    issued: Time,
    nonce: Digest,
}

/// What a sign-in provider says about a person.
#[derive(Debug, Clone)]
pub struct Identity {
    /// Their account.
    pub account: Account,
    /// Their name as an approver.
    pub name: String,
    /// Each group that the provider has a say in, and whether they are in it.
    pub groups: Vec<(String, bool)>,
}

impl Challenge {
    /// The bytes to sign.
    pub fn digest(&self) -> Digest {
        self.digest
    }
}

impl Gate {
    /// A secret with which an approver enrols one passkey, within three days.
    pub async fn invite(&self, name: &str) -> Result<String> {
        self.store
            .write(name.to_owned(), |tx, name| {
                Box::pin(async move {
                    tx.active
                        .authority()
                        .approver(name)
                        .ok_or_else(|| Error::not_found("approver", name))?;
                    tx.issue_pass(Kind::Invitation, name, None).await
                })
            })
            .await
    }

    /// The approver whom an invitation is for. Asking does not use it up.
    pub async fn invited(&self, invitation: &str) -> Result<Approver> {
        let active = self.store.active().await?;
        let mut db = self.store.reader().await?;
        let pass = Kind::Invitation.find(invitation, self.now(), &mut db).await?;
        pass.and_then(|pass| active.authority().approver(&pass.name)).cloned().ok_or_else(spent)
    }

    /// Uses an invitation up to enrol a passkey, and gives the secret of a new session.
    pub async fn enrol(&self, invitation: &str, passkey: Passkey) -> Result<String> {
        let data = (invitation.to_owned(), passkey);
        self.store
            .write(data, |tx, (invitation, passkey)| {
                Box::pin(async move {
                    let pass =
                        Kind::Invitation.find(invitation, tx.now, tx.reading().await?).await?;
                    let name = pass.ok_or_else(spent)?.name;
                    tx.add_passkey(&name, passkey, "enrolled a passkey by invitation").await?;
                    tx.end_pass(Kind::Invitation, invitation).await?;
                    tx.issue_pass(Kind::Session, &name, Some(passkey.id())).await
                })
            })
            .await
    }

    /// A new challenge. Like all of the inbox, this needs the record key.
    pub async fn challenge(&self) -> Result<Challenge> {
        self.challenge_of(self.now(), Digest(random()?)).await
    }

    /// Checks a passkey's answer, once, and gives the secret of a new session.
    pub async fn sign_in(
        &self,
        challenge: Challenge,
        passkey: &Passkey,
        answer: &Assertion,
    ) -> Result<String> {
        let Challenge { digest, issued, nonce } = challenge;
        if self.challenge_of(issued, nonce).await? != challenge || !passkey.answered(digest, answer)
        {
            return Err(Error::NotAllowed("the passkey's answer does not verify".into()));
        }
        let data = (digest.to_string(), issued, Credential::Passkey(passkey.clone()));
        self.store
            .write(data, |tx, (digest, issued, credential)| {
                Box::pin(async move {
                    let active = tx.active.clone();
                    let owner = active.authority().owner(credential.id());
                    let owner = owner.filter(|owner| owner.credentials.contains(credential));
                    // Half the time for which an answer is remembered, since clocks differ.
                    let late = tx.now.since(*issued) > Kind::Answered.lifetime() / 2;
                    let used =
                        Kind::Answered.find(digest, tx.now, tx.reading().await?).await?.is_some();
                    let Some(owner) = owner.filter(|_| !late && !used) else {
                        return Err(Error::NotAllowed(
                            "this sign-in is no longer valid; try again".into(),
                        ));
                    };
                    tx.keep_pass(Kind::Answered, digest, &owner.name, None).await?;
                    tx.issue_pass(Kind::Session, &owner.name, Some(credential.id())).await
                })
            })
            .await
    }

    /// Takes a provider's word for a person and their groups, and gives the secret of a new session.
    ///
    /// The person must be an approver already, or be in one of the groups and never have been
    /// removed. One who has left their last group is removed.
    pub async fn sign_in_as(&self, identity: Identity) -> Result<String> {
        let name = identity.name.clone();
        let session = self.store.write(identity, |tx, it| Box::pin(tx.sign_in_as(it))).await?;
        session.ok_or_else(|| {
            Error::NotAllowed(format!("{name} is in no group that approves calls here"))
        })
    }

    async fn challenge_of(&self, issued: Time, nonce: Digest) -> Result<Challenge> {
        let active = self.store.active().await?;
        let key = self.store.keys.signer(&[Role::Record], active.authority())?;
        Ok(Challenge { digest: Passkey::sign_in_challenge(key, issued, nonce), issued, nonce })
    }
}

impl Tx {
    pub(super) async fn add_passkey(
        &mut self,
        name: &str,
        passkey: &Passkey,
        reason: &str,
    ) -> Result<()> {
        let approver = self.active.authority().approver(name).cloned();
        let mut approver = approver.ok_or_else(|| Error::not_found("approver", name))?;
        approver.credentials.retain(|own| own.id() != passkey.id());
        approver.credentials.push(Credential::Passkey(passkey.clone()));
        self.checked_change(&approver.name.clone(), reason, Change::Approver(approver)).await
    }

    async fn sign_in_as(&mut self, identity: &Identity) -> Result<Option<String>> {
        let Identity { account, name, groups } = identity;
        let (active, credential) = (self.active.clone(), Credential::Account(account.clone()));
        let known = active.authority().approver(name);
        let refuse = |why| {
            Err(Error::NotAllowed(format!(
                "{name} {why}; ask whoever runs this inbox for an invitation"
            )))
        };
        if known.is_none() && active.authority().was_removed(name, &credential) {
            return refuse("was removed as an approver");
        }
        let is_other_account = |own: &Credential| matches!(own, Credential::Account(own) if own.issuer == account.issuer && own != account);
        if known.is_some_and(|known| known.credentials.iter().any(is_other_account)) {
            return refuse("is the name of another account here");
        }
        let new = || Approver { credentials: Vec::new(), groups: Vec::new(), name: name.clone() };
        let mut approver = known.cloned().unwrap_or_else(new);
        for (group, is_member) in groups {
            if !is_member {
                approver.groups.retain(|own| folded(own) != folded(group));
            } else if !approver.is_in(group) {
                approver.groups.push(group.clone());
            }
        }
        if approver.groups.is_empty() && known.is_none_or(|known| !known.groups.is_empty()) {
            if known.is_some() {
                let removal = Change::ApproverRemoved(approver.name);
                self.checked_change(&account.issuer, "left their last group", removal).await?;
            }
            return Ok(None);
        }
        if !approver.credentials.contains(&credential) {
            approver.credentials.push(credential.clone());
        }
        if known != Some(&approver) {
            self.checked_change(&account.issuer, "signed in", Change::Approver(approver)).await?;
        }
        self.issue_pass(Kind::Session, name, Some(credential.id())).await.map(Some)
    }
}

fn spent() -> Error {
    Error::NotAllowed("this invitation was used already, or has run out; ask for a new one".into())
}
