# A stdio server runs as Sluice's child, so both go in one image. The binary is static, and runs on any base.
#   docker build -f deploy/stdio-server.Containerfile --build-arg SLUICE=<your Sluice image> deploy
# In the settings:  files: {command: mcp-server-filesystem, args: [/tmp]}
ARG SLUICE
FROM ${SLUICE} AS sluice

FROM node:26-slim
RUN npm install --global @modelcontextprotocol/server-filesystem
COPY --from=sluice /usr/local/bin/sluice /usr/local/bin/sluice
COPY --from=sluice /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
ENV HOME=/tmp
USER 65532:65532
ENTRYPOINT ["sluice"]
