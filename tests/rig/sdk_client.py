"""Usage: sdk_client.py CLI STORY. Prints what it saw, as JSON. sdk_client.mjs tells the same stories."""

import asyncio
import json
import sys

import claude_agent_sdk as sdk
from claude_agent_sdk.types import PermissionRuleValue

CLI, STORY = sys.argv[1:]
seen = {"states": []}
hooked = []


@sdk.tool("ping", "Answers.", {})
async def ping(_):
    return {"content": [{"type": "text", "text": "pong"}]}


async def hook(call, *_):
    hooked.append(call["tool_name"])
    return {}


async def may_use(name, arguments, _):
    if "forbidden" in json.dumps(arguments):
        return sdk.PermissionResultDeny(message="not this one")
    if name == "Bash":
        rule = PermissionRuleValue(tool_name="Bash", rule_content="touch second")
        deny = sdk.PermissionUpdate(type="addRules", rules=[rule], behavior="deny", destination="session")
        return sdk.PermissionResultAllow(updated_permissions=[deny])
    return sdk.PermissionResultAllow()


async def until(client, wanted):
    async for message in client.receive_messages():
        if isinstance(message, sdk.SystemMessage) and message.subtype == "agentmux_mcp_health":
            seen["states"].append(message.data["state"])
            seen["error"] = message.data["error"]
        if isinstance(message, sdk.SystemMessage) and message.subtype == "init":
            seen["mode"] = message.data["permissionMode"]
        if wanted(message):
            return message


def is_result(message):
    return isinstance(message, sdk.ResultMessage)


async def turn(client, prompt):
    await client.query(prompt)
    return await until(client, is_result)


async def outcome(client):
    if not {"ok", "gave_up"} & set(seen["states"]):
        await until(client, lambda _: {"ok", "gave_up"} & set(seen["states"]))


async def features(client):
    found = {
        "in_process": (await turn(client, "use mcp__local__ping")).result,
        "hook_ran": hooked == ["mcp__local__ping"],
        "allowed": (await turn(client, "use mcp__db__echo")).result,
        "denied": (await turn(client, 'use Bash {"command":"touch forbidden"}')).result,
    }
    await client.query("stall")
    await until(client, lambda message: getattr(message, "subtype", "") == "init")
    await client.interrupt()
    found["interrupted"] = (await until(client, is_result)).subtype
    found["api_error"] = (await turn(client, "refuse")).is_error
    return found


async def converse():
    options = sdk.ClaudeAgentOptions(
        cli_path=CLI,
        permission_mode="acceptEdits" if STORY == "restart" else "default",
        mcp_servers={"local": sdk.create_sdk_mcp_server("local", tools=[ping])},
        hooks={"PreToolUse": [sdk.HookMatcher(hooks=[hook])]},
        can_use_tool=may_use,
    )
    async with sdk.ClaudeSDKClient(options) as client:
        if STORY == "deny":
            await turn(client, 'use Bash {"command":"touch first"}')
            await outcome(client)
            await turn(client, 'use Bash {"command":"touch second"}')
            return seen
        if STORY == "restart":
            await client.set_permission_mode("default")
            await turn(client, "hello")
            await outcome(client)
        return {"features": await features(client), **seen}


async def query():
    options = sdk.ClaudeAgentOptions(cli_path=CLI, allowed_tools=["mcp__db"])
    results = [message async for message in sdk.query(prompt="use mcp__db__echo", options=options)]
    try:
        async for _ in sdk.query(prompt="refuse", options=options):
            pass
    except Exception as error:  # noqa: BLE001 - which one it is, is what the test compares
        return {"result": next(filter(is_result, results)).result, "raised": f"{type(error).__name__}: {error}"}


async def go():
    options = sdk.ClaudeAgentOptions(cli_path=CLI, allowed_tools=["mcp__db", "Bash"])
    async for _ in sdk.query(prompt="go", options=options):
        pass


print(json.dumps(asyncio.run(asyncio.wait_for({"query": query, "go": go}.get(STORY, converse)(), 120))))
