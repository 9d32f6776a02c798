// The server of ts2.mjs, pinned to the modern era.
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { listen, serve } from "./serve.mjs";
import { build } from "./ts2.mjs";

const MODERN_ONLY = { legacy: "reject" };

await serve({
  stdio: () => serveStdio(build, MODERN_ONLY),
  http: () => listen(toNodeHandler(createMcpHandler(build, MODERN_ONLY))),
});
