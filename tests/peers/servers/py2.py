"""A server on version 2 of the Python SDK, which speaks both eras."""

import json
import warnings

from asking import (
    FORM_MESSAGE,
    FORM_SCHEMA,
    MAX_TOKENS,
    SUMMARY_PROMPT,
    ask_by_push,
    line,
    messages,
)
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError
from mcp.types import (
    CreateMessageRequest,
    CreateMessageRequestParams,
    ElicitRequest,
    ElicitRequestFormParams,
    InputRequiredResult,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from serve import serve

warnings.simplefilter("ignore", MCPDeprecationWarning)

mcp = MCPServer("py2", log_level="WARNING")
Reply = str | InputRequiredResult
FORM = ElicitRequest(
    params=ElicitRequestFormParams(message=FORM_MESSAGE, requested_schema=FORM_SCHEMA)
)


async def ask_client(ctx, prompt, times=1, related=False, confirm=False):
    if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
        return ask_in_rounds(ctx, prompt, times, confirm)
    return await ask_by_push(ctx, MCPError, prompt, times, related, confirm)


def ask_in_rounds(ctx, prompt, times, confirm):
    responses = ctx.input_responses or {}
    form, answer = responses.get("form"), responses.get("answer")
    completion = CreateMessageRequest(
        params=CreateMessageRequestParams(messages=messages(prompt), max_tokens=MAX_TOKENS)
    )
    if confirm:
        if form and answer:
            return f"{line(form.action)}\n{line(answer.content.text)}"
        return InputRequiredResult(input_requests={"form": FORM, "answer": completion})
    lines = json.loads(ctx.request_state or "[]")
    if answer:
        lines.append(line(answer.content.text))
    if len(lines) >= times:
        return "\n".join(lines)
    return InputRequiredResult(
        input_requests={"answer": completion}, request_state=json.dumps(lines)
    )


@mcp.tool()
def echo(text: str) -> str:
    return text


@mcp.tool()
async def ask(ctx: Context, prompt: str, times: int = 1, related: bool = False) -> Reply:
    return await ask_client(ctx, prompt, times, related)


@mcp.tool()
async def confirm_and_ask(ctx: Context, prompt: str) -> Reply:
    return await ask_client(ctx, prompt, confirm=True)


@mcp.prompt()
async def draft(ctx: Context, prompt: str) -> Reply:
    return await ask_client(ctx, prompt)


# A template, because this SDK gives a fixed resource no context to ask through.
@mcp.resource("note://{name}")
async def summary(ctx: Context, name: str) -> Reply:
    return await ask_client(ctx, SUMMARY_PROMPT)


serve(mcp)
