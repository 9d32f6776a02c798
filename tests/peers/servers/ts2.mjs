// A server on version 2 of the TypeScript SDK, which speaks both eras.
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  inputRequired,
  isLegacyRequest,
  McpServer,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { actionLine, answerLine, askByPush, completionRequest, FORM, offer } from "./offer.mjs";
import { listen, serve, sessions } from "./serve.mjs";

export function build({ era }) {
  const mcp = new McpServer({ name: "ts2", version: "1.0.0" });
  return offer(mcp, (question, { mcpReq }) =>
    era === "modern" ? askInRounds(mcpReq, question) : askByPush(mcp.server, mcpReq.id, question),
  );
}

function askInRounds(request, { prompt, times = 1, confirm }) {
  const { form, answer } = request.inputResponses ?? {};
  const inputRequests = { answer: inputRequired.createMessage(completionRequest(prompt)) };
  if (confirm) {
    if (form && answer) return [actionLine(form), answerLine(answer)];
    return inputRequired({ inputRequests: { form: inputRequired.elicit(FORM), ...inputRequests } });
  }
  const lines = JSON.parse(request.requestState() ?? "[]");
  if (answer) lines.push(answerLine(answer));
  if (lines.length >= times) return lines;
  return inputRequired({ inputRequests, requestState: JSON.stringify(lines) });
}

function http() {
  // The SDK's own legacy fallback is stateless, so it could never receive an answer.
  const modern = createMcpHandler(build, { legacy: "reject" });
  const session = sessions(WebStandardStreamableHTTPServerTransport, () => build({ era: "legacy" }));
  async function fetch(request) {
    if (!(await isLegacyRequest(request))) return modern.fetch(request);
    const transport = await session(request.headers.get("mcp-session-id"));
    return transport?.handleRequest(request) ?? new Response(null, { status: 404 });
  }
  listen(toNodeHandler({ fetch }));
}

if (import.meta.main) await serve({ stdio: () => serveStdio(build), http });
