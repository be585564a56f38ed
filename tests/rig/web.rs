//! Servers at a URL that run in the test's own process: a scripted MCP server, and a gateway in front of a real one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

use super::server::free_port;

/// A port that can be closed and opened again.
pub struct Port {
    number: u16,
    serve: Arc<dyn Fn(TcpStream) -> io::Result<()> + Send + Sync>,
    listener: Option<(TcpListener, JoinHandle<()>)>,
    connections: Arc<Mutex<BTreeMap<usize, TcpStream>>>,
    accepted: Arc<Mutex<usize>>,
}

impl Port {
    fn open(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let (connections, accepted) = Default::default();
        let mut port =
            Self { number: free_port(), serve: Arc::new(serve), listener: None, connections, accepted };
        port.listen();
        port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.number)
    }

    pub fn listen(&mut self) {
        let listener = TcpListener::bind(("127.0.0.1", self.number)).unwrap();
        rustix::net::listen(&listener, 4096).unwrap();
        let (own, serve, connections, accepted) = (
            listener.try_clone().unwrap(),
            self.serve.clone(),
            self.connections.clone(),
            self.accepted.clone(),
        );
        let accept = move || {
            for stream in own.incoming().map_while(Result::ok) {
                let (serve, connections, mut number) =
                    (serve.clone(), connections.clone(), accepted.lock().unwrap());
                *number += 1;
                let (number, _) = (*number, stream.set_nodelay(true));
                connections.lock().unwrap().insert(number, stream.try_clone().unwrap());
                thread::spawn(move || {
                    (
                        serve(stream),
                        connections.lock().unwrap().remove(&number).map(|it| it.shutdown(Shutdown::Both)),
                    )
                });
            }
        };
        self.listener = Some((listener, thread::spawn(accept)));
    }

    /// The connections that it has go on.
    pub fn refuse(&mut self) {
        if let Some((listener, accepting)) = self.listener.take() {
            let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
            accepting.join().unwrap();
        }
    }

    pub fn cut(&self) {
        self.connections.lock().unwrap().values().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn go_away(&mut self) {
        self.refuse();
        self.cut();
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.go_away();
    }
}

/// A request that a server has got.
#[derive(Clone, Debug)]
pub struct Hit {
    pub verb: String,
    pub path: String,
    /// With their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
}

impl Hit {
    fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let head: Vec<_> = from.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut words = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').map(String::from);
        let pairs = head[1..].iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> =
            pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        from.read_exact(&mut body)?;
        let (verb, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        Ok(Self { verb, path, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    /// The MCP method, or else the HTTP one.
    pub fn method(&self) -> &str {
        self.body["method"].as_str().unwrap_or(&self.verb)
    }

    pub fn arguments(&self) -> &Value {
        &self.body["params"]["arguments"]
    }

    pub fn answer(&self, result: Value) -> String {
        json!({ "jsonrpc": "2.0", "id": self.body["id"], "result": result }).to_string()
    }

    pub fn echo(&self) -> String {
        self.answer(json!({ "content": [{ "type": "text", "text": "echoed" }] }))
    }
}

pub const STREAM: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";

/// `headers` are whole lines.
pub fn response(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} -\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

/// Gives the bytes of a response in place of the usual one. The connection ends after any that has no length.
type Script = Arc<dyn Fn(&Hit, &TcpStream) -> Option<String> + Send + Sync>;

#[derive(Default)]
struct Records {
    hits: Vec<Hit>,
    /// The arguments of each call that has been run.
    ledger: Vec<Value>,
    sessions: BTreeSet<String>,
    script: Option<Script>,
}

/// A server of the old era with sessions and one tool, `echo`.
pub struct Web {
    pub port: Port,
    records: Arc<Mutex<Records>>,
}

impl Web {
    pub fn start() -> Self {
        let records = Arc::<Mutex<Records>>::default();
        let own = records.clone();
        let serve = move |stream: TcpStream| {
            let mut reader = BufReader::new(&stream);
            loop {
                let hit = Hit::read(&mut reader)?;
                let (usual, script) = own.lock().unwrap().hear(&hit);
                let bytes = script.and_then(|script| script(&hit, &stream)).unwrap_or(usual);
                (&stream).write_all(bytes.as_bytes())?;
                if !bytes.contains("content-length") {
                    return Ok(());
                }
            }
        };
        Self { port: Port::open(serve), records }
    }

    /// A call in a known session is in the ledger whatever the script gives.
    pub fn script(&self, script: impl Fn(&Hit, &TcpStream) -> Option<String> + Send + Sync + 'static) {
        self.records.lock().unwrap().script = Some(Arc::new(script));
    }

    pub fn forget_sessions(&self) {
        self.records.lock().unwrap().sessions.clear();
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.records.lock().unwrap().hits.clone()
    }

    pub fn heard(&self, method: &str) -> usize {
        self.records.lock().unwrap().hits.iter().filter(|hit| hit.method() == method).count()
    }

    pub fn ledger(&self) -> Vec<Value> {
        self.records.lock().unwrap().ledger.clone()
    }
}

impl Records {
    fn hear(&mut self, hit: &Hit) -> (String, Option<Script>) {
        self.hits.push(hit.clone());
        let session = hit.headers.get("mcp-session-id");
        let answer = |result| response(200, "", &hit.answer(result));
        let usual = match hit.method() {
            _ if hit.path.contains(".well-known") => response(404, "", ""),
            "initialize" => {
                let (id, version) =
                    (format!("session-{}", self.hits.len()), &hit.body["params"]["protocolVersion"]);
                let result = json!({ "protocolVersion": version, "capabilities": { "tools": {} }, "serverInfo": { "name": "web", "version": "1" } });
                self.sessions.insert(id.clone());
                response(200, &format!("mcp-session-id: {id}\r\n"), &hit.answer(result))
            }
            "GET" | "OPTIONS" => response(405, "", ""),
            _ if session.is_none() => response(400, "", ""),
            _ if session.is_some_and(|id| !self.sessions.contains(id)) => {
                return (response(404, "", ""), None);
            }
            "tools/list" => {
                answer(json!({ "tools": [{ "name": "echo", "inputSchema": { "type": "object" } }] }))
            }
            "tools/call" => {
                self.ledger.push(hit.arguments().clone());
                response(200, "", &hit.echo())
            }
            _ if hit.body["id"].is_null() => response(202, "", ""),
            _ => answer(json!({})),
        };
        (usual, self.script.clone())
    }
}

/// It passes bytes on to the server at this URL, and answers 502 while that can't be reached.
pub fn gateway(url: &str) -> Port {
    let address = url.split('/').nth(2).unwrap().to_owned();
    Port::open(move |client| {
        client.peek(&mut [0])?;
        let Ok(server) = TcpStream::connect(&address) else {
            Hit::read(&mut BufReader::new(&client))?;
            return (&client).write_all(response(502, "connection: close\r\n", "Bad Gateway").as_bytes());
        };
        server.set_nodelay(true)?;
        join(&client, &server);
        Ok(())
    })
}

/// Passes bytes both ways, until either side ends.
pub fn join(client: &TcpStream, server: &TcpStream) {
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..count]).is_ok()
        {}
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(client, server));
        pass(server, client);
    });
}
