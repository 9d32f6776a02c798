// What both TypeScript servers offer, apart from how they ask their client.
import { z } from "zod";

export const FORM = {
  message: "Go ahead?",
  requestedSchema: { type: "object", properties: { ok: { type: "boolean" } }, required: ["ok"] },
};

export function completionRequest(prompt) {
  return { messages: [{ role: "user", content: { type: "text", text: prompt } }], maxTokens: 40 };
}

export const answerLine = (answer) => JSON.stringify(answer.content.text);

export const actionLine = (form) => JSON.stringify(form.action);

function errorLine(error) {
  if (typeof error.code !== "number") throw error;
  // SDK 1 puts the code before the message that it received.
  const message = error.message.replace(`MCP error ${error.code}: `, "");
  return JSON.stringify({ code: error.code, reason: error.data?.reason ?? null, message });
}

export const sampledLine = (server, prompt, options) =>
  server.createMessage(completionRequest(prompt), options).then(answerLine, errorLine);

/** The legacy era's way to ask: by sending requests to the client during the call. */
export async function askByPush(server, callId, { prompt, times = 1, related, confirm }) {
  const onCallStream = { relatedRequestId: callId };
  const lines = confirm ? [actionLine(await server.elicitInput(FORM, onCallStream))] : [];
  for (let asked = 0; asked < times; asked++) {
    lines.push(await sampledLine(server, prompt, related ? onCallStream : {}));
  }
  return lines;
}

/** `ask(question, context)` gives the lines of the reply, or an `input_required` result. */
export function offer(server, ask) {
  const block = (text) => ({ type: "text", text });
  const toolResult = (text) => ({ content: [block(text)] });
  const reply = async (question, context, result) => {
    const lines = await ask(question, context);
    return Array.isArray(lines) ? result(lines.join("\n")) : lines;
  };
  const prompt = z.string();

  server.registerTool("echo", { inputSchema: { text: z.string() } }, ({ text }) => toolResult(text));
  server.registerTool(
    "ask",
    { inputSchema: { prompt, times: z.int().default(1), related: z.boolean().default(false) } },
    (question, context) => reply(question, context, toolResult),
  );
  server.registerTool("confirm_and_ask", { inputSchema: { prompt } }, (question, context) =>
    reply({ ...question, confirm: true }, context, toolResult),
  );
  server.registerPrompt("draft", { argsSchema: { prompt } }, (question, context) =>
    reply(question, context, (text) => ({ messages: [{ role: "user", content: block(text) }] })),
  );
  server.registerResource("summary", "note://summary", {}, (uri, context) =>
    reply({ prompt: "Summarise the note" }, context, (text) => ({
      contents: [{ uri: uri.href, text }],
    })),
  );
  return server;
}
