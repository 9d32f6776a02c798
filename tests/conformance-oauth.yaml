# The conformance suite's client authorization scenarios that do not end in a tool's result. A test holds both lists
# exact.

# These pass by refusing. scenario -> part of the error
refused:
  iss-normalized: the browser's answer is from
  iss-supported-missing: names no issuer
  iss-unexpected: the browser's answer is from
  iss-wrong-issuer: the browser's answer is from
  metadata-issuer-mismatch: is for another issuer
  resource-mismatch: is for another resource
  scope-retry-limit: needs the scope "mcp:admin"

# These fail. scenario -> reason
unsupported:
  2025-03-26-oauth-endpoint-fallback: >-
    Expects a login at guessed endpoints. Since 2025-11-25 a client must refuse unless metadata shows PKCE.
  dpop: An optional extension. Sluice uses bearer tokens only.
  dpop-nonce: An optional extension. Sluice uses bearer tokens only.
  enterprise-managed-authorization: >-
    An optional extension, which needs the ID token of the agent's own single sign-on. A proxy does not have that.
  wif-jwt-bearer: An optional extension. Sluice does not exchange a workload's token for an access token.
