//! Cedar with the same three conditions, in one policy that is parsed once.

use anyhow::Result;
use cedar_policy::{
    Authorizer, Context, Decision, Entities, PolicySet, Request, RestrictedExpression,
};

use crate::ours::Refund;

const POLICY: &str = r#"permit (principal == Agent::"support", action == Action::"refund", resource)
    when { context.cents <= 5000 && ["USD", "EUR"].contains(context.currency) && context.order like "order-*" };"#;

pub struct Cedar {
    authorizer: Authorizer,
    policies: PolicySet,
    entities: Entities,
    request: Request,
}

impl Cedar {
    /// Builds the request too, so that only its evaluation is timed.
    pub fn new(args: &str) -> Result<Self> {
        let Refund { cents, currency, order } = serde_json::from_str(args)?;
        let context = Context::from_pairs([
            ("cents".into(), RestrictedExpression::new_long(cents)),
            ("currency".into(), RestrictedExpression::new_string(currency)),
            ("order".into(), RestrictedExpression::new_string(order)),
        ])?;
        let (agent, action) = (r#"Agent::"support""#.parse()?, r#"Action::"refund""#.parse()?);
        let request = Request::new(agent, action, r#"Shop::"main""#.parse()?, context, None)?;
        let (authorizer, entities) = (Authorizer::new(), Entities::empty());
        Ok(Self { authorizer, policies: POLICY.parse()?, entities, request })
    }

    pub fn allows(&self) -> bool {
        let response = self.authorizer.is_authorized(&self.request, &self.policies, &self.entities);
        response.decision() == Decision::Allow
    }
}
