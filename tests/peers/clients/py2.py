"""A client on version 2 of the Python SDK, which speaks both eras."""

from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters
from mcp.types import CreateMessageResult, ElicitResult, TextContent
from runner import MODES, Connection, outcome, run, text_of


@asynccontextmanager
async def connect(case):
    async def on_form(_, form):
        return ElicitResult(**case.fill(form.message, form.requested_schema))

    async def on_sampling(_, asked):
        text = f"own answer to {asked.messages[-1].content.text}, in {asked.max_tokens} tokens"
        return CreateMessageResult(role="assistant", content=TextContent(text=text), model="own")

    async def call_tool(name, arguments):
        result = await client.call_tool(name, arguments)
        return outcome(text_of(result.content), result.is_error)

    async with Client(
        case.url or StdioServerParameters(**case.process),
        mode=MODES[case.era],
        elicitation_callback=case.elicit and on_form,
        sampling_callback=on_sampling if case.samples else None,
    ) as client:
        tools = (await client.list_tools()).tools
        yield Connection(client.protocol_version, tools, call_tool, client)


run(connect)
