// Usage: agent.mjs PROMPT. Runs it under mcpmend, and prints each notice and the result.

import { query } from "@anthropic-ai/claude-agent-sdk";
import { wrapperPath } from "mcpmend";

// Without `stderr`, the SDK drops mcpmend's warnings.
const options = { pathToClaudeCodeExecutable: wrapperPath(), stderr: console.error };

/** @type {AsyncIterable<import("@anthropic-ai/claude-agent-sdk").SDKMessage | import("mcpmend").Notice>} */
const messages = query({ prompt: process.argv[2], options });
for await (const message of messages) {
  if (message.type === "system" && message.subtype === "agentmux_mcp_health") {
    console.log(message.server, "is", message.state);
  } else if (message.type === "result" && message.subtype === "success") {
    console.log(message.result);
  }
}
