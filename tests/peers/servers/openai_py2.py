"""A stdio server that has left sampling behind. It knows nothing of Sluice."""

import json

import openai
from mcp.server.mcpserver import MCPServer

server = MCPServer("direct")
provider = openai.AsyncOpenAI()


@server.tool()
async def ask(prompt: str, stream: bool = False, times: int = 1) -> str:
    return "\n".join([json.dumps(await complete(prompt, stream)) for _ in range(times)])


@server.tool()
async def models() -> str:
    return " ".join([model.id async for model in provider.models.list()])


async def complete(prompt, stream):
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}
    try:
        if stream:
            usage = {"include_usage": True}
            async with provider.chat.completions.stream(**request, stream_options=usage) as events:
                completion = await events.get_final_completion()
        else:
            completion = await provider.chat.completions.create(**request)
    except openai.APIStatusError as error:
        return [type(error).__name__, error.code]
    choice = completion.choices[0]
    return [choice.message.content, choice.finish_reason, completion.usage.total_tokens]


server.run()
