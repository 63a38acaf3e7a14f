//! An approver edits arguments with masks in them. The edit is decided on the values behind those.

use serde_json::{Map, Value};

use super::redact::MASK;
use crate::{Args, Decision, JsonError, Verdict, json};

/// An approver's edit, with the real value in the place of each mask.
#[derive(Debug, Clone)]
pub struct Unmasked {
    written: Args,
    real: Args,
}

/// Why an edit cannot be applied.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EditError {
    /// It is not strict JSON, or is too large.
    #[error("the edit cannot be read: {0}")]
    Unreadable(#[from] JsonError),
    /// It is what the request holds already.
    #[error("the edit changes nothing")]
    Unchanged,
    /// The binding lists the arguments that may be edited, and another one was.
    #[error("the policy lets approvers edit {}", match &.0[..] { [] => "nothing here".into(), some => format!("only `{}`", some.join("`, `")) })]
    NotEditable(Vec<String>),
    /// The tool never gets a masked value, so changing one could only mislead the rules.
    #[error("a masked value can be neither changed nor removed; leave each \"{MASK}\" as it is")]
    MaskChanged,
    /// An item of a list could stand for several of the original ones.
    #[error(
        "it is unclear which masked value an item of a list stands for; change items and add or remove them in separate edits"
    )]
    MaskAmbiguous,
    /// The policy would not mask a value of the edited call that it masks now.
    #[error("this edit would reveal a masked value")]
    Reveals,
    /// The edit was recorded without the values behind its masks.
    #[error("an earlier version recorded this edit without its masked values; make the call again")]
    MaskLost,
}

impl Unmasked {
    /// `written` is an edit of `shown`, which is `real` with masks.
    pub fn new(written: &str, shown: &Args, real: &Args) -> Result<Self, EditError> {
        let written = Args::parse(written)?;
        if written == *shown {
            return Err(EditError::Unchanged);
        }
        let real = restore(written.value(), shown.value(), real.value())?;
        Ok(Self { real: Args::parse(&json::canonical(&real))?, written })
    }

    /// The arguments to decide.
    pub fn args(&self) -> &Args {
        &self.real
    }

    /// Checks that it differs from `before` at these dotted paths alone.
    pub(crate) fn check_only(&self, editable: &[String], before: &Args) -> Result<(), EditError> {
        let rest = |args: &Args| {
            let mut value = args.value().clone();
            editable.iter().for_each(|path| remove(&mut value, path));
            value
        };
        let is_same = json::canonical(&rest(&self.real)) == json::canonical(&rest(before));
        if is_same { Ok(()) } else { Err(EditError::NotEditable(editable.into())) }
    }

    /// The edit as it was written, if it holds a mask.
    pub(crate) fn with_masks(&self) -> Option<Args> {
        has_mask(self.written.value()).then(|| self.written.clone())
    }

    /// The same edit at a later decision. The first engine kept only what was written, so an edit
    /// of its time that holds a mask has no real value to be decided on.
    pub(crate) fn recorded(real: &Args, written: Option<&Args>) -> Result<Self, EditError> {
        match written {
            None if has_mask(real.value()) => Err(EditError::MaskLost),
            written => Ok(Self { written: written.unwrap_or(real).clone(), real: real.clone() }),
        }
    }

    /// Checks that the decision on [`Unmasked::args`] hides all that the editor could not see.
    pub(crate) fn check_still_masked(&self, decision: &Decision) -> Result<(), EditError> {
        let runs = decision.redacted.as_ref().unwrap_or(&self.real);
        let is_safe =
            decision.verdict == Verdict::Deny || keeps_masks(self.written.value(), runs.value());
        if is_safe { Ok(()) } else { Err(EditError::Reveals) }
    }
}

fn restore(written: &Value, shown: &Value, real: &Value) -> Result<Value, EditError> {
    match (written, shown, real) {
        _ if shown == real => Ok(written.clone()),
        _ if written == shown => Ok(real.clone()),
        (Value::Object(written), Value::Object(shown), Value::Object(real)) => {
            restore_members(written, shown, real).map(Value::Object)
        }
        (Value::Array(written), Value::Array(shown), Value::Array(real)) => {
            let originals: Vec<_> = shown.iter().zip(real).collect();
            let in_place = |at| originals.get(at).filter(|_| written.len() == shown.len()).copied();
            let items = written.iter().enumerate();
            items.map(|(at, item)| restore_item(item, in_place(at), &originals)).collect()
        }
        _ => Err(EditError::MaskChanged),
    }
}

fn restore_members(
    written: &Map<String, Value>,
    shown: &Map<String, Value>,
    real: &Map<String, Value>,
) -> Result<Map<String, Value>, EditError> {
    let mut restored = written.clone();
    for ((key, shown), real) in shown.iter().filter_map(|it| Some((it, real.get(it.0)?))) {
        match restored.get_mut(key) {
            Some(member) => *member = restore(member, shown, real)?,
            None if shown == real => {}
            None => return Err(EditError::MaskChanged),
        }
    }
    Ok(restored)
}

/// Items may have been moved, added or removed. `in_place` is the original at the item's position,
/// as shown and as it really is, if the list has kept its length.
fn restore_item(
    item: &Value,
    in_place: Option<(&Value, &Value)>,
    originals: &[(&Value, &Value)],
) -> Result<Value, EditError> {
    if let Some((_, real)) = in_place.filter(|(shown, _)| *shown == item) {
        return Ok(real.clone());
    }
    let mut equal = originals.iter().filter(|(shown, _)| *shown == item).map(|(_, real)| *real);
    match (equal.next(), in_place) {
        (Some(real), _) if equal.all(|other| other == real) => Ok(real.clone()),
        (None, Some((shown, real))) => restore(item, shown, real),
        (None, None) if !has_mask(item) => Ok(item.clone()),
        _ => Err(EditError::MaskAmbiguous),
    }
}

/// A path leads through each item of a list.
fn remove(value: &mut Value, path: &str) {
    match (value, path.split_once('.')) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| remove(item, path)),
        (Value::Object(members), None) => _ = members.remove(path),
        (Value::Object(members), Some((key, rest))) => {
            members.get_mut(key).into_iter().for_each(|member| remove(member, rest));
        }
        _ => {}
    }
}

fn has_mask(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_mask),
        Value::Object(members) => members.values().any(has_mask),
        value => value == MASK,
    }
}

/// Whether `runs` has a mask wherever `written` has one, or above that place.
fn keeps_masks(written: &Value, runs: &Value) -> bool {
    match (written, runs) {
        (Value::Array(written), Value::Array(runs)) => {
            written.iter().zip(runs).all(|(written, runs)| keeps_masks(written, runs))
        }
        (Value::Object(written), Value::Object(runs)) => written
            .iter()
            .all(|(key, written)| runs.get(key).is_none_or(|runs| keeps_masks(written, runs))),
        _ => runs == MASK || written != MASK,
    }
}
