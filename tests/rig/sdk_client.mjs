// Usage: sdk_client.mjs CLI STORY. Prints what it saw, as JSON. sdk_client.py tells the same stories.

import { PassThrough } from "node:stream";
import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";

const [pathToClaudeCodeExecutable, story] = process.argv.slice(2);
const seen = { states: [] };
const hooked = [];

async function canUseTool(name, input) {
  if (JSON.stringify(input).includes("forbidden")) return { behavior: "deny", message: "not this one" };
  const rules = [{ toolName: "Bash", ruleContent: "touch second" }];
  const deny = { type: "addRules", rules, behavior: "deny", destination: "session" };
  return { behavior: "allow", updatedInput: input, updatedPermissions: name === "Bash" ? [deny] : [] };
}

async function converse() {
  const prompts = new PassThrough({ objectMode: true });
  const ping = tool("ping", "Answers.", {}, async () => ({ content: [{ type: "text", text: "pong" }] }));
  const client = query({
    prompt: prompts,
    options: {
      pathToClaudeCodeExecutable,
      permissionMode: story === "restart" ? "acceptEdits" : "default",
      mcpServers: { local: createSdkMcpServer({ name: "local", tools: [ping] }) },
      hooks: { PreToolUse: [{ hooks: [async (call) => (hooked.push(call.tool_name), {})] }] },
      settings: { permissions: { deny: ["WebFetch"] } },
      canUseTool,
    },
  });

  async function until(wanted) {
    for (;;) {
      const { value: message } = await client.next();
      if (message.subtype === "agentmux_mcp_health") {
        seen.states.push(message.state);
        seen.error = message.error;
      }
      if (message.subtype === "init") {
        seen.mode = message.permissionMode;
        if (message.tools.includes("WebFetch")) throw new Error("a denied tool is offered");
      }
      if (wanted(message)) return message;
    }
  }
  const isResult = (message) => message.type === "result";
  const say = (content) => prompts.write({ type: "user", message: { role: "user", content }, parent_tool_use_id: null });
  const turn = (prompt) => (say(prompt), until(isResult));
  const hasOutcome = () => seen.states.includes("ok") || seen.states.includes("gave_up");
  const outcome = () => hasOutcome() || until(hasOutcome);

  if (story === "deny") {
    await turn('use Bash {"command":"touch first"}');
    await outcome();
    await turn('use Bash {"command":"touch second"}');
    client.close();
    return seen;
  }
  if (story === "restart") {
    await client.setPermissionMode("default");
    await turn("hello");
    await outcome();
  }
  const features = {
    in_process: (await turn("use mcp__local__ping")).result,
    hook_ran: hooked.join() === "mcp__local__ping",
    allowed: (await turn("use mcp__db__echo")).result,
    denied: (await turn('use Bash {"command":"touch forbidden"}')).result,
  };
  say("stall");
  await until((message) => message.subtype === "init");
  await client.interrupt();
  features.interrupted = (await until(isResult)).subtype;
  features.api_error = (await turn("refuse")).is_error;
  client.close();
  return { features, ...seen };
}

async function single() {
  const options = { pathToClaudeCodeExecutable, allowedTools: ["mcp__db"] };
  let result;
  for await (const message of query({ prompt: "use mcp__db__echo", options })) result = message.result ?? result;
  try {
    for await (const message of query({ prompt: "refuse", options })) void message;
  } catch (error) {
    return { result, raised: String(error) };
  }
}

setTimeout(() => process.exit(1), 120_000).unref();
console.log(JSON.stringify(await (story === "query" ? single() : converse())));
