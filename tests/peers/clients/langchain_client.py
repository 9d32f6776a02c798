"""LangChain's client, which is built on version 1 of the Python SDK and so speaks legacy only."""

from contextlib import asynccontextmanager

from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from runner import Connection, outcome, run


@asynccontextmanager
async def connect(case):
    async def call_tool(name, arguments):
        # Only a model's tool call gets back a message, which says whether the tool failed.
        call = {"type": "tool_call", "id": "call", "name": name, "args": arguments}
        message = await {tool.name: tool for tool in tools}[name].ainvoke(call)
        text = "\n".join(block["text"] for block in message.content_blocks if "text" in block)
        return outcome(text, message.status == "error")

    if case.url:
        server = {"transport": "http", "url": case.url}
    else:
        server = {"transport": "stdio", **case.process}
    client = MultiServerMCPClient({"server": server})
    async with client.session("server", auto_initialize=False) as session:
        version = (await session.initialize()).protocolVersion
        tools = await load_mcp_tools(session)
        yield Connection(version, tools, call_tool)


run(connect)
