// A client on version 2 of the TypeScript SDK, which speaks both eras.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { run } from "./runner.mjs";

// Left to itself this SDK speaks legacy; it probes for the modern era only when told to.
const NEGOTIATION = {
  auto: undefined,
  legacy: { mode: "legacy" },
  modern: { mode: { pin: "2026-07-28" } },
  probe: { mode: "auto" },
};

await run({
  Http: StreamableHTTPClientTransport,
  Stdio: StdioClientTransport,
  client: (capabilities, era) =>
    new Client(
      { name: "ts2", version: "1.0.0" },
      { capabilities, versionNegotiation: NEGOTIATION[era] },
    ),
  onForm: (client, handler) => client.setRequestHandler("elicitation/create", handler),
  version: (client) => client.getNegotiatedProtocolVersion(),
});
