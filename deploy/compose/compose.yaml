# Every role on one machine, each with its own login to NATS. In this folder:
#
#   for name in KEEPER OPERATOR CONSOLE MODEL SCREEN SIDECAR; do
#     echo "${name}_PASSWORD=s$(openssl rand -hex 16)"
#   done >.env
#   echo "CONSOLE_TOKEN=$(openssl rand -hex 16)" >>.env
#   docker load -i ../../target/image/sluice.tar
#   MCP_URL=https://... OPENAI_API_KEY=... docker compose up
#
# The agent's server is then at http://127.0.0.1:8642/mcp, and the console at http://127.0.0.1:8643.
# `docker compose run --rm operator status` shows the workers.
name: sluice

x-sluice: &sluice
  image: ${SLUICE_IMAGE:-localhost/sluice:0.1.0}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  # Sluice drains for 20 s.
  stop_grace_period: 30s
  depends_on: [nats]
  volumes: ["./sluice.yaml:/etc/sluice/sluice.yaml:ro"]

services:
  nats:
    image: nats:2.15.1-alpine
    command: [nats-server, --config, /etc/nats/nats.conf]
    restart: unless-stopped
    environment:
      KEEPER_PASSWORD: ${KEEPER_PASSWORD:?}
      OPERATOR_PASSWORD: ${OPERATOR_PASSWORD:?}
      CONSOLE_PASSWORD: ${CONSOLE_PASSWORD:?}
      MODEL_PASSWORD: ${MODEL_PASSWORD:?}
      SCREEN_PASSWORD: ${SCREEN_PASSWORD:?}
      SIDECAR_PASSWORD: ${SIDECAR_PASSWORD:?}
    volumes: ["../nats.conf:/etc/nats/nats.conf:ro", "store:/var/lib/nats"]
  keeper:
    <<: *sluice
    command: [serve, keeper, -c, /etc/sluice/sluice.yaml]
    environment: {NATS_USER: keeper, NATS_PASSWORD: "${KEEPER_PASSWORD}"}
  model:
    <<: *sluice
    command: [serve, model, -c, /etc/sluice/sluice.yaml]
    environment:
      NATS_USER: model
      NATS_PASSWORD: ${MODEL_PASSWORD}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
  screen:
    <<: *sluice
    command: [serve, screen, -c, /etc/sluice/sluice.yaml]
    environment: {NATS_USER: screen, NATS_PASSWORD: "${SCREEN_PASSWORD}"}
  console:
    <<: *sluice
    command: [serve, console, -c, /etc/sluice/sluice.yaml]
    environment: {NATS_USER: console, NATS_PASSWORD: "${CONSOLE_PASSWORD}", CONSOLE_TOKEN: "${CONSOLE_TOKEN:?}"}
    ports: ["127.0.0.1:8643:8643"]
  proxy:
    <<: *sluice
    command: [proxy, -c, /etc/sluice/sluice.yaml]
    environment: {NATS_USER: sidecar, NATS_PASSWORD: "${SIDECAR_PASSWORD}", MCP_URL: "${MCP_URL:-}"}
    ports: ["127.0.0.1:8642:8642"]
  operator:
    <<: *sluice
    profiles: [operator]
    restart: "no"
    environment:
      SLUICE_CONFIG: /etc/sluice/sluice.yaml
      NATS_USER: operator
      NATS_PASSWORD: ${OPERATOR_PASSWORD}
      NAMESPACE: _operator
      AGENT: status

volumes:
  store:
