"""A client and a server, made with the official Python SDK, that use each part of the protocol.

Usage: protocol_peers.py server [PORT]
       protocol_peers.py (legacy|auto) (once|twice) (URL|COMMAND...)

The client prints what it has seen in each round. Between two rounds it kills the server.
"""

import contextlib
import hashlib
import json
import os
import signal
import sys
import warnings
from typing import Annotated

import anyio
import uvicorn
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from pydantic import BaseModel

URI = "memo://today"
warnings.simplefilter("ignore")


class Name(BaseModel):
    name: str


def ask_name():
    return Elicit("Who are you?", Name)


def ask_roots():
    return ListRoots()


def ask_model():
    question = types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Say hello"))
    return Sample([question], max_tokens=9)


def serve():
    server, subscribed, cancelled = MCPServer("peer", log_level="ERROR"), set(), anyio.Event()
    tool = server.tool(structured_output=False)

    async def subscribe(_, params):
        subscribed.add(str(params.uri))
        return types.EmptyResult()

    server._lowlevel_server.add_request_handler("resources/subscribe", types.SubscribeRequestParams, subscribe)
    server.resource(URI, name="memo")(lambda: "a memo")

    @tool
    def pid():
        return os.getpid()

    @tool
    def ask(
        who: Annotated[Name, Resolve(ask_name)],
        roots: Annotated[types.ListRootsResult, Resolve(ask_roots)],
        sample: Annotated[types.CreateMessageResult, Resolve(ask_model)],
    ):
        return f"{sample.content.text} {who.name} in {roots.roots[0].uri}"

    @tool
    async def count(ctx: Context):
        for step in (1, 2, 3):
            await ctx.report_progress(step, 3)
        return "counted"

    @tool
    async def hang(ctx: Context):
        try:
            await ctx.report_progress(0)
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    @tool
    async def await_cancellation():
        await cancelled.wait()
        return "cancelled"

    @tool
    async def touch(ctx: Context):
        await (ctx.session.send_resource_updated(URI) if URI in subscribed else ctx.notify_resource_updated(URI))

    @tool
    def large():
        return 'a "line"\n' * (50_000_000 // 9)

    if sys.argv[2:]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
    else:
        server.run()


async def play(client, next_update):
    async def call(name, **options):
        return (await client.call_tool(name, {}, **options)).content[0].text

    async def note(progress, *_):
        steps.append(progress)

    async def cancel(*_):
        scope.cancel()

    steps, seen = [], {"protocol": client.protocol_version, "asked": await call("ask")}
    await call("count", progress_callback=note)
    with anyio.CancelScope() as scope:
        await call("hang", progress_callback=cancel)
    seen |= {"progress": steps, "hang": await call("await_cancellation")}
    await client.call_tool("touch", {})
    seen["updated"] = await next_update()
    large = (await call("large")).encode()
    return seen | {"large": [len(large), hashlib.sha256(large).hexdigest()]}


async def connect(mode, rounds, command):
    send_update, updates = anyio.create_memory_object_stream(9)

    async def elicit(*_):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async def list_roots(*_):
        return types.ListRootsResult(roots=[types.Root(uri="file:///work")])

    async def sample(*_):
        return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(type="text", text="Hi"))

    async def hear(message):
        if isinstance(message, types.ResourceUpdatedNotification) and mode == "legacy":
            await send_update.send(message.params)

    server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    server = streamable_http_client(command[0], max_sse_event_size=None) if command[0].startswith("http") else server
    callbacks = {"elicitation_callback": elicit, "list_roots_callback": list_roots, "sampling_callback": sample}
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(server, mode=mode, message_handler=hear, **callbacks))
        if mode == "legacy":
            await client.subscribe_resource(URI)
        else:
            updates = await stack.enter_async_context(client.listen(resource_subscriptions=[URI]))

        async def next_update():
            return str((await anext(updates)).uri)

        seen = [await play(client, next_update)]
        if rounds == "twice":
            pid = int((await client.call_tool("pid", {})).content[0].text)
            os.kill(pid, signal.SIGKILL)
            while os.path.exists(f"/proc/{pid}"):
                await anyio.sleep(0.01)
            seen.append(await play(client, next_update))
    print(json.dumps(seen))


if sys.argv[1] == "server":
    serve()
else:
    anyio.run(connect, sys.argv[1], sys.argv[2], sys.argv[3:])
