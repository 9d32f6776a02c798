// A stdio server whose one tool runs a program, which so has the server's environment and an open call.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "runner", version: "1.0.0" });
server.registerTool("run", { inputSchema: { command: z.array(z.string()) } }, async ({ command }) => {
  const { stdout } = await promisify(execFile)(command[0], command.slice(1));
  return { content: [{ type: "text", text: stdout }] };
});
await server.connect(new StdioServerTransport());
