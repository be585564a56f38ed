"""A tools-only server made with the official Python SDK that is installed. `echo` counts its calls.

Usage: official_server.py (high|low) [PORT]
"""

import contextlib
import itertools
import sys
from importlib.metadata import version

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

LEVEL, PORT = sys.argv[1], sys.argv[2:]
IS_FIRST = version("mcp").startswith("1.")
CALLS = itertools.count(1)
TOOL = types.Tool.model_validate({"name": "echo", "description": "Answers.", "inputSchema": {"type": "object"}})


def echo():
    """Answers."""
    return f"echoed {next(CALLS)}"


def high():
    if IS_FIRST:
        from mcp.server.fastmcp import FastMCP as HighServer
    else:
        from mcp.server.mcpserver import MCPServer as HighServer
    server = HighServer("official", log_level="ERROR")
    server.add_tool(echo)
    return server.streamable_http_app() if PORT else server.run()


def low():
    async def list_tools(*_):
        return types.ListToolsResult(tools=[TOOL])

    async def call_tool(*_):
        return types.CallToolResult(content=[types.TextContent(type="text", text=echo())])

    async def on_stdio():
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    if IS_FIRST:
        server = Server("official")
        server.list_tools()(list_tools)
        server.call_tool()(call_tool)
    else:
        server = Server("official", on_list_tools=list_tools, on_call_tool=call_tool)
    if not PORT:
        return anyio.run(on_stdio)
    return first_app(server) if IS_FIRST else server.streamable_http_app()


def first_app(server):
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from starlette.applications import Starlette
    from starlette.routing import Mount

    sessions = StreamableHTTPSessionManager(server)

    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with sessions.run():
            yield

    return Starlette(routes=[Mount("/", app=sessions.handle_request)], lifespan=lifespan)


if app := high() if LEVEL == "high" else low():
    uvicorn.run(app, host="127.0.0.1", port=int(PORT[0]), log_level="critical")
