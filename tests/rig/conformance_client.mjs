// A stdio client made with the official TypeScript SDK, in front of a shim. The conformance suite adds the URL.
//
// Usage: conformance_client.mjs INSTALLED MCPMEND URL

import { createRequire } from "node:module";

const [installed, mcpmend, url] = process.argv.slice(2);
const load = (name) => createRequire(`${installed}/`)(`@modelcontextprotocol/sdk/${name}.js`);

const capabilities = { elicitation: { form: { applyDefaults: true } } };
const client = new (load("client/index").Client)({ name: "test", version: "1" }, { capabilities });
client.setRequestHandler(load("types").ElicitRequestSchema, () => ({ action: "accept", content: {} }));
const shim = { command: mcpmend, args: ["shim", "--url", url], env: process.env };
await client.connect(new (load("client/stdio").StdioClientTransport)(shim));
for (const { name } of (await client.listTools()).tools) {
  const result = await client.callTool({ name, arguments: { a: 2, b: 3 } });
  if (result.isError) throw new Error(JSON.stringify(result));
}
await client.close();
