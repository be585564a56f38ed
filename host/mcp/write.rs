//! The lines that a shim writes itself.

use serde_json::{Map, Value, json};

use super::{ACKNOWLEDGED, CANCELLED, INITIALIZED, List, SUBSCRIPTION};

pub const NO_SUCH_METHOD: i32 = -32601;
const NOT_FOUND: &str = "Method not found";

/// The code of the shim's own errors. It is not -32000, as clients take that for a lost connection and may send the request
/// again.
pub const INTERNAL_ERROR: i32 = -32603;

fn line(mut message: Value) -> String {
    message["jsonrpc"] = "2.0".into();
    message.to_string() + "\n"
}

fn notification(method: &str, params: Value) -> String {
    line(json!({ "method": method, "params": params }))
}

/// A round trip with no effect. The new era has no `ping`, and wants an `envelope` on each request.
pub fn probe(id: &Value, envelope: Option<&Map<String, Value>>) -> String {
    line(match envelope {
        Some(envelope) => json!({ "id": id, "method": "server/discover", "params": { "_meta": envelope } }),
        None => json!({ "id": id, "method": "ping" }),
    })
}

/// Asks for the page of tools that begins at `cursor`, or for the first.
pub fn list_tools(id: &Value, cursor: Option<&str>, envelope: Option<&Map<String, Value>>) -> String {
    let mut params = Map::new();
    params.extend(cursor.map(|cursor| ("cursor".into(), cursor.into())));
    params.extend(envelope.map(|envelope| ("_meta".into(), json!(envelope))));
    line(json!({ "id": id, "method": "tools/list", "params": params }))
}

pub fn initialized() -> String {
    line(json!({ "method": INITIALIZED }))
}

/// `result` is JSON already.
pub fn result(id: &Value, result: &str) -> String {
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n")
}

pub fn error(id: &Value, code: i32, message: &str) -> String {
    line(json!({ "id": id, "error": { "code": code, "message": message } }))
}

pub fn no_such_method(id: &Value) -> String {
    error(id, NO_SUCH_METHOD, NOT_FOUND)
}

/// The error of that answer alone.
pub fn unknown_method() -> String {
    json!({ "code": NO_SUCH_METHOD, "message": NOT_FOUND }).to_string()
}

/// `error` is JSON already.
pub fn servers_error(id: &Value, error: &str) -> String {
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"error\":{error}}}\n")
}

/// A result with `isError`, rather than a JSON-RPC error, as every client shows such a result to its model.
pub fn failed_tool_call(id: &Value, text: &str, is_new_era: bool) -> String {
    let mut result = json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    if is_new_era {
        result["resultType"] = "complete".into();
    }
    line(json!({ "id": id, "result": result }))
}

pub fn progress(token: &Value, progress: f64, message: &str) -> String {
    notification(
        "notifications/progress",
        json!({ "progressToken": token, "progress": progress, "message": message }),
    )
}

pub fn cancelled(id: &Value, reason: &str) -> String {
    notification(CANCELLED, json!({ "requestId": id, "reason": reason }))
}

pub fn acknowledged(subscription: &Value, notifications: &Value) -> String {
    notification(
        ACKNOWLEDGED,
        json!({ "notifications": notifications, "_meta": { SUBSCRIPTION: subscription } }),
    )
}

/// In the new era, `subscription` is the id of the `subscriptions/listen` that the notification belongs to.
pub fn list_changed(list: List, subscription: Option<&Value>) -> String {
    pushed(&format!("notifications/{}/list_changed", list.topic()), json!({}), subscription)
}

/// In the new era, `subscription` is the id of the `subscriptions/listen` that the notification belongs to.
pub fn resource_updated(uri: &str, subscription: Option<&Value>) -> String {
    pushed("notifications/resources/updated", json!({ "uri": uri }), subscription)
}

fn pushed(method: &str, mut params: Value, subscription: Option<&Value>) -> String {
    subscription.into_iter().for_each(|id| params["_meta"] = json!({ SUBSCRIPTION: id }));
    notification(method, params)
}
