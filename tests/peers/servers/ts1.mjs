// A server on version 1 of the TypeScript SDK, which speaks the legacy era only.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { askByPush, offer } from "./offer.mjs";
import { listen, serve, sessions } from "./serve.mjs";

function build() {
  const mcp = new McpServer({ name: "ts1", version: "1.0.0" });
  return offer(mcp, (question, { requestId }) => askByPush(mcp.server, requestId, question));
}

function http() {
  const session = sessions(StreamableHTTPServerTransport, build);
  listen(async (request, response) => {
    const transport = await session(request.headers["mcp-session-id"]);
    if (transport) await transport.handleRequest(request, response);
    else response.writeHead(404).end();
  });
}

await serve({ stdio: () => build().connect(new StdioServerTransport()), http });
