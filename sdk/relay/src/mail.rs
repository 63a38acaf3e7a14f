//! Notifications by e-mail, as plain text.

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use permitslip_core::is_loopback;
use url::Url;

use crate::message::{Item, Message};
use crate::{choose_tls_provider, with_causes};

pub(crate) struct Mail {
    server: AsyncSmtpTransport<Tokio1Executor>,
    envelope: MessageBuilder,
    domain: String,
}

impl Mail {
    pub fn new(url: &str, from: &str, to: &[String]) -> Result<Self, String> {
        let mailbox = |text: &str| {
            text.trim().parse::<Mailbox>().map_err(|_| format!("{text:?} is not an e-mail address"))
        };
        let from = mailbox(from)?;
        let domain = from.email.domain().into();
        let mut envelope = MessageBuilder::new().from(from).header(ContentType::TEXT_PLAIN);
        for to in to {
            envelope = envelope.to(mailbox(to)?);
        }
        choose_tls_provider();
        let server = secured(url)
            .and_then(|url| AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str()).ok())
            .ok_or("`smtp` must be a URL such as smtps://user:password@mail.example.com")?;
        Ok(Self { server: server.build(), envelope, domain })
    }

    pub async fn send(&self, message: &Message) -> Result<(), String> {
        let paragraphs: Vec<_> = message.items.iter().map(paragraph).collect();
        let mail = self.envelope.clone().subject(&message.title);
        let mail = mail.message_id(Some(format!("<{}@{}>", message.id, self.domain)));
        let mail = mail.body(paragraphs.join("\n")).map_err(|error| with_causes(&error))?;
        self.server.send(mail).await.map(drop).map_err(|error| with_causes(&error))
    }
}

/// Mail that leaves the machine needs TLS, unless the URL says otherwise.
fn secured(url: &str) -> Option<Url> {
    let mut url: Url = url.parse().ok()?;
    let is_local = is_loopback(url.host_str()?);
    if url.scheme() == "smtp" && !is_local && url.query_pairs().all(|(key, _)| key != "tls") {
        url.query_pairs_mut().append_pair("tls", "required");
    }
    Some(url)
}

fn paragraph(Item { label, sentence, link, deadline, .. }: &Item) -> String {
    let deadline = deadline.as_ref().map(|time| format!("Votes count until {time}.\n"));
    format!("{label}: {sentence}\n{}{link}\n", deadline.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn mail_that_leaves_the_machine_needs_tls() {
        for (written, used) in [
            ("smtp://user:pw@mail.example.com", "smtp://user:pw@mail.example.com?tls=required"),
            (
                "smtp://mail.example.com?tls=opportunistic",
                "smtp://mail.example.com?tls=opportunistic",
            ),
            ("smtps://mail.example.com", "smtps://mail.example.com"),
            ("smtp://[::1]:25", "smtp://[::1]:25"),
        ] {
            assert_eq!(super::secured(written).unwrap().as_str(), used);
        }
    }
}
