//! What a policy may do and probably should not. `policy lint` warns of these.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::policy::lang::{Expr, Kind, Read, Root};
use crate::policy::program::Mapped;
use crate::{Effect, ToolPolicy};

impl ToolPolicy {
    /// The pack's claims that the model supplies, where the application should.
    pub fn claims_from_model(&self) -> Vec<&str> {
        let mapping = self.program.as_ref().and_then(|program| program.mapping.as_ref());
        let reads_args = |source: &Mapped| match source {
            Mapped::Expression(expr) => {
                expr.reads(Kind::Any).iter().any(|it| it.root == Root::Args)
            }
            Mapped::Constant(_) => false,
        };
        let from_model = |claim: &&str| {
            mapping.is_none_or(|all| all.iter().any(|(field, it)| field == claim && reads_args(it)))
        };
        self.pack()
            .iter()
            .flat_map(|pack| &pack.claims)
            .map(String::as_str)
            .filter(from_model)
            .collect()
    }

    /// The kinds that it vouches for from arguments which none of its rules reads.
    pub fn unchecked_vouches(&self) -> Vec<&str> {
        let Some(program) = &self.program else { return Vec::new() };
        let checking = program.rules.iter().filter(|rule| rule.effect != Effect::Redact);
        let checked: Vec<_> = checking.flat_map(|rule| rule.condition.reads(Kind::Bool)).collect();
        let sources = |read: &Read| match (read.root, &program.mapping) {
            (Root::Context, Some(mapping)) => {
                let source = mapping.iter().find(|(field, _)| read.field() == Some(field));
                match source {
                    Some((_, Mapped::Expression(expr))) => arguments(expr),
                    _ => Vec::new(),
                }
            }
            (Root::Args | Root::Context, _) => Vec::from_iter(read.field().map(String::from)),
            _ => Vec::new(),
        };
        let checked: BTreeSet<_> = checked.iter().flat_map(sources).collect();
        let from_args = program.vouches.iter().filter(|vouch| vouch.reads_only_args());
        let unchecked =
            from_args.filter(|it| arguments(&it.value).iter().any(|name| !checked.contains(name)));
        unchecked.map(|vouch| vouch.kind.as_str()).collect()
    }

    /// The context fields that its pack describes. None if the pack describes no fields.
    pub fn described_fields(&self) -> Option<BTreeSet<&str>> {
        let pack = self.pack()?;
        let schema = pack.required_context.as_ref()?;
        let described = schema.get("properties")?.as_object()?.keys().chain(&pack.claims);
        let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
        Some(described.map(String::as_str).chain(required.filter_map(Value::as_str)).collect())
    }

    /// The context fields that it reads, and that neither its mapping nor its pack's schema has.
    pub fn undescribed_fields(&self) -> BTreeSet<&str> {
        let unmapped = self.program.as_ref().filter(|program| program.mapping.is_none());
        let (Some(program), Some(known)) = (unmapped, self.described_fields()) else {
            return BTreeSet::new();
        };
        let reads = program.reads.iter().filter(|read| read.root == Root::Context);
        reads.filter_map(Read::field).filter(|field| !known.contains(field)).collect()
    }
}

/// The arguments that an expression names.
fn arguments(expr: &Expr) -> Vec<String> {
    let reads = expr.reads(Kind::Any).into_iter().filter(|read| read.root == Root::Args);
    reads.filter_map(|read| read.field().map(String::from)).collect()
}
