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
    "finance.payment.refund.v1",
}

/// The text of the built-in pack with this id.
pub fn pack(id: &str) -> Option<&'static str> {
    PACKS.iter().find(|(known, _)| *known == id).map(|(_, text)| *text)
}
