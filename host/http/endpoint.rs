//! A server's URL and headers, and what each response or error from there means.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{
    AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE,
};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use rustls::CertificateError;
use serde_json::{Map, json};
use tokio::time::timeout;

use super::network::{self, Lookup, Rules};
use crate::claude::Secrets;
use crate::mcp::{Barrier, Fault, Message};

/// How much is read of a response that is no message, and for how long.
const MOST_BODY_BYTES: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(2);

/// All of it may hold secrets.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) client: Client,
    pub(super) url: Url,
    headers: HeaderMap,
    /// Why every request fails.
    flaw: Option<String>,
}

/// Why no request can be made. None of these repeats a value, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("its URL is not a whole `http://` or `https://` address; correct it")]
    Url,
    #[error(
        "the name of one of its headers is empty, or has a character that HTTP does not allow; correct it"
    )]
    HeaderName,
    #[error(
        "its header `{0}` has a character that HTTP does not allow, such as a newline; copy that value again"
    )]
    HeaderValue(HeaderName),
    #[error("`{0}` is not the address of a proxy; write it like `http://proxy.example:3128`")]
    Proxy(String),
    #[error(
        "no root certificates can be loaded; install the system's, or name a PEM file in `SSL_CERT_FILE`"
    )]
    Roots,
}

/// A fault, with the start of the body that came with it.
pub(super) struct Trouble {
    pub fault: Fault,
    pub body: String,
    /// Where a 303 within the origin says that the answer is.
    pub see_other: Option<Url>,
}

impl Trouble {
    /// Whether two refusals have the same cause, as far as their status and words show. Of a JSON-RPC error only the message is
    /// compared, as the rest has the request's id. The protocol gives 404 to a lost session, so a 404's other text is not compared.
    pub fn is_like(&self, other: &Self) -> bool {
        let words = |trouble: &Self| {
            let message = Message::parse(&trouble.body).and_then(|it| it.error_message());
            message.or_else(|| (trouble.fault.status() != Some(404)).then(|| trouble.body.clone()))
        };
        self.fault == other.fault && words(self) == words(other)
    }
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self { fault, body: String::new(), see_other: None }
    }
}

impl Endpoint {
    /// `env` gives the agent's network settings.
    pub fn new(
        url: &str,
        headers: &[(String, String)],
        rules: Rules,
        env: Lookup<'_>,
    ) -> Result<Self, Invalid> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or(Invalid::Url)?;
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            let name = HeaderName::try_from(name.trim()).map_err(|_| Invalid::HeaderName)?;
            let mut value =
                HeaderValue::try_from(value.trim()).map_err(|_| Invalid::HeaderValue(name.clone()))?;
            value.set_sensitive(true);
            map.insert(name, value);
        }
        let has_credentials = !map.is_empty() || !url.username().is_empty() || url.query().is_some();
        Ok(Self {
            client: network::client(&url, has_credentials, rules, env)?,
            url,
            headers: map,
            flaw: None,
        })
    }

    /// Stands for one that could not be made, so that a shim can tell its client and its operator `why`.
    pub fn unusable(why: String) -> Self {
        Self {
            flaw: Some(why),
            ..Self::new("http://unknown", &[], Rules::Usual, &|_| None).expect("it is a URL")
        }
    }

    /// Its scheme, host and port. Any other part of a URL may be a secret.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// With any port.
    pub fn host(&self) -> String {
        self.origin().split('/').next_back().unwrap_or_default().into()
    }

    pub fn has_authorization(&self) -> bool {
        self.headers.contains_key(AUTHORIZATION)
    }

    pub fn secrets(&self) -> Secrets {
        let (headers, mut secrets) =
            (Map::from_iter(self.pairs().map(|(name, value)| (name, value.into()))), Secrets::default());
        secrets.learn(&json!({ "url": self.url.as_str(), "headers": headers }), &|_| None);
        secrets
    }

    /// All that tells one account of a server from another.
    pub fn identity(&self) -> Vec<String> {
        let mut headers = Vec::from_iter(self.pairs().map(|(name, value)| format!("{name}: {value}")));
        headers.sort();
        [vec![self.url.to_string()], headers].concat()
    }

    fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        self.headers
            .iter()
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
    }

    /// The protocol's `own` headers go before the user's.
    pub(super) fn request(&self, method: Method, own: HeaderMap) -> RequestBuilder {
        self.request_at(self.url.clone(), method, own)
    }

    /// The `url` must be within its origin.
    pub(super) fn request_at(&self, url: Url, method: Method, own: HeaderMap) -> RequestBuilder {
        self.client.request(method, url).headers(self.headers.clone()).headers(own)
    }

    /// The response, if its status is a success.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Trouble> {
        if let Some(why) = &self.flaw {
            return Err(Fault::Unusable(why.clone()).into());
        }
        let response = request.send().await.map_err(|error| fault_of(&error))?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let points_to_oauth = header(WWW_AUTHENTICATE).is_some_and(|it| it.contains("resource_metadata"));
        let target = header(LOCATION).and_then(|it| response.url().join(it).ok());
        let see_other =
            target.clone().filter(|url| response.status() == 303 && url.origin() == self.url.origin());
        let fault = match response.status().as_u16() {
            200..=299 => return Ok(response),
            300..=399 if let Some(target) = target => Fault::Redirect(target.origin().ascii_serialization()),
            401 if points_to_oauth => Fault::SignIn,
            code => Fault::Status { code, retry_after: header(RETRY_AFTER).and_then(wait_in) },
        };
        Err(Trouble { fault, see_other, body: start_of(response).await })
    }
}

pub(super) async fn start_of(mut response: Response) -> String {
    let mut body = Vec::new();
    let read = async {
        while body.len() < MOST_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
    };
    let _ = timeout(BODY_PATIENCE, read).await;
    String::from_utf8_lossy(&body).into()
}

/// The milliseconds that a `Retry-After` asks for. It has seconds or a date.
fn wait_in(value: &str) -> Option<u64> {
    let until_date = || {
        Some(DateTimeParser::new().parse_timestamp(value).ok()?.as_second() - Timestamp::now().as_second())
    };
    Some(u64::from(u32::try_from(value.trim().parse().ok().or_else(until_date)?).ok()?) * 1000)
}

fn fault_of(error: &reqwest::Error) -> Fault {
    if !error.is_connect() {
        return Fault::Broken;
    }
    // The `source` of an I/O error passes over the error that it wraps.
    let causes = || {
        std::iter::successors(Some(error as &(dyn Error + 'static)), |&cause| {
            match cause.downcast_ref::<io::Error>() {
                Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
                None => cause.source(),
            }
        })
    };
    let has =
        |kind| causes().any(|cause| cause.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == kind));
    Fault::Unreachable(match causes().find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            Barrier::UntrustedCertificate
        }
        Some(rustls::Error::InvalidCertificate(_)) => Barrier::InvalidCertificate,
        Some(_) => Barrier::Tls,
        // The error for a refused tunnel has no type that can be named from here.
        None if error.proxy_url().is_some()
            || causes().any(|it| it.to_string().starts_with("tunnel error")) =>
        {
            Barrier::Proxy
        }
        None if error.is_dns() => Barrier::NoSuchHost,
        None if error.is_timeout() => Barrier::TimedOut,
        None if has(ErrorKind::ConnectionRefused) => Barrier::Refused,
        None => Barrier::Other,
    })
}
