//! What the CLI's error about a server says of the cause.

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    NotFound,
    NotExecutable,
    NotListening,
    /// The connection ended, as it does when a program exits at its start.
    Closed,
    /// It had ended before.
    Disconnected,
    NoSuchHost,
    UntrustedCertificate,
    InvalidCertificate,
    NoTls,
    ProxyRefused,
    /// Something answers there, or nothing could, but no MCP server.
    WrongUrl,
    /// The stream that `"type": "sse"` begins with is refused.
    NoEventStream,
    /// It has answered the first request with an error of HTTP's.
    PostRefused,
    Reset,
    /// A header has a character that HTTP does not allow.
    BadHeader,
    Other,
}

impl Failure {
    pub fn of(error: &str) -> Self {
        let signs = [
            ("Executable not found", Self::NotFound),
            ("ENOENT", Self::NotFound),
            ("EACCES", Self::NotExecutable),
            ("ENOEXEC", Self::NotExecutable),
            ("getaddrinfo ", Self::NoSuchHost),
            ("ENOTFOUND", Self::NoSuchHost),
            ("self signed certificate", Self::UntrustedCertificate),
            ("self-signed certificate", Self::UntrustedCertificate),
            ("issuer certificate", Self::UntrustedCertificate),
            ("verify the first certificate", Self::UntrustedCertificate),
            ("certificate has expired", Self::InvalidCertificate),
            ("certificate is not yet valid", Self::InvalidCertificate),
            ("ALTNAME", Self::InvalidCertificate),
            ("altnames", Self::InvalidCertificate),
            ("EPROTO", Self::NoTls),
            ("Proxy refused", Self::ProxyRefused),
            ("endpoint not found", Self::WrongUrl),
            ("Unexpected content type", Self::WrongUrl),
            ("not a valid URL", Self::WrongUrl),
            ("No URL configured", Self::WrongUrl),
            ("redirected too many times", Self::WrongUrl),
            ("Non-200 status code (404)", Self::WrongUrl),
            ("Non-200 status code (400)", Self::NoEventStream),
            ("Non-200 status code (405)", Self::NoEventStream),
            ("Non-200 status code (406)", Self::NoEventStream),
            ("SSE error: Invalid content type", Self::NoEventStream),
            ("Cannot POST", Self::WrongUrl),
            ("has invalid value", Self::BadHeader),
            ("ECONNRESET", Self::Reset),
            ("ECONNREFUSED", Self::NotListening),
            ("Unable to connect", Self::NotListening),
            ("Connection closed", Self::Closed),
            ("is not connected", Self::Disconnected),
            ("Error POSTing", Self::PostRefused),
        ];
        signs.into_iter().find(|(sign, _)| error.contains(sign)).map_or(Self::Other, |(_, failure)| failure)
    }
}
