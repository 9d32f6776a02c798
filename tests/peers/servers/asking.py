"""What both Python servers ask of their client, and how they report its answers."""

import json

from mcp.types import SamplingMessage, TextContent

SUMMARY_PROMPT = "Summarise the note"
MAX_TOKENS = 40
FORM_MESSAGE = "Go ahead?"
FORM_SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


def messages(prompt):
    return [SamplingMessage(role="user", content=TextContent(type="text", text=prompt))]


def line(value):
    """Encode as JSON.stringify does, so that all servers give the same text."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def error_line(error):
    reason = error.data.get("reason") if isinstance(error.data, dict) else None
    return line({"code": error.code, "reason": reason, "message": error.message})


async def ask_by_push(ctx, rpc_error, prompt, times=1, related=False, confirm=False):
    """The legacy era's way to ask: by sending requests to the client during the call."""
    lines = []
    if confirm:
        form = await ctx.session.elicit_form(FORM_MESSAGE, FORM_SCHEMA, ctx.request_id)
        lines.append(line(form.action))
    for _ in range(times):
        try:
            answer = await ctx.session.create_message(
                messages(prompt),
                max_tokens=MAX_TOKENS,
                related_request_id=ctx.request_id if related else None,
            )
            lines.append(line(answer.content.text))
        except rpc_error as refusal:
            lines.append(error_line(refusal.error))
    return "\n".join(lines)
