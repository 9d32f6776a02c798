// A server on version 1 of the TypeScript SDK, which speaks the legacy era only.
import {
  InMemoryTaskMessageQueue,
  InMemoryTaskStore,
} from "@modelcontextprotocol/sdk/experimental/tasks/index.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";
import { askByPush, offer, sampledLine } from "./offer.mjs";
import { listen, serve, sessions } from "./serve.mjs";

function build() {
  const mcp = new McpServer(
    { name: "ts1", version: "1.0.0" },
    {
      capabilities: { tasks: { requests: { tools: { call: {} } } } },
      taskStore: new InMemoryTaskStore(),
      taskMessageQueue: new InMemoryTaskMessageQueue(),
    },
  );
  offerTask(mcp);
  return offer(mcp, (question, { requestId }) => askByPush(mcp.server, requestId, question));
}

function offerTask(mcp) {
  async function work(store, taskId, prompt) {
    // This status makes the client call tasks/result, whose stream then carries the request.
    await store.updateTaskStatus(taskId, "input_required");
    const text = await sampledLine(mcp.server, prompt, { relatedTask: { taskId } });
    await store.storeTaskResult(taskId, "completed", { content: [{ type: "text", text }] });
  }
  mcp.experimental.tasks.registerToolTask(
    "ask_in_task",
    { inputSchema: { prompt: z.string() } },
    {
      async createTask({ prompt }, { taskStore }) {
        const task = await taskStore.createTask({ pollInterval: 50 });
        work(taskStore, task.taskId, prompt).catch(console.error);
        return { task };
      },
      getTask: (_, { taskId, taskStore }) => taskStore.getTask(taskId),
      getTaskResult: (_, { taskId, taskStore }) => taskStore.getTaskResult(taskId),
    },
  );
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
