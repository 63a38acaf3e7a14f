//! Replacing keys while calls run and requests wait.
//!
//! A process signs with the oldest current key that it holds. So a new key changes nothing until the
//! old one retires, and can be handed to every machine in between.

use std::fs;

use permitslip_core::{Change, KeyId, KeyState, Role};

use crate::admin::By;
use crate::keyring::{about, random};
use crate::store::Tx;
use crate::{Admin, Error, KeyFile, Result};

impl Admin<'_> {
    /// Makes a key as `ROLE-ID.key` in the key folder, and records it beside the current ones.
    pub async fn add_key(&self, role: Role) -> Result<KeyState> {
        if role == Role::Approver {
            return Err(Error::Invalid("give an approver a key with `permitslip approver`".into()));
        }
        let keys = &self.gate.store.keys;
        keys.signer(&[Role::Registry], self.gate.store.active().await?.authority())?;
        // Running processes read the folder, and must never find half a key there.
        let draft = keys.folder.join(format!("{}.new", const_hex::encode(random::<8>()?)));
        let key = KeyFile::create(&draft, role)?;
        let (state, folder) = (key.state(), &keys.folder);
        fs::rename(&draft, folder.join(format!("{}-{}.key", role.name(), state.id)))
            .and_then(|()| fs::File::open(folder)?.sync_all())
            .map_err(about(folder))?;
        self.change(Change::Key(state)).await.map(|()| state)
    }

    /// Retires a key, unless it is the last of its role. What it signed stays valid, and so do the
    /// tokens of a server secret. Passports are signed again if it is a registry key.
    pub async fn retire_key(&self, id: KeyId) -> Result<KeyState> {
        self.gate
            .store
            .write((self.by.clone(), id), |tx, (by, id)| Box::pin(tx.retire(by, *id)))
            .await
    }

    /// Adds a key and retires all others of its role. Every process must share the key folder.
    pub async fn rotate(&self, role: Role) -> Result<KeyState> {
        let (before, new) = (self.gate.store.active().await?, self.add_key(role).await?);
        for old in before.authority().current(role) {
            self.retire_key(old.id).await?;
        }
        Ok(new)
    }
}

impl Tx {
    async fn retire(&mut self, by: &By, id: KeyId) -> Result<KeyState> {
        let active = self.active.clone();
        let key = *active.authority().key(id).ok_or_else(|| Error::not_found("key", id))?;
        let heirs: Vec<_> = active.authority().current(key.role).filter(|it| it.id != id).collect();
        if key.retired {
            return Ok(key);
        }
        if heirs.is_empty() {
            let role = key.role.name();
            return Err(Error::Invalid(format!(
                "this is the last {role} key; first run `permitslip key add {role}`"
            )));
        }
        if key.role == Role::Registry {
            let keys = self.keys.clone();
            let heir = keys.first_held(&heirs).ok_or(Error::NoKey(Role::Registry))?;
            let agents = active.authority().passports().keys();
            for standing in agents.filter_map(|agent| active.standing(agent)) {
                let signed = standing.passport.signed(heir);
                self.keep_document(signed.digest(), signed.text()).await?;
            }
        }
        let retired = KeyState { retired: true, ..key };
        self.change(by, Change::Key(retired)).await.map(|()| retired)
    }
}
