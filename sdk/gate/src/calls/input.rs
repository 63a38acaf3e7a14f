//! What a door hands the gate: a call as the model wrote it, and the tool that would run it.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use permitslip_core::{ApiKey, Args, Call, Caller, Digest, Door, Executor, Run};

use crate::store::Active;
use crate::store::sequences::Position;

/// One dispatch of a call.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AuthorizeInput {
    pub(crate) call: Call,
    /// The caller with its parents and its narrowing, which are no part of the call's identity.
    pub(crate) caller: Caller,
    /// The user's messages. Those that the session has already add nothing.
    pub said: Vec<String>,
    /// Whether a message was too large to come along.
    pub(crate) said_is_cut: bool,
    /// The session that the door knows the call to be in. It counts if the caller names none.
    pub derived_session: Option<String>,
    /// The parents that the door knows of, outermost first. They count if the caller names none,
    /// from the first one whose passport has `delegates_to`.
    pub derived_parents: Vec<String>,
    /// Why the call cannot be read, which the gate records as a denial.
    pub(crate) parse_error: Option<String>,
    /// Which of its run's calls with this tool, these arguments and this caller it is. If given, it
    /// identifies the call in place of the step, which stays the one that the call was first made at.
    pub occurrence: Option<u32>,
    /// When the caller stops waiting for this dispatch. After that it is not decided.
    pub(crate) answer_by: Option<Instant>,
    /// The approval token, once the call's request was approved.
    pub token: Option<String>,
    /// The id that the model's provider gave the call. It is recorded, and identifies nothing.
    pub provider_id: Option<String>,
    /// Whether the caller says that running the tool twice is safe. That counts where the gate's
    /// process runs the tool; at any other door, only the binding can say so.
    pub idempotent: bool,
    /// How long the attempt may take. After that its outcome counts as unknown.
    pub lease: Duration,
    /// The activity that will use the permit, if it leaves this process.
    pub(crate) executor: Option<Executor>,
    pub(crate) door: Door,
    /// The hash of the API key that must still be current.
    pub(crate) api_key: Option<Digest>,
    /// Set if the gate chose the step, for a door whose calls have none.
    pub(crate) position: Option<Position>,
    /// Set at a door that has no steps and never learns outcomes.
    pub(crate) hook: Option<Hook>,
}

/// What a door that never learns outcomes can do with a permit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// It can give the tool other arguments than were asked for.
    Rewrites,
    /// It can only say yes or no, so a call that was redacted or edited must not run.
    YesOrNo,
}

impl AuthorizeInput {
    /// The longest name of a tool, a step, an agent, a user or a session, in bytes.
    pub const MAX_NAME: usize = 1000;

    /// The most tools that a caller is narrowed to, and the most parents that are read.
    const MAX_LIST: usize = 1000;

    /// A workflow's call, whose arguments are JSON text. If it cannot be read, the gate denies it and says why.
    pub fn new(run: Run, step: &str, tool: &str, args: &str, caller: Caller) -> Self {
        let (args, parse_error) = match Args::parse(args) {
            Ok(args) => (args, None),
            Err(error) => {
                (Args::unreadable(args), Some(format!("the arguments cannot be read: {error}")))
            }
        };
        let mut call = Call { run, step: step.into(), tool: tool.into(), args, caller };
        let parse_error = shorten_names(&mut call).or(parse_error);
        let identity = call.caller.identity();
        let caller = std::mem::replace(&mut call.caller, identity);
        let lease = Duration::from_secs(300);
        Self {
            call,
            caller,
            said: Vec::new(),
            said_is_cut: false,
            derived_session: None,
            derived_parents: Vec::new(),
            parse_error,
            occurrence: None,
            answer_by: None,
            token: None,
            provider_id: None,
            idempotent: false,
            lease,
            executor: None,
            door: Door::Temporal,
            api_key: None,
            position: None,
            hook: None,
        }
    }

    /// The same call, come by another door than Temporal.
    #[must_use]
    pub fn through(self, door: Door) -> Self {
        Self { door, ..self }
    }

    /// The same call at a door that has no steps and never learns outcomes. The gate numbers it,
    /// and records a permit as handed over in the commit that gives it.
    #[must_use]
    pub fn at_hook(self, hook: Hook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    /// The same call, to be decided only if this key is not revoked by then.
    #[must_use]
    pub fn with_api_key(self, key: &ApiKey) -> Self {
        Self { api_key: Some(key.hash), ..self }
    }

    /// Whether the gate chooses its step. Such calls share their steps with others.
    pub(super) fn is_numbered(&self) -> bool {
        self.position.is_some() || self.hook.is_some()
    }

    /// The name of the call's session. A derived one that is too long to record gives way to its hash.
    pub(super) fn session_name(&self) -> Option<Cow<'_, str>> {
        let name = self.caller.session.as_deref().or(self.derived_session.as_deref())?;
        Some(match name.len() > Self::MAX_NAME {
            true => Digest::labelled("permitslip/session-name/1", name).to_string().into(),
            false => name.into(),
        })
    }

    /// The caller to decide: with the parents that the door derived, once the policy delegates.
    pub(super) fn decided_caller(&self, active: &Active) -> Cow<'_, Caller> {
        let delegates = |name: &String| {
            active.standing(name).is_some_and(|it| it.passport.delegates().is_some())
        };
        let first = self.derived_parents.iter().position(delegates);
        match first.filter(|_| self.caller.parents.is_empty()) {
            Some(first) => {
                let parents = self.derived_parents.split_at(first).1.into();
                Cow::Owned(Caller { parents, ..self.caller.clone() })
            }
            None => Cow::Borrowed(&self.caller),
        }
    }

    /// The call.
    pub fn call(&self) -> &Call {
        &self.call
    }
}

/// Cuts names to a size that can be recorded, and says which one is unusable.
fn shorten_names(call: &mut Call) -> Option<String> {
    let Call { run, step, tool, caller, .. } = call;
    let names = [
        ("namespace", Some(&mut run.namespace)),
        ("workflow id", Some(&mut run.workflow_id)),
        ("run id", Some(&mut run.run_id)),
        ("step", Some(step)),
        ("tool's name", Some(tool)),
        ("agent's name", Some(&mut caller.agent)),
        ("user's name", caller.user.as_mut()),
        ("session id", caller.session.as_mut()),
    ];
    let mut parse_error = None;
    if caller.parents.len() > AuthorizeInput::MAX_LIST {
        caller.parents.truncate(AuthorizeInput::MAX_LIST);
        parse_error = Some("the caller has too many parents".into());
    }
    let is_unfit = |tool: &String| tool.len() > AuthorizeInput::MAX_NAME;
    let tools = caller.tools.as_mut();
    if let Some(tools) =
        tools.filter(|it| it.len() > AuthorizeInput::MAX_LIST || it.iter().any(is_unfit))
    {
        tools.clear();
        parse_error =
            Some("the caller is narrowed to too many tools, or to one with a long name".into());
    }
    let parents = caller.parents.iter_mut().map(|it| ("parent's name", Some(it)));
    for (what, name) in names.into_iter().chain(parents) {
        if let Some(name) =
            name.filter(|name| name.len() > AuthorizeInput::MAX_NAME || name.contains('\0'))
        {
            name.truncate(name.floor_char_boundary(AuthorizeInput::MAX_NAME));
            parse_error = Some(format!(
                "the {what} is longer than {} bytes or holds a NUL",
                AuthorizeInput::MAX_NAME
            ));
        }
    }
    parse_error
}
