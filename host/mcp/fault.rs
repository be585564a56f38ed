//! How a request to a server at a URL can fail, and what that shows of the request and of the server.

#![allow(missing_docs, reason = "it is public only for the commands")]

use std::fmt;

use serde_json::Value;

/// None of its words are the server's, so the model and a page may have them.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// No request can be made, as the entry has this mistake.
    Unusable(String),
    /// No connection could be made.
    Unreachable(Barrier),
    /// The server has answered 400 or 404 to the request, and then to harmless ones in the same session.
    SessionLost,
    /// It has answered 401, and points to OAuth.
    SignIn,
    /// Any other status that is no success. `retry_after` is in milliseconds.
    Status { code: u16, retry_after: Option<u64> },
    /// A redirect to this origin, which would lose the request or give its headers away.
    Redirect(String),
    /// The connection has ended before the answer.
    Broken,
    /// The answer is something else than MCP, such as a web page.
    NotMcp,
    /// A message is past the limit on size.
    TooLarge,
}

/// What keeps a connection from being made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Barrier {
    Refused,
    NoSuchHost,
    TimedOut,
    UntrustedCertificate,
    InvalidCertificate,
    Tls,
    Proxy,
    Other,
}

/// A message that a server at a URL has not taken, or a request that it will not answer.
pub struct Failure {
    /// The request's. None for a notification, and for the stream on which the server pushes messages.
    pub id: Option<Value>,
    pub fault: Fault,
    /// The start of what the server has answered. It may hold secrets.
    pub body: String,
    /// The request's line, given back only if the server has certainly not run it.
    pub unsent: Option<Vec<u8>>,
    /// Whether it says something of the server as it is now. A call that was sent before the latest start does not.
    pub is_current: bool,
}

impl Fault {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::SignIn => Some(401),
            _ => None,
        }
    }

    pub fn retry_after(&self) -> Option<u64> {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { None }
    }

    /// Whether the request is safe to send again, whatever it does.
    pub fn is_unsent(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::SessionLost)
    }

    /// Whether the request has been turned down, rather than lost. It is still never sent again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status(), Some(400..500))
    }

    /// Whether the server, or a gateway in front of it, can't be reached for now.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Broken) || matches!(self.status(), Some(502..))
    }

    /// Whether the next request would fail too. A 403, a 429 or a 500 may be for this one alone.
    pub fn is_outage(&self) -> bool {
        self.is_passing()
            || matches!(self, Self::SessionLost | Self::Redirect(_))
            || self.status() == Some(401)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Status { code, retry_after: None } => return write!(f, "HTTP {code}"),
            Self::Status { code, retry_after: Some(ms) } => {
                return write!(f, "HTTP {code}, with a request to wait for {} s", ms.div_ceil(1000));
            }
            Self::Redirect(origin) => return write!(f, "its URL redirects to {origin}"),
            Self::Unusable(why) => why,
            Self::SessionLost => "it no longer knows the session",
            Self::SignIn => "HTTP 401, as it asks for a sign-in",
            Self::Broken => "the connection ended before its answer",
            Self::NotMcp => "its answer is not MCP",
            Self::TooLarge => "its answer is over 512 MB",
            Self::Unreachable(Barrier::Refused) => "the connection is refused",
            Self::Unreachable(Barrier::NoSuchHost) => "its host can't be looked up",
            Self::Unreachable(Barrier::TimedOut) => "the attempt to connect gets no answer",
            Self::Unreachable(Barrier::UntrustedCertificate) => {
                "its certificate is not from a trusted authority"
            }
            Self::Unreachable(Barrier::InvalidCertificate) => "its certificate is not valid",
            Self::Unreachable(Barrier::Tls) => "the TLS handshake fails",
            Self::Unreachable(Barrier::Proxy) => "the proxy can't be reached, or does not let it through",
            Self::Unreachable(Barrier::Other) => "no connection can be made",
        })
    }
}
