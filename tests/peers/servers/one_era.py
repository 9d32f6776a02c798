"""Lets the reference server ask in either era, since each of its tools is written for one.

It applies only where the URL pins the era, as `serve.py` describes.
"""

import mcp_types as types
from mcp.server.mcpserver import Context

RESULTS = {
    "elicitation/create": types.ElicitResult,
    "roots/list": types.ListRootsResult,
    "sampling/createMessage": types.CreateMessageResult,
}


class NeedsForm(BaseException):
    """Not an `Exception`, which the tools would catch."""


def pinned_era(context: Context):
    request = context.request_context.request
    return request and request.query_params.get("only")


async def by_rounds(handle, context: Context):
    async def elicit_form(message, requested_schema, **_):
        if context.input_responses:
            return context.input_responses["form"]
        params = types.ElicitRequestFormParams(message=message, requested_schema=requested_schema)
        raise NeedsForm(types.ElicitRequest(params=params))

    context.session.elicit_form = elicit_form
    try:
        return await handle()
    except NeedsForm as needed:
        return types.InputRequiredResult(input_requests={"form": needed.args[0]})


async def by_requests(handle, context: Context):
    while isinstance(result := await handle(), types.InputRequiredResult) and result.input_requests:
        responses = {
            key: await context.session.send_request(request, RESULTS[request.method])
            for key, request in result.input_requests.items()
        }
        context._input_params = types.InputResponseRequestParams(
            input_responses=responses, request_state=result.request_state
        )
    return result


def in_the_pinned_era(handler):
    async def adapted(name, arguments, context):
        ask = {"modern": by_rounds, "legacy": by_requests}.get(pinned_era(context))
        if ask is None:
            return await handler(name, arguments, context)
        return await ask(lambda: handler(name, arguments, context), context)

    return adapted
