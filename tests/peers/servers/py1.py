"""A server on version 1 of the Python SDK, which speaks the legacy era only."""

from asking import SUMMARY_PROMPT, ask_by_push
from mcp import McpError
from mcp.server.fastmcp import FastMCP
from serve import serve

mcp = FastMCP("py1", log_level="WARNING")


async def ask_client(prompt, **options):
    return await ask_by_push(mcp.get_context(), McpError, prompt, **options)


@mcp.tool()
def echo(text: str) -> str:
    return text


@mcp.tool()
async def ask(prompt: str, times: int = 1, related: bool = False) -> str:
    return await ask_client(prompt, times=times, related=related)


@mcp.tool()
async def confirm_and_ask(prompt: str) -> str:
    return await ask_client(prompt, confirm=True)


@mcp.prompt()
async def draft(prompt: str) -> str:
    return await ask_client(prompt)


@mcp.resource("note://summary")
async def summary() -> str:
    return await ask_client(SUMMARY_PROMPT)


serve(mcp)
