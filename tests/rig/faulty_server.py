"""An MCP server with one tool, `echo`, and the faults that FOLDER/faults.json asks for.

Usage: faulty_server.py FOLDER [--port PORT] [anything else, which is ignored]

It appends its process id to FOLDER/starts, and each method that it gets to FOLDER/heard.
On stdio it does one thing at a time, so that a long call leaves probes unanswered.

The tool's arguments:
  seconds        it takes this long
  until_done     it takes until FOLDER/done exists
  error          it fails with these words
  die            it exits in the call
  count          its answer has the number of calls that this process has had
  then_work      after answering, it does nothing but compute in bursts until FOLDER/done exists

Faults, read again for each message:
  works_from      the first start, counted from 0, that does not exit at once
  works_at        a start before this Unix time exits too
  gossips         a start that fails first prints its arguments and environment
  start_seconds   the delay before the handshake is answered
  life_seconds    it exits this long after it starts
  ignores_probes  `ping`, which it does not know, gets no answer
  dies_of_unknown they make it exit: `at once`, or `after answering`
  dies_after_list it exits once it has listed its tools
  stubborn        it holds a lock, and ignores SIGINT, SIGTERM and the end of its stdin
  no_tools        it lists none
  more_tools      it lists these too
  pages           it lists one tool on each of this many pages
  framed          each reply has a `Content-Length` header, and no newline
  list_fails      `tools/list` gets an error
  noise           this text comes before each reply on stdout
  hangs_from      the first start that hangs, whatever `works_from` says
  browser         a call needs a lock, which a child that is started before the handshake takes and keeps
  http_status     every HTTP request gets this code, and is noted as `rejected`
  oauth           except those that begin a sign-in
  http_only       or only those for this method
  http_times      and only so many
  http_body       with this body
  session         its sessions have this id, and a request with another gets a 400
  moved           `/old` answers this code, with `/mcp` as the new place
  moved_to        or with this
  token           a POST without this `Authorization` gets a 401
  tls             it serves HTTPS, with the key and the certificate in this file
"""

import fcntl
import itertools
import json
import os
import signal
import sys
import time
from typing import Any

Message = dict[str, Any]
FOLDER = sys.argv[1]
CALLS = itertools.count(1)
BROWSER = """
import fcntl, sys, time
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
print("locked", flush=True)
time.sleep(600)
"""
browsers: list[object] = []


def fault(name: str) -> Any:
    try:
        with open(f"{FOLDER}/faults.json") as file:
            return json.load(file).get(name, 0)
    except FileNotFoundError:
        return 0


def append(name: str, line: object) -> int:
    """Returns how many lines the file had before."""
    with open(f"{FOLDER}/{name}", "a+") as file:
        file.seek(0)
        count = len(file.readlines())
        file.write(f"{line}\n")
    return count


def has_browser() -> bool:
    import subprocess  # Slow to import, and most starts don't need it.

    if not browsers:
        command = [sys.executable, "-c", BROWSER, f"{FOLDER}/lock"]
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet)
        if child.stdout and child.stdout.readline():
            browsers.append(child)
    return bool(browsers)


def result_of(method: str, params: Message) -> Message | None:
    match method:
        case "initialize":
            time.sleep(fault("start_seconds"))
            info = {"name": "faulty", "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list" if fault("pages"):
            page = int(params.get("cursor", 1))
            more = {"nextCursor": str(page + 1)} if page < fault("pages") else {}
            return {"tools": [{"name": f"tool{page}", "inputSchema": {"type": "object"}}], **more}
        case "tools/list":
            tool = {"name": "echo", "description": "Answers.", "inputSchema": {"type": "object"}}
            tools = [] if fault("no_tools") else [tool, *(fault("more_tools") or [])]
            return None if fault("list_fails") else {"tools": tools}
        case "tools/call":
            arguments = params.get("arguments", {})
            time.sleep(arguments.get("seconds", 0))
            while "until_done" in arguments and not os.path.exists(f"{FOLDER}/done"):
                time.sleep(0.05)
            if "die" in arguments:
                sys.exit("fatal: out of memory")
            append("heard", "call ended")
            calls = next(CALLS)
            if fault("browser") and not has_browser():
                arguments["error"] = "the browser is already in use"
            text = arguments.get("error", f"echoed {calls}" if "count" in arguments else "echoed")
            return {"content": [{"type": "text", "text": text}], "isError": "error" in arguments}
    return None


def respond(request: Message) -> str | None:
    method = request.get("method", "")
    append("heard", method)
    if "id" not in request or (method == "ping" and fault("ignores_probes")):
        return None
    result = result_of(method, request.get("params", {}))
    if result is None and fault("dies_of_unknown") == "at once":
        sys.exit(f"unknown method {method}")
    body = {"error": {"code": -32601, "message": "No such method"}} if result is None else {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


def serve_http(port: int) -> None:
    import http.server  # Slow to import, and most starts don't need it.

    class Handler(http.server.BaseHTTPRequestHandler):
        # Under 1.0 each reply closes the connection, which the older CLI may be using again by then.
        protocol_version = "HTTP/1.1"
        # As real servers do. Otherwise each answer can wait 40 ms for an ACK.
        disable_nagle_algorithm = True

        def reply(self, status: int, body: str = "") -> None:
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            if fault("session"):
                self.send_header("Mcp-Session-Id", fault("session"))
            if 300 <= status < 400:
                self.send_header("Location", fault("moved_to") or "/mcp")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

        def do_GET(self) -> None:
            if fault("oauth") and "oauth-authorization-server" in self.path:
                base = f"http://127.0.0.1:{port}"
                endpoints = {
                    f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")
                }
                self.reply(200, json.dumps({"issuer": base, "response_types_supported": ["code"], **endpoints}))
            elif ".well-known" in self.path or self.path == "/wrong":
                self.reply(404)
            elif not self.rejects("GET"):
                self.reply(405)

        def rejects(self, method: str) -> bool:
            applies = fault("http_status") and fault("http_only") in (0, method)
            most = fault("http_times") or sys.maxsize
            if not applies or append("rejections", f"{fault('http_status')} {method}") >= most:
                return False
            append("heard", "rejected")
            self.reply(fault("http_status"), fault("http_body") or "")
            return True

        def do_CONNECT(self) -> None:
            self.rejects("CONNECT")

        def do_DELETE(self) -> None:
            self.reply(405)

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/registration":
                self.reply(201, json.dumps({**request, "client_id": "test"}))
            elif self.path == "/old" and fault("moved"):
                self.reply(fault("moved"))
            elif self.path in ("/register", "/wrong"):
                self.reply(404)
            elif fault("token") and self.headers.get("Authorization") != fault("token"):
                self.reply(401)
            elif self.rejects(request.get("method", "")):
                pass
            elif self.headers.get("Mcp-Session-Id") not in (None, fault("session")):
                self.reply(400, "Bad Request: unknown session")
            elif answer := respond(request):
                self.reply(200, answer)
            else:
                self.reply(202)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)
    if fault("tls"):
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(fault("tls"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()


def main() -> None:
    start = append("starts", os.getpid())
    if 0 < fault("hangs_from") <= start:
        signal.pause()
    if start < fault("works_from") or time.time() < fault("works_at"):
        if fault("gossips"):
            print(sys.argv[2:], {k: v for k, v in os.environ.items() if "TEST" in k or "KEY" in k}, file=sys.stderr)
        sys.exit("fatal: can't open the database")
    signal.alarm(fault("life_seconds"))
    if fault("browser"):
        has_browser()
    if fault("stubborn"):
        fcntl.flock(os.open(f"{FOLDER}/lock", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
    if sys.argv[2:3] == ["--port"]:
        serve_http(int(sys.argv[3]))
    for line in sys.stdin:
        request = json.loads(line)
        if answer := respond(request):
            line = f"Content-Length: {len(answer)}\r\n\r\n{answer}" if fault("framed") else f"{answer}\n"
            print(f"{fault('noise') or ''}{line}", end="", flush=True)
            if request["method"] == "ping" and fault("dies_of_unknown"):
                return
            if request["method"] == "tools/list" and fault("dies_after_list"):
                sys.exit("fatal: lost the database")
        if "then_work" in request.get("params", {}).get("arguments", {}):
            while not os.path.exists(f"{FOLDER}/done"):
                sum(range(10_000_000))
                time.sleep(3)
            append("heard", "job ended")
    if fault("stubborn"):
        signal.pause()


main()
