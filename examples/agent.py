"""Usage: agent.py PROMPT. Runs it under mcpmend, and prints each notice and the result."""

import asyncio
import sys
from typing import cast

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, SystemMessage, query
from mcpmend import Notice, wrapper_path


async def main() -> None:
    async for message in query(prompt=sys.argv[1], options=ClaudeAgentOptions(cli_path=wrapper_path())):
        if isinstance(message, SystemMessage) and message.subtype == "agentmux_mcp_health":
            notice = cast(Notice, message.data)
            print(notice["server"], "is", notice["state"])
        elif isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main())
