"""A server dies under the real Claude Code, and is repaired. A scripted model on loopback stands in for the real one.

Usage: demo.py FOLDER_OF_MCPMEND. `scripts/demo` installs what it needs, and runs it.
"""

import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = Path(sys.argv[1]).resolve()


def reply_to(content: Any) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The model calls the server with the last line of a prompt as the arguments, and then repeats the result."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        if block["type"] == "tool_result":
            result = block["content"]
            text = result if isinstance(result, str) else result[0]["text"]
            return {"type": "text", "text": ""}, {"type": "text_delta", "text": text.splitlines()[0]}, "end_turn"
    arguments = next(block["text"] for block in blocks if block["text"].startswith("{"))
    call = {"type": "tool_use", "id": f"toolu_{time.time_ns()}", "name": "mcp__db__echo", "input": {}}
    return call, {"type": "input_json_delta", "partial_json": arguments}, "tool_use"


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not request.get("stream"):
            return self.send_error(404)
        last = [message for message in request["messages"] if message["role"] == "user"][-1]
        block, delta, stop = reply_to(last["content"])
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{time.time_ns()}", "role": "assistant", "model": "demo", "content": [], "usage": usage}
        events: dict[str, dict[str, Any]] = {
            "message_start": {"message": {"type": "message", **message}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, event in events.items():
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **event})}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def set_up(home: Path, port: int) -> dict[str, str]:
    """Writes a project with two servers, and returns an environment that has nothing of the user's."""
    everything = ROOT / "target/rig/everything/node_modules/.bin/mcp-server-everything"
    servers = {
        "db": {"command": sys.executable, "args": [str(ROOT / "tests/rig/faulty_server.py"), str(home)]},
        "everything": {"command": shutil.which("node"), "args": [str(everything)]},
    }
    (home / "shop").mkdir()
    (home / "shop/.mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return {
        "HOME": str(home),
        "PATH": str(home / "bin"),
        "TERM": os.environ.get("TERM", "dumb"),
        "NO_COLOR": os.environ.get("NO_COLOR", ""),
        "COLUMNS": "100",
        "MCPMEND_RUNTIME_DIR": str(home / "run"),
        "MCPMEND_REQUIRED": "everything",
        "MCPMEND_CLAUDE": str(ROOT / "target/rig/cli-2.1.358/claude"),
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def play(project: Path, env: dict[str, str]) -> None:
    streams = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    command = [str(PROGRAMS / "mcpmend-claude"), *streams, "--allowedTools=mcp__db"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=project, env=env, stdin=pipe, stdout=pipe, text=True) as agent:

        def call(arguments: dict[str, Any]) -> str:
            assert agent.stdin and agent.stdout
            prompt = {"type": "user", "message": {"role": "user", "content": json.dumps(arguments)}}
            print(json.dumps(prompt), file=agent.stdin, flush=True)
            frames = (json.loads(line) for line in agent.stdout)
            return str(next(frame for frame in frames if frame["type"] == "result")["result"])

        def mcpmend(*args: str) -> None:
            print("\n$ mcpmend", *args, flush=True)
            subprocess.run([PROGRAMS / "mcpmend", *args], cwd=project, env=env, check=True)

        print("# The server db dies in a call. This is what the model reads:", flush=True)
        print(textwrap.shorten(call({"die": True}), 190, placeholder=" …").replace(" and was", "\nand was"))
        # A model takes a moment to read that. A call that came sooner would count as written before it had.
        time.sleep(1.5)
        assert call({}) == "echoed"
        print("# Its next call works.")
        mcpmend("status")
        mcpmend("logs", "db")


def main() -> None:
    model = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home = Path(folder).resolve()
        play(home / "shop", set_up(home, model.server_port))


main()
