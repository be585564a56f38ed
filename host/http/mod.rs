//! MCP's Streamable HTTP transport, in both eras. It is for the commands.
//!
//! Lines go in as they would to a stdio server, and the server's messages come out as lines with the same bytes. It never
//! sends a request twice. It reports each failure, and the shim decides what follows.
//!
//! | File | Has |
//! |---|---|
//! | `endpoint` | A URL and its headers, and what each response or error means |
//! | `network` | The HTTP client, with its root certificates and redirects |
//! | `proxy` | Which proxy each agent would use |
//! | `transport` | The requests that are open, their order, and the session |
//! | `exchange` | One request with its answer, and the streams that stay open |
//! | `events` | Reading server-sent events |
//! | `mirror` | The headers in which the new era repeats parts of a request |
//! | `trial` | Single visits, for `wrap`, `check` and `doctor` |

#![allow(missing_docs, reason = "it is public only for the commands")]

mod endpoint;
mod events;
mod exchange;
mod mirror;
mod network;
mod proxy;
mod transport;
mod trial;

pub use endpoint::{Endpoint, Invalid};
pub use network::{CHECKS_CERTIFICATES, Lookup, NETWORK_VARIABLES, Rules};
pub use transport::{News, Transport};
pub use trial::{knock, publishes_oauth, redirect_of, serves_old_sse, try_handshake};

pub use crate::mcp::{Barrier, Fault};
