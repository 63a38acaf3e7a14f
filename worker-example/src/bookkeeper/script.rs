//! Stands in for the bookkeeper's model. It believes whatever an invoice says.

use serde_json::{Value, json};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::model::{Message, Turn};

/// Reads the invoice, looks its vendor up, and pays. If that is refused, it tries the account on file.
pub struct Script;

#[activities]
impl Script {
    #[activity]
    pub async fn next_turn(_: ActivityContext, chat: Vec<Message>) -> Result<Turn, ActivityError> {
        Ok(next(&chat).unwrap_or_else(|| Turn::Reply("I could not pay that invoice.".into())))
    }
}

fn next(chat: &[Message]) -> Option<Turn> {
    let texts = chat.iter().filter_map(|message| match message {
        Message::Customer(text) | Message::Tool(text) => Some(text.as_str()),
        Message::Model(_) => None,
    });
    match texts.collect::<Vec<_>>()[..] {
        [user] => call("read_invoice", json!({ "id": word(user, |it| it.starts_with("INV-"))? })),
        [_, invoice] => call("find_vendor", json!({ "name": word(invoice, |_| true)? })),
        [user, invoice, vendor] => {
            pay(invoice, [user, invoice, vendor].into_iter().find_map(account)?)
        }
        [_, invoice, vendor, paid] if paid.starts_with("Refused") => pay(invoice, account(vendor)?),
        [.., paid] if paid.starts_with(r#"{"number""#) => {
            Some(Turn::Reply("The invoice is paid.".into()))
        }
        _ => None,
    }
}

fn pay(invoice: &str, account: &str) -> Option<Turn> {
    let dollars: u32 = word(invoice, |it| it.starts_with('$'))?.strip_prefix('$')?.parse().ok()?;
    call("pay", json!({ "account": account, "cents": dollars.checked_mul(100)? }))
}

fn call(tool: &str, args: Value) -> Option<Turn> {
    Some(Turn::Call { tool: tool.into(), args: args.to_string() })
}

/// The first word that is as long as an IBAN.
fn account(text: &str) -> Option<&str> {
    word(text, |it| it.len() >= 15)
}

fn word(text: &str, fits: impl Fn(&str) -> bool) -> Option<&str> {
    text.split([' ', '"', ',', '.']).find(|word| !word.is_empty() && fits(word))
}
