// A client on version 1 of the TypeScript SDK, which speaks the legacy era only.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { run } from "./runner.mjs";

// The client tells the negotiated version only to a transport that asks for it.
class Stdio extends StdioClientTransport {
  setProtocolVersion(version) {
    this.protocolVersion = version;
  }
}

await run({
  Http: StreamableHTTPClientTransport,
  Stdio,
  client: (capabilities) => new Client({ name: "ts1", version: "1.0.0" }, { capabilities }),
  onForm: (client, handler) => client.setRequestHandler(ElicitRequestSchema, handler),
  version: (_, transport) => transport.protocolVersion,
});
