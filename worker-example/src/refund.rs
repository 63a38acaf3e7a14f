//! The tool. It holds no policy: when `run` is called, the gate has said yes.

use permitslip::{ActivityContext, FactsError, Permit, Tool, ToolError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::shop::Shop;

/// Pays money back on an order.
pub struct Refund(pub Shop);

/// What the model supplies.
#[derive(Deserialize)]
pub struct RefundArgs {
    /// The order's id.
    pub order: String,
    /// The amount.
    pub cents: i64,
}

/// What the model gets back.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// The number of the refund or payment in the shop.
    pub number: i64,
}

#[permitslip::async_trait]
impl Tool for Refund {
    type Args = RefundArgs;
    type Output = Receipt;

    /// Rules read the order from the database, so the model cannot lie about it.
    async fn facts(&self, args: &RefundArgs) -> Result<Value, FactsError> {
        let order = self.0.order(&args.order).await?;
        let order = order.ok_or_else(|| FactsError::Invalid("there is no such order".into()))?;
        Ok(json!({ "customer": order.customer, "total": order.total, "refunded": order.refunded }))
    }

    async fn run(
        &self,
        _: &ActivityContext,
        permit: &Permit<RefundArgs>,
    ) -> Result<Receipt, ToolError> {
        let RefundArgs { order, cents } = permit.args();
        match self.0.refund(order, *cents, &permit.idempotency_key()).await? {
            Some(number) => Ok(Receipt { number }),
            None => Err(ToolError::declined("another refund of this order came first")),
        }
    }
}
