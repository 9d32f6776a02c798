"""A client on version 1 of the Python SDK, which speaks the legacy era only."""

from contextlib import asynccontextmanager

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from runner import Connection, outcome, run, text_of


@asynccontextmanager
async def connect(case):
    async def on_form(_, form):
        return ElicitResult(**case.fill(form.message, form.requestedSchema))

    async def call_tool(name, arguments):
        result = await session.call_tool(name, arguments)
        return outcome(text_of(result.content), result.isError)

    if case.url:
        transport = streamable_http_client(case.url)
    else:
        transport = stdio_client(StdioServerParameters(**case.process))
    async with (
        transport as (read, write, *_),
        ClientSession(read, write, elicitation_callback=case.elicit and on_form) as session,
    ):
        version = (await session.initialize()).protocolVersion
        yield Connection(version, (await session.list_tools()).tools, call_tool, session)


run(connect)
