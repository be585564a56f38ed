//! Single visits to a server, for `wrap`, `check` and `doctor`. The caller limits their time.

use std::future::poll_fn;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::endpoint::{Endpoint, start_of};
use super::exchange::{EVENT_STREAM, is_event_stream};
use super::transport::{News, Transport};
use crate::mcp::{Fault, PROTOCOL, write};

const MOST_PAGES: usize = 1000;

/// The names of the server's tools, after a handshake. `client` is what the agent calls itself. The new era is tried
/// only `in_either_era`, and only if the old one fails.
pub async fn try_handshake(
    endpoint: &Endpoint,
    client: &str,
    in_either_era: bool,
) -> Result<Vec<String>, Fault> {
    let mut visit = Visit { transport: Transport::new(endpoint.clone()), asked: 0 };
    let tools = visit.list_tools(json!({ "name": client, "version": "0" }), in_either_era).await;
    visit.transport.close().await;
    tools
}

struct Visit {
    transport: Transport,
    asked: u64,
}

impl Visit {
    async fn list_tools(&mut self, client: Value, in_either_era: bool) -> Result<Vec<String>, Fault> {
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let (greeting, mut params) = match self.ask("initialize", hello).await {
            Ok(greeting) => {
                self.transport.write(write::initialized().as_bytes());
                (greeting, json!({}))
            }
            Err(fault)
                if !in_either_era || fault.is_outage() || matches!(fault.status(), Some(403 | 429)) =>
            {
                return Err(fault);
            }
            Err(fault) => {
                let params = json!({ "_meta": {
                    PROTOCOL: "2026-07-28",
                    "io.modelcontextprotocol/clientInfo": client,
                    "io.modelcontextprotocol/clientCapabilities": {},
                } });
                (self.ask("server/discover", params.clone()).await.map_err(|_| fault)?, params)
            }
        };
        let mut tools = Vec::new();
        for _ in (0..MOST_PAGES).filter(|_| !greeting["capabilities"]["tools"].is_null()) {
            let page = self.ask("tools/list", params.clone()).await?;
            let listed = page["tools"].as_array().into_iter().flatten();
            tools.extend(listed.filter_map(|tool| Some(tool["name"].as_str()?.to_owned())));
            let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else { break };
            params["cursor"] = cursor.into();
        }
        Ok(tools)
    }

    async fn ask(&mut self, method: &str, params: Value) -> Result<Value, Fault> {
        self.asked += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.asked, "method": method, "params": params });
        self.transport.write(format!("{request}\n").as_bytes());
        loop {
            let mut message: Value = match poll_fn(|cx| self.transport.poll_news(cx)).await {
                News::Message(line) => serde_json::from_slice(&line).unwrap_or_default(),
                News::Failed(failure) if failure.id.is_some() => return Err(failure.fault),
                News::Failed(_) | News::SessionOpened { .. } => continue,
            };
            match (&message["id"], message["method"].is_string()) {
                (Value::Null, _) => {}
                (id, true) => self.transport.write(write::result(id, "{}").as_bytes()),
                (id, false) if *id != self.asked => {}
                _ => return Some(message["result"].take()).filter(Value::is_object).ok_or(Fault::NotMcp),
            }
        }
    }
}

/// Whether the server has OAuth metadata at one of the places that the protocol names. No credential is sent.
pub async fn publishes_oauth(endpoint: &Endpoint) -> Result<bool, Fault> {
    let resource = "/.well-known/oauth-protected-resource";
    let own = format!("{resource}{}", endpoint.url.path().trim_end_matches('/'));
    for path in [&*own, resource, "/.well-known/oauth-authorization-server"] {
        let mut url = bare(&endpoint.url);
        url.set_path(path);
        let body = match endpoint.send(endpoint.client.get(url).header(ACCEPT, "application/json")).await {
            Ok(response) => start_of(response).await,
            Err(trouble) if trouble.fault.is_passing() || trouble.fault.status() == Some(429) => {
                return Err(trouble.fault);
            }
            // The agent would follow it to the metadata. Any other redirect is a web site's answer to an unknown path.
            Err(trouble) if matches!(&trouble.fault, Fault::Redirect(origin) if *origin != endpoint.origin()) =>
            {
                return Ok(true);
            }
            Err(_) => continue,
        };
        let metadata: Value = serde_json::from_str(&body).unwrap_or_default();
        if ["resource", "authorization_servers", "authorization_endpoint"]
            .iter()
            .any(|key| !metadata[key].is_null())
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a GET with no session opens a stream, as it does in the SSE transport of version 2024-11-05.
pub async fn serves_old_sse(endpoint: &Endpoint) -> bool {
    let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
    endpoint
        .send(endpoint.request(Method::GET, headers))
        .await
        .is_ok_and(|response| is_event_stream(&response))
}

/// Asks the address with no credential, not even one in the URL. `OPTIONS` never has any, so it counts as no failed login.
pub async fn knock(endpoint: &Endpoint) -> Result<(), Fault> {
    let request = endpoint.client.request(Method::OPTIONS, bare(&endpoint.url));
    endpoint.send(request).await.map(drop).map_err(|trouble| trouble.fault)
}

/// The other origin that a POST is redirected to, for an endpoint that has credentials. None of those is sent.
pub async fn redirect_of(endpoint: &Endpoint) -> Option<String> {
    let request =
        endpoint.client.post(bare(&endpoint.url)).header(CONTENT_TYPE, "application/json").body("{}");
    let Fault::Redirect(origin) = endpoint.send(request).await.err()?.fault else { return None };
    (origin != endpoint.origin()).then_some(origin)
}

fn bare(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None), url.set_query(None));
    url
}
