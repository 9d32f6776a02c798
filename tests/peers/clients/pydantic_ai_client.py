"""Pydantic AI's client, which wraps FastMCP's and speaks both eras."""

import json
from contextlib import asynccontextmanager

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from pydantic_ai import ToolReturn
from pydantic_ai.mcp import MCPToolset
from runner import CASE_SECONDS, MODES, Connection, outcome, run


@asynccontextmanager
async def connect(case):
    async def call_tool(name, arguments):
        value = await toolset.direct_call_tool(name, arguments)
        if isinstance(value, ToolReturn):
            value = value.return_value
        return outcome(as_text(value))

    server = case.url or StdioTransport(**case.process, keep_alive=False)
    if case.era == "auto":
        # The default of 5 s is too short for a server process to start on a busy machine.
        toolset = MCPToolset(server, init_timeout=CASE_SECONDS)
    else:
        toolset = MCPToolset(Client(server, mode=MODES[case.era]))
    async with toolset:
        yield Connection(toolset.client.protocol_version, await toolset.list_tools(), call_tool)


def as_text(value):
    """The toolset parses text that looks like JSON, and gives several blocks as a list."""
    if isinstance(value, list):
        return "\n".join(map(as_text, value))
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


run(connect)
