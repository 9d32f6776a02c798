apiVersion: v2
name: sluice
description: Answers and governs the model requests of MCP servers, from a sidecar beside each agent
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
keywords: [mcp, sampling, sidecar, nats]
