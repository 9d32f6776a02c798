"""A whole openai-agents run, whose scripted model calls one tool and then does as envelopes say."""

import json
from contextlib import asynccontextmanager

from agents import Agent, Model, ModelResponse, Runner, Usage, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from runner import CASE_SECONDS, Connection, outcome, run

set_tracing_disabled(True)


class Scripted(Model):
    def __init__(self, tool, arguments):
        self.first_call = tool, arguments

    async def get_response(self, system_instructions, input, *_, **__):
        results = [item["output"] for item in input if item.get("type") == "function_call_output"]
        return ModelResponse([self.next_step(results)], Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError

    def next_step(self, results):
        if not results:
            return call(0, *self.first_call)
        last = results[-1]
        text = last if isinstance(last, str) else last[0]["text"]
        if "sluice_submit_answer" not in text:
            content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
            return ResponseOutputMessage(
                type="message", id="end", role="assistant", status="completed", content=content
            )
        envelope = json.loads(text.splitlines()[-1])
        answer = f"answer {len(results)} to {envelope['messages'][-1]['content']['text']}"
        return call(len(results), "sluice_submit_answer", {"id": envelope["id"], "text": answer})


def call(number, name, arguments):
    return ResponseFunctionToolCall(
        type="function_call", call_id=f"call-{number}", name=name, arguments=json.dumps(arguments)
    )


@asynccontextmanager
async def connect(case):
    async def call_tool(name, arguments):
        agent = Agent("scripted", model=Scripted(name, arguments), mcp_servers=[server])
        return outcome((await Runner.run(agent, "Go.")).final_output)

    server = MCPServerStreamableHttp(
        {"url": case.url, "timeout": CASE_SECONDS}, client_session_timeout_seconds=CASE_SECONDS
    )
    async with server:
        yield Connection(server.session.protocol_version, await server.list_tools(), call_tool)


run(connect)
