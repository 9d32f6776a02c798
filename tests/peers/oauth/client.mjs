// The conformance suite's client: an agent behind `sluice proxy --stdio`, and a user who runs each `sluice login`
// that the agent's errors name. It prints "called", or the error that stopped it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

const MAX_LOGINS = 3;
const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_PROTOCOL_VERSION: version, SLUICE } = process.env;

function settings() {
  const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
  const { client_id: clientId, client_secret: clientSecret, private_key_pem: privateKey } = context;
  return {
    "auth/basic-cimd": { clientMetadataUrl: "https://conformance-test.local/client-metadata.json" },
    "auth/pre-registration": { clientId, clientSecret, grant: "authorization_code" },
    "auth/client-credentials-basic": { clientId, clientSecret },
    "auth/client-credentials-jwt": { clientId, privateKey },
  }[scenario];
}

using home = mkdtempDisposableSync(join(tmpdir(), "sluice-oauth-"));
const file = join(home.path, "sluice.json");
writeFileSync(file, JSON.stringify({ servers: { docs: { url: process.argv.at(-1), oauth: settings() } } }));
const env = { HOME: home.path, PATH: dirname(SLUICE), HTTPS_PROXY: process.env.HTTPS_PROXY };
const proxy = spawn(SLUICE, ["proxy", "--stdio", "-c", file], { env, stdio: ["pipe", "pipe", "ignore"] });
const ended = once(proxy, "exit");
const replies = createInterface(proxy.stdout)[Symbol.asyncIterator]();
const send = (message) => proxy.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

// Loading `fetch` would cost more than all the rest of this program.
async function browse(url) {
  const [response] = await once(get(url, { agent: false }), "response");
  response.resume();
  if (response.headers.location) await browse(response.headers.location);
}

async function logIn(command) {
  const login = spawn("/bin/sh", ["-c", `${command} --no-browser`], { env });
  const [exited, complaint] = [once(login, "exit"), text(login.stderr)];
  for await (const line of createInterface(login.stdout)) {
    if (line.trim().startsWith("http://localhost:")) await browse(line.trim());
  }
  const [status] = await exited;
  if (status !== 0) throw new Error(await complaint);
}

let [id, logins] = [0, 0];
async function request(method, params) {
  send({ id: ++id, method, params });
  const { error } = JSON.parse((await replies.next()).value);
  if (!error) return;
  const command = error.message.match(/run `(sluice login [^`]*)`/)?.[1];
  if (!command || ++logins > MAX_LOGINS) throw new Error(error.message);
  await logIn(command);
  await request(method, params);
}

async function callTool() {
  const clientInfo = { name: "sluice-test", version: "1" };
  let params = {};
  if (version >= "2026") {
    const meta = { protocolVersion: version, clientCapabilities: {}, clientInfo };
    const named = Object.entries(meta).map(([key, value]) => [`io.modelcontextprotocol/${key}`, value]);
    params = { _meta: Object.fromEntries(named) };
    await request("server/discover", params);
  } else {
    await request("initialize", { protocolVersion: version, capabilities: {}, clientInfo });
    send({ method: "notifications/initialized" });
  }
  await request("tools/list", params);
  await request("tools/call", { ...params, name: "test-tool", arguments: {} });
}

console.log(await callTool().then(() => "called", ({ message }) => message));
proxy.stdin.end();
await ended;
