//! permitslip's built-in policy packs, as TOML text.
//!
//! ```
//! let refund = permitslip_policies::pack("finance.payment.refund.v1");
//! assert!(refund.is_some_and(|text| text.contains("oap.limit_exceeded")));
//! ```

macro_rules! packs {
    ($($id:literal,)*) => {
        /// Each built-in pack's id and text, in the order of the ids.
        pub const PACKS: &[(&str, &str)] =
            &[$(($id, include_str!(concat!("../packs/", $id, ".toml")))),*];
    };
}

packs! {
    "agent.session.create.v1",
    "agent.tool.register.v1",
    "code.release.publish.v1",
    "code.repository.merge.v1",
    "data.export.create.v1",
    "data.file.read.v1",
    "data.file.write.v1",
    "data.report.ingest.v1",
    "deliverable.task.complete.v1",
    "finance.crypto.trade.v1",
    "finance.payment.charge.v1",
    "finance.payment.payout.v1",
    "finance.payment.refund.v1",
    "finance.transaction.execute.v1",
    "governance.data.access.v1",
    "legal.contract.review.v1",
    "mcp.tool.execute.v1",
    "messaging.message.send.v1",
    "system.command.execute.v1",
    "web.browser.v1",
    "web.fetch.v1",
}

/// The text of the built-in pack with this id.
pub fn pack(id: &str) -> Option<&'static str> {
    PACKS.iter().find(|(known, _)| *known == id).map(|(_, text)| *text)
}
