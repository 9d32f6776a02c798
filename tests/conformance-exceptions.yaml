# The conformance checks that the reference server passes directly, but not through Sluice.
# A test holds each list exact.
# revision, or direction of the bridge -> scenario/check -> reason

"2025-11-25":
  tools-call-sampling/tools-call-sampling: >-
    Expects the client to receive the sampling request, which Sluice answers.

"2026-07-28":
  input-required-result-basic-sampling/sep-2322-sampling-incomplete: >-
    Expects the client to receive a sampling input, which Sluice answers.
  input-required-result-basic-sampling/sep-2322-sampling-complete: >-
    Does not run, since the client has no sampling input to answer.
  input-required-result-multiple-input-requests/sep-2322-multiple-inputs-incomplete: >-
    Expects sampling among three inputs. The client gets the other two.
  input-required-result-multiple-input-requests/sep-2322-multiple-inputs-complete: >-
    Does not run, since the client was not given the sampling input.
  input-required-result-capability-check/sep-2322-respect-client-capabilities: >-
    Declares only sampling, and expects to receive a sampling input, which Sluice answers.
  server-stateless/sep-2575-server-rejects-undeclared-capability: >-
    Expects a tool to fail because the client lacks sampling, which Sluice supplies.
  server-stateless/sep-2575-missing-capability-http-400: >-
    Checks the HTTP status of that same failure.

"legacy agent, modern server":
  tools-call-sampling/tools-call-sampling: >-
    Expects the client to receive the sampling request, which Sluice answers.
  server-sse-multiple-streams/server-sse-streams-functional: >-
    Does not run, since a modern server answers these requests as JSON and not as streams.
  server-sse-polling/server-sse-priming-event: &no-resumption >-
    Expects a stream that can be resumed, which the modern era lacks.
  server-sse-polling/server-sse-retry-field: *no-resumption
  server-sse-polling/server-sse-disconnect-resume: *no-resumption

"modern agent, legacy server":
  input-required-result-basic-elicitation/sep-2322-elicitation-incomplete: &no-keys >-
    Expects the input's key to be `user_name`. A legacy request has no key, so Sluice makes one up.
  input-required-result-basic-elicitation/sep-2322-elicitation-complete: *no-keys
  input-required-result-ignore-extra-params/sep-2322-ignore-unexpected-params: >-
    Sends an answer under the key `user_name` before the server has asked for it.
  input-required-result-basic-sampling/sep-2322-sampling-incomplete: &answered >-
    Expects the client to receive a sampling input, which Sluice answers.
  input-required-result-basic-sampling/sep-2322-sampling-complete: *answered
  input-required-result-multiple-input-requests/sep-2322-multiple-inputs-incomplete: *answered
  input-required-result-multiple-input-requests/sep-2322-multiple-inputs-complete: *answered
  input-required-result-capability-check/sep-2322-respect-client-capabilities: *answered
  server-stateless/sep-2575-server-rejects-undeclared-capability: &supplied >-
    Expects a tool to fail because the client lacks sampling, which Sluice supplies.
  server-stateless/sep-2575-missing-capability-http-400: *supplied
  server-stateless/sep-2575-server-sends-tools-list-changed-on-subscription: &not-declared >-
    Does not run, since the reference server declares `listChanged` only in the modern era.
  server-stateless/sep-2575-server-sends-prompts-list-changed-on-subscription: *not-declared
