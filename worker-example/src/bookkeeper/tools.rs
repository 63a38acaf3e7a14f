//! The bookkeeper's tools. They know nothing of sessions: the policy says which result to trust.

use permitslip::{ActivityContext, Permit, Tool, ToolError};
use serde::{Deserialize, Serialize};

use crate::refund::Receipt;
use crate::shop::Shop;

/// Gives an invoice's text, which anybody may have written.
pub struct ReadInvoice(pub Shop);

/// Gives a vendor's account from the shop's own list, which no agent can write to.
pub struct FindVendor(pub Shop);

/// Sends money to an account.
pub struct Pay(pub Shop);

#[derive(Deserialize)]
pub struct InvoiceArgs {
    id: String,
}

#[derive(Deserialize)]
pub struct VendorArgs {
    name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Vendor {
    account: String,
}

#[derive(Deserialize)]
pub struct PayArgs {
    account: String,
    cents: u32,
}

#[permitslip::async_trait]
impl Tool for ReadInvoice {
    type Args = InvoiceArgs;
    type Output = String;
    const IDEMPOTENT: bool = true;

    async fn run(
        &self,
        _: &ActivityContext,
        permit: &Permit<InvoiceArgs>,
    ) -> Result<String, ToolError> {
        let text = self.0.invoice(&permit.args().id).await?;
        text.ok_or_else(|| ToolError::declined("there is no such invoice"))
    }
}

#[permitslip::async_trait]
impl Tool for FindVendor {
    type Args = VendorArgs;
    type Output = Vendor;
    const IDEMPOTENT: bool = true;

    async fn run(
        &self,
        _: &ActivityContext,
        permit: &Permit<VendorArgs>,
    ) -> Result<Vendor, ToolError> {
        match self.0.account(&permit.args().name).await? {
            Some(account) => Ok(Vendor { account }),
            None => Err(ToolError::declined("there is no such vendor")),
        }
    }
}

#[permitslip::async_trait]
impl Tool for Pay {
    type Args = PayArgs;
    type Output = Receipt;

    async fn run(
        &self,
        _: &ActivityContext,
        permit: &Permit<PayArgs>,
    ) -> Result<Receipt, ToolError> {
        let PayArgs { account, cents } = permit.args();
        Ok(Receipt { number: self.0.pay(account, *cents, &permit.idempotency_key()).await? })
    }
}
