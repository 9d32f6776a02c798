# The conformance checks that the reference server passes directly, but not through Sluice.
# Each exists to watch the client receive or lack sampling. A test holds this list exact.
# revision -> scenario/check -> reason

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

"legacy agent, modern server": {}
"modern agent, legacy server": {}
