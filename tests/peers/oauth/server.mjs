// An MCP server and its authorization server, both on version 1 of the TypeScript SDK. The SDK's router leaves tokens to
// a provider, which is written here. `POST /test/expire` and `/test/revoke` end the tokens that have been issued.
import { generateKeyPairSync, randomUUID, verify } from "node:crypto";
import { once } from "node:events";
import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { authenticateClient } from "@modelcontextprotocol/sdk/server/auth/middleware/clientAuth.js";
import {
  createOAuthMetadata,
  getOAuthProtectedResourceMetadataUrl,
  mcpAuthMetadataRouter,
  mcpAuthRouter,
} from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";
import { askByPush, offer } from "../servers/offer.mjs";
import { announce, sessions } from "../servers/serve.mjs";

const [mcp, authorization] = [express(), express()];
const listeners = [mcp, authorization].map((app) => app.listen(0, "127.0.0.1"));
await Promise.all(listeners.map((listener) => once(listener, "listening")));
const [origin, issuerUrl] = listeners.map((listener) => new URL(`http://127.0.0.1:${listener.address().port}`));
const resourceServerUrl = new URL("/mcp", origin);
const scopesSupported = ["mcp:tools"];

class Provider extends DemoInMemoryAuthProvider {
  refreshTokens = new Map();
  grants = [];

  issue(grant, { client_id: clientId }, scopes, resource) {
    const [token, refresh] = [randomUUID(), grant === "client_credentials" ? undefined : randomUUID()];
    this.tokens.set(token, { clientId, scopes, resource, expiresAt: Date.now() + 3_600_000 });
    if (refresh) this.refreshTokens.set(refresh, scopes);
    this.grants.push(grant);
    return { access_token: token, token_type: "bearer", expires_in: 3600, refresh_token: refresh };
  }

  async exchangeAuthorizationCode(client, code, verifier, redirectUri, resource) {
    const { scope } = await super.exchangeAuthorizationCode(client, code);
    return this.issue("authorization_code", client, scope.split(" "), resource);
  }

  async exchangeRefreshToken(client, token, _scopes, resource) {
    const scopes = this.refreshTokens.get(token);
    if (!this.refreshTokens.delete(token)) throw new InvalidGrantError("The refresh token is not valid");
    return this.issue("refresh_token", client, scopes, resource);
  }

  async revokeToken(_client, { token }) {
    if (this.refreshTokens.delete(token)) this.grants.push("revoked");
  }

  // The middleware compares the expiry itself.
  async verifyAccessToken(token) {
    const known = this.tokens.get(token);
    if (!known) throw new InvalidTokenError("The token is not valid");
    return { ...known, token, expiresAt: known.expiresAt / 1000 };
  }
}

const provider = new Provider((resource) => resource?.href === resourceServerUrl.href);
const { clientsStore } = provider;
await clientsStore.registerClient({ client_id: "robot", client_secret: "robot's secret&more", redirect_uris: [] });

// The SDK's token handler does not have this grant, so only its check of the client is used.
const onlyClientCredentials = ({ body }, _response, next) =>
  next(body.grant_type === "client_credentials" ? undefined : "route");
// Nor does it check a signed assertion, for which `POST /test/key` makes the RSA key.
let keys;
function authenticate(request, response, next) {
  const [header, claims, signature] = request.body.client_assertion?.split(".") ?? [];
  if (!signature) return authenticateClient({ clientsStore })(request, response, next);
  const isValid =
    JSON.parse(Buffer.from(header, "base64url")).alg === "RS256" &&
    verify("sha256", Buffer.from(`${header}.${claims}`), keys.publicKey, Buffer.from(signature, "base64url"));
  request.client = { client_id: request.body.client_id };
  return isValid ? next() : response.status(401).json({ error: "invalid_client" });
}
authorization.post(
  "/token",
  express.urlencoded(),
  onlyClientCredentials,
  authenticate,
  ({ client, body }, response) =>
    response.json(provider.issue(body.grant_type, client, body.scope.split(" "), new URL(body.resource))),
);
authorization.use(mcpAuthRouter({ provider, issuerUrl, scopesSupported, resourceServerUrl }));

mcp.post("/test/key", (_request, response) => {
  keys = generateKeyPairSync("rsa", { modulusLength: 2048 });
  response.json(keys.privateKey.export({ type: "pkcs8", format: "pem" }));
});
mcp.post("/test/:action", ({ params: { action } }, response) => {
  if (action === "expire") for (const token of provider.tokens.values()) token.expiresAt = 1;
  if (action === "revoke") for (const tokens of [provider.tokens, provider.refreshTokens]) tokens.clear();
  response.json(provider.grants);
});
const oauthMetadata = createOAuthMetadata({ provider, issuerUrl, scopesSupported });
mcp.use(mcpAuthMetadataRouter({ oauthMetadata, resourceServerUrl, scopesSupported }));
const transportOf = sessions(StreamableHTTPServerTransport, () => {
  const server = new McpServer({ name: "oauth", version: "1.0.0" });
  return offer(server, (question, { requestId }) => askByPush(server.server, requestId, question));
});
const bearer = requireBearerAuth({
  verifier: provider,
  requiredScopes: scopesSupported,
  expectedResource: resourceServerUrl,
  resourceMetadataUrl: getOAuthProtectedResourceMetadataUrl(resourceServerUrl),
});
mcp.all("/mcp", bearer, async (request, response) => {
  const transport = await transportOf(request.headers["mcp-session-id"]);
  await (transport ? transport.handleRequest(request, response) : response.sendStatus(404));
});
announce(listeners[0]);
