"""The OpenAI Agents SDK's client, which always probes for the modern era."""

from contextlib import asynccontextmanager

from agents import set_tracing_disabled
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from runner import CASE_SECONDS, Connection, outcome, run, text_of

set_tracing_disabled(True)


@asynccontextmanager
async def connect(case):
    async def call_tool(name, arguments):
        result = await server.call_tool(name, arguments)
        return outcome(text_of(result.content), result.is_error)

    if case.url:
        server = MCPServerStreamableHttp(
            {"url": case.url, "timeout": CASE_SECONDS}, client_session_timeout_seconds=CASE_SECONDS
        )
    else:
        server = MCPServerStdio(case.process, client_session_timeout_seconds=CASE_SECONDS)
    async with server:
        yield Connection(server.session.protocol_version, await server.list_tools(), call_tool)


run(connect)
