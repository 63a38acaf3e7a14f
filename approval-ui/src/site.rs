//! The inbox's one address, to which its passkeys, cookies and links are tied.

use std::fmt;
use std::str::FromStr;

use axum_extra::extract::cookie::{Cookie, SameSite};
use permitslip_core::{Credential, Passkey};
use url::{Host, Url};

/// The address at which people open the inbox, such as `https://approvals.example.com`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    origin: String,
    host: String,
}

/// Why an address cannot be the inbox's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadSite {
    /// It is no web address, or more than an origin.
    #[error("give an address with no path, such as https://approvals.example.com")]
    NotAnOrigin,
    /// Browsers make no passkeys there.
    #[error("passkeys need https and a host name, or else http://localhost")]
    Insecure,
}

impl Site {
    /// The port of an inbox that is given none.
    pub const DEFAULT_PORT: u16 = 8787;

    /// An inbox that only this machine opens.
    pub fn localhost(port: u16) -> Self {
        let port = if port == 80 { String::new() } else { format!(":{port}") };
        Self { origin: format!("http://localhost{port}"), host: "localhost".into() }
    }

    /// The link with which to use an invitation.
    pub fn invitation(&self, secret: &str) -> String {
        format!("{self}/invitations/{secret}")
    }

    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    /// The relying party id of passkeys.
    pub(crate) fn host(&self) -> &str {
        &self.host
    }

    pub(crate) fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }

    /// Whether a `Host` header names this site.
    pub(crate) fn is_named(&self, header: &str) -> bool {
        let own = self.origin.split_once("://").map_or("", |(_, authority)| authority);
        let default_port = if self.is_https() { ":443" } else { ":80" };
        header.strip_suffix(default_port).unwrap_or(header).eq_ignore_ascii_case(own)
    }

    /// The credential, if it is a passkey that works here.
    pub(crate) fn passkey<'a>(&self, credential: &'a Credential) -> Option<&'a Passkey> {
        match credential {
            Credential::Passkey(passkey) if passkey.origin == self.origin => Some(passkey),
            _ => None,
        }
    }

    /// Browsers share cookies among ports, and let sibling hosts set any that lacks the prefix.
    pub(crate) fn cookie_name(&self, purpose: &str) -> String {
        let prefix = if self.is_https() { "__Host-" } else { "" };
        let port = self.origin.rsplit_once(':').map(|(_, port)| port.parse::<u16>());
        let port = port.and_then(Result::ok).map(|port| format!("-{port}")).unwrap_or_default();
        format!("{prefix}permitslip-{purpose}{port}")
    }

    /// Lax, so that a link in a notification opens signed in. Following a link changes nothing.
    pub(crate) fn cookie(&self, purpose: &str, value: String) -> Cookie<'static> {
        let cookie = Cookie::build((self.cookie_name(purpose), value)).path("/").http_only(true);
        cookie.same_site(SameSite::Lax).secure(self.is_https()).build()
    }
}

impl FromStr for Site {
    type Err = BadSite;

    fn from_str(text: &str) -> Result<Self, BadSite> {
        let url = Url::parse(text.trim()).map_err(|_| BadSite::NotAnOrigin)?;
        let origin = url.origin().ascii_serialization();
        if url.as_str() != format!("{origin}/") {
            return Err(BadSite::NotAnOrigin);
        }
        match (url.scheme(), url.host()) {
            ("https", Some(Host::Domain(host)))
            | ("http", Some(Host::Domain(host @ "localhost"))) => {
                Ok(Self { origin, host: host.into() })
            }
            _ => Err(BadSite::Insecure),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.origin)
    }
}
