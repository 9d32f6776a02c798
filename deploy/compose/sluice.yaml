# One file for every service. Each resolves only the variables that its role uses.
nats: {url: "nats://nats:4222", user: "${NATS_USER}", password: "${NATS_PASSWORD}"}
listen: 0.0.0.0:8642
admin: 0.0.0.0:9642
allowedHosts: [proxy]
namespace: "${NAMESPACE:-support}"
agent: "${AGENT:-triage}"
servers:
  docs: {url: "${MCP_URL}", sampling: approve, approvers: [screen, console]}
models:
  small: {provider: openai, model: gpt-6-luna, baseUrl: "${OPENAI_BASE_URL}", apiKey: "${OPENAI_API_KEY}"}
console:
  listen: 0.0.0.0:8643
  users: {admin: {token: "${CONSOLE_TOKEN}", role: admin}}
