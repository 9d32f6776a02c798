// Reads a JSON array of cases on stdin and prints their results; ../README.md has the format.
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const CASE_SECONDS = 60;
const CONCURRENT_CASES = 4;

/**
 * `sdk` holds what differs between SDK versions: the `Http` and `Stdio` transports,
 * `client(capabilities, era)`, `onForm(client, handler)` and `version(client, transport)`.
 */
export async function run(sdk) {
  const cases = (await json(process.stdin)).entries();
  const results = [];
  async function work() {
    for (const [index, spec] of cases) {
      results[index] = await runCase(sdk, spec).catch((error) => ({ error: error.message }));
    }
  }
  await Promise.all(Array.from({ length: CONCURRENT_CASES }, work));
  process.stdout.write(`${JSON.stringify(results)}\n`, () => process.exit());
}

async function runCase(sdk, { url, command, era = "auto", elicit, calls = [] }) {
  const transport = url
    ? new sdk.Http(new URL(url))
    : new sdk.Stdio({ command: command[0], args: command.slice(1), env: process.env });
  const client = sdk.client(elicit ? { elicitation: { form: {} } } : {}, era);
  const forms = [];
  if (elicit) {
    sdk.onForm(client, ({ params }) => {
      forms.push(params.message);
      return fill(params.requestedSchema, elicit);
    });
  }

  async function converse() {
    await client.connect(transport);
    const protocolVersion = sdk.version(client, transport) ?? null;
    const tools = (await client.listTools()).tools.map((tool) => tool.name);
    const outcomes = [];
    for (const call of calls) {
      const failed = (error) => ({ isError: true, text: error.message });
      outcomes.push(await perform(client, call).catch(failed));
    }
    // Closing alone would leave an HTTP session open on the server.
    await transport.terminateSession?.().catch(() => {});
    return { protocolVersion, tools, calls: outcomes, forms };
  }

  const expiry = sleep(CASE_SECONDS * 1000, { error: `no result in ${CASE_SECONDS} s` });
  return Promise.race([converse(), expiry]).finally(() => client.close());
}

function fill(schema, action) {
  if (action !== "accept") return { action };
  const booleans = Object.entries(schema.properties).filter(([, { type }]) => type === "boolean");
  return { action, content: Object.fromEntries(booleans.map(([name]) => [name, true])) };
}

async function perform(client, call) {
  if (call.task) {
    const params = { name: call.task, arguments: call.arguments };
    const steps = client.experimental.tasks.callToolStream(params, undefined, { task: {} });
    const { result, error } = (await Array.fromAsync(steps)).at(-1);
    if (error) throw error;
    return outcome(result.content, result.isError);
  }
  if (call.tool) {
    const result = await client.callTool({ name: call.tool, arguments: call.arguments ?? {} });
    return outcome(result.content, result.isError);
  }
  if (call.prompt) {
    const { messages } = await client.getPrompt({ name: call.prompt, arguments: call.arguments });
    return outcome(messages.map((message) => message.content));
  }
  return outcome((await client.readResource({ uri: call.resource })).contents);
}

function outcome(blocks, isError = false) {
  return { isError, text: blocks.flatMap((block) => block.text ?? []).join("\n") };
}
