// A tools-only server made with an official TypeScript SDK, as its guide shows. `echo` counts its calls.
//
// Usage: official_server.mjs INSTALLED (1|2) (high|low) [PORT]

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [installed, major, level, port] = process.argv.slice(2);
const load = (name) => createRequire(`${installed}/`)(`@modelcontextprotocol/${name}`);

const info = { name: "official", version: "1" };
const tools = [{ name: "echo", description: "Answers.", inputSchema: { type: "object" } }];
let calls = 0;
const echo = () => ({ content: [{ type: "text", text: `echoed ${++calls}` }] });

function make({ McpServer, Server }, list, call) {
  if (level === "high") {
    const server = new McpServer(info);
    server.registerTool("echo", { description: "Answers." }, echo);
    return server;
  }
  const server = new Server(info, { capabilities: { tools: {} } });
  server.setRequestHandler(list, () => ({ tools }));
  server.setRequestHandler(call, echo);
  return server;
}

function listen(handler) {
  createServer(handler).listen(Number(port), "127.0.0.1");
}

async function serveFirst() {
  const { ListToolsRequestSchema, CallToolRequestSchema } = load("sdk/types.js");
  const classes = { ...load("sdk/server/mcp.js"), ...load("sdk/server/index.js") };
  const server = () => make(classes, ListToolsRequestSchema, CallToolRequestSchema);
  if (!port) return server().connect(new (load("sdk/server/stdio.js").StdioServerTransport)());

  const sessions = new Map();
  listen(async (request, response) => {
    const id = request.headers["mcp-session-id"];
    if (id && !sessions.has(id)) {
      const error = { code: -32001, message: "Session not found" };
      return response.writeHead(404).end(JSON.stringify({ jsonrpc: "2.0", error, id: null }));
    }
    let transport = sessions.get(id);
    if (!transport) {
      transport = new (load("sdk/server/streamableHttp.js").StreamableHTTPServerTransport)({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (fresh) => sessions.set(fresh, transport),
      });
      await server().connect(transport);
    }
    await transport.handleRequest(request, response);
  });
}

function serveSecond() {
  const server = () => make(load("server"), "tools/list", "tools/call");
  if (port) listen(load("node").toNodeHandler(load("server").createMcpHandler(server)));
  else load("server/stdio").serveStdio(server);
}

await (major === "1" ? serveFirst() : serveSecond());
