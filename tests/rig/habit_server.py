"""An MCP server that is well, and has habits which a careless supervisor would harm. It does one thing at a time.

Usage: habit_server.py FOLDER

It uses FOLDER as faulty_server.py does, and also appends the time of each start to FOLDER/start_times.

The arguments of its tool, `echo`:
  run         it starts this line of shell, and does not wait for it
  with_stdin  that line inherits its stdin
  seconds     the call takes this long
  then_wait   after answering, it waits for a child that ends once FOLDER/done exists
  then_lock   after answering, it deadlocks
  bytes       its answer is this long
  nan         its result has a NaN
  log_and_die it logs the call's id on stdout, and exits

Habits:
  ping_seconds   a ping takes this long
  start_seconds  so does its start
  save_seconds   at the end of its stdin, or on SIGINT or SIGTERM, it takes this long to write FOLDER/saved,
                 whose last word the next start appends to FOLDER/loaded
  idle_seconds   it exits with 0 after this long with no call
  fails_with     it exits at its start, with this on its stderr
  refusals       this many starts answer `initialize` with an error
  ends_previous  its start ends the process of the start before
  asks_password  it reads a password from the terminal at its start
  outlives_stdin it ends only when its parent has changed ("parent"), or when a write fails ("write")
  helper         it starts this line of shell before its handshake
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

FOLDER = sys.argv[1]
with open(f"{FOLDER}/faults.json") as habits:
    HABITS = json.load(habits)


def append(name, line):
    """Returns the lines that the file had before."""
    with open(f"{FOLDER}/{name}", "a+") as file:
        file.seek(0)
        before = file.read().splitlines()
        file.write(f"{line}\n")
    return before


def save(*_):
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: append("heard", "another signal"))
    with open(f"{FOLDER}/saved", "w") as file:
        print("begun", file=file, flush=True)
        time.sleep(HABITS["save_seconds"])
        print("whole", file=file)
    os._exit(0)


def send(request, **body):
    print(json.dumps({"jsonrpc": "2.0", **body, "id": request["id"]}), flush=True)


def call(request, arguments):
    if "run" in arguments:
        stdin = None if "with_stdin" in arguments else subprocess.DEVNULL
        subprocess.Popen(arguments["run"], shell=True, stdin=stdin, stdout=subprocess.DEVNULL)
    time.sleep(arguments.get("seconds", 0))
    if "log_and_die" in arguments:
        print(json.dumps({"level": "info", "id": request["id"], "msg": "call began"}), flush=True)
        sys.exit(1)
    if "bytes" in arguments:
        sys.stdout.write('{"jsonrpc":"2.0","result":{"content":[{"type":"text","text":"')
        sys.stdout.writelines("x" * 1_000_000 for _ in range(arguments["bytes"] // 1_000_000))
        print(f'"}}]}},"id":{request["id"]}}}', flush=True)
        return
    more = {"mean": float("nan")} if "nan" in arguments else {}
    send(request, result={"content": [{"type": "text", "text": "echoed"}], **more})
    if "then_wait" in arguments:
        # One long read, so that nothing in the tree uses any CPU meanwhile.
        subprocess.run(["cat", f"{FOLDER}/done"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        append("heard", "job ended")
    if "then_lock" in arguments:
        threading.Event().wait()


def serve(request, start):
    method, params = request.get("method"), request.get("params", {})
    append("heard", method)
    if "id" not in request or method is None:
        return
    if method == "initialize" and start >= HABITS.get("refusals", 0):
        info = {"name": "habits", "version": "1"}
        capabilities = {"tools": {}}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": info}
        send(request, result=result)
    elif method == "tools/list":
        tool = {"name": "echo", "description": f"For {os.environ.get('AWS_SESSION_TOKEN')}."}
        send(request, result={"tools": [{**tool, "inputSchema": {"type": "object"}}]})
    elif method == "tools/call":
        signal.setitimer(signal.ITIMER_REAL, HABITS.get("idle_seconds", 0))
        call(request, params.get("arguments", {}))
    elif method == "ping":
        time.sleep(HABITS.get("ping_seconds", 0))
        send(request, result={})
    else:
        send(request, error={"code": -32601, "message": "Not now"})


def linger(parent):
    while HABITS["outlives_stdin"] == "write" or os.getppid() == parent:
        time.sleep(0.1)
        if HABITS["outlives_stdin"] == "write":
            print("still here", flush=True)


def main():
    parent = os.getppid()
    earlier = append("starts", os.getpid())
    append("start_times", time.time())
    if "save_seconds" in HABITS and os.path.exists(f"{FOLDER}/saved"):
        with open(f"{FOLDER}/saved") as saved:
            append("loaded", saved.read().split()[-1])
    if "fails_with" in HABITS:
        sys.exit(HABITS["fails_with"])
    if "ends_previous" in HABITS and earlier and os.path.exists(f"/proc/{earlier[-1]}"):
        os.kill(int(earlier[-1]), signal.SIGTERM)
    if "asks_password" in HABITS:
        import getpass

        append("heard", getpass.getpass("Password: "))
    if "helper" in HABITS:
        subprocess.Popen(HABITS["helper"], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    if "save_seconds" in HABITS:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, save)
    signal.signal(signal.SIGHUP, lambda *_: append("heard", "SIGHUP"))
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    time.sleep(HABITS.get("start_seconds", 0))
    for line in sys.stdin:
        if line.startswith("{"):
            serve(json.loads(line), len(earlier))
    if "save_seconds" in HABITS:
        save()
    if "outlives_stdin" in HABITS:
        linger(parent)


main()
