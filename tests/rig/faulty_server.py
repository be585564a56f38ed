"""An MCP server with one tool, `echo`, and the faults that FOLDER/faults.json asks for.

Usage: faulty_server.py FOLDER [--port PORT] [anything else, which is ignored]

It appends its process id to FOLDER/starts, and each method that it gets to FOLDER/heard.
On stdio it does one thing at a time, so that a long call leaves probes unanswered.

Faults, read again for each message:
  works_from     the first start, counted from 0, that does not exit at once
  gossips        a start that fails first prints its arguments and environment
  start_seconds  the delay before the handshake is answered
  life_seconds   it exits this long after it starts
  ignores_probes unknown methods get no answer
  no_tools       it lists none
  http_status    every HTTP request gets this code
  oauth          except those that begin a sign-in
"""

import json
import os
import signal
import sys
import time
from typing import Any

Message = dict[str, Any]
FOLDER = sys.argv[1]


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


def result_of(method: str, params: Message) -> Message | None:
    match method:
        case "initialize":
            time.sleep(fault("start_seconds"))
            info = {"name": "faulty", "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            tool = {"name": "echo", "description": "Answers.", "inputSchema": {"type": "object"}}
            return {"tools": [] if fault("no_tools") else [tool]}
        case "tools/call":
            arguments = params.get("arguments", {})
            time.sleep(arguments.get("seconds", 0))
            append("heard", "call ended")
            text = arguments.get("error", "echoed")
            return {"content": [{"type": "text", "text": text}], "isError": "error" in arguments}
    return None


def respond(request: Message) -> str | None:
    method = request.get("method", "")
    append("heard", method)
    if "id" not in request or (method == "resources/read" and fault("ignores_probes")):
        return None
    result = result_of(method, request.get("params", {}))
    body = {"error": {"code": -32601, "message": "No such method"}} if result is None else {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


def serve_http(port: int) -> None:
    import http.server  # Slow to import, and most starts don't need it.

    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self, status: int, body: str = "") -> None:
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self) -> None:
            if fault("oauth") and "oauth-authorization-server" in self.path:
                base = f"http://127.0.0.1:{port}"
                endpoints = {
                    f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")
                }
                self.reply(200, json.dumps({"issuer": base, "response_types_supported": ["code"], **endpoints}))
            else:
                self.reply(404 if ".well-known" in self.path else fault("http_status") or 405)

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/registration":
                self.reply(201, json.dumps({**request, "client_id": "test"}))
            elif status := fault("http_status"):
                append("heard", "rejected")
                self.reply(status)
            elif answer := respond(request):
                self.reply(200, answer)
            else:
                self.reply(202)

    http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def main() -> None:
    if append("starts", os.getpid()) < fault("works_from"):
        if fault("gossips"):
            print(sys.argv[2:], {k: v for k, v in os.environ.items() if "TEST" in k or "KEY" in k}, file=sys.stderr)
        sys.exit("fatal: can't open the database")
    signal.alarm(fault("life_seconds"))
    if sys.argv[2:3] == ["--port"]:
        serve_http(int(sys.argv[3]))
    for line in sys.stdin:
        if answer := respond(json.loads(line)):
            print(answer, flush=True)


main()
