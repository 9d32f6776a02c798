"""A server on version 1 of the Python SDK that lets the model call a tool while it samples."""

from asking import MAX_TOKENS, messages
from mcp.server.fastmcp import FastMCP
from mcp.types import SamplingMessage, TextContent, Tool, ToolResultContent
from serve import serve

WEATHER = Tool(name="weather", inputSchema={"type": "object"})

mcp = FastMCP("tool-loop", log_level="WARNING")


def run(call):
    report = TextContent(type="text", text=f"sunny in {call.input['city']}")
    return ToolResultContent(type="tool_result", toolUseId=call.id, content=[report])


@mcp.tool()
async def forecast() -> str:
    session, history = mcp.get_context().session, messages("Weather?")
    while True:
        answer = await session.create_message(history, max_tokens=MAX_TOKENS, tools=[WEATHER])
        if answer.stopReason != "toolUse":
            return answer.content.text
        results = [run(call) for call in answer.content_as_list]
        history.append(SamplingMessage(role="assistant", content=answer.content))
        history.append(SamplingMessage(role="user", content=results))


serve(mcp)
