"""Reads a JSON array of cases on stdin and prints their results; ../README.md has the format."""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

CASE_SECONDS = 60
CONCURRENT_CASES = 4
MODES = {"auto": "auto", "probe": "auto", "legacy": "legacy", "modern": "2026-07-28"}

# Every client imports this module, and the frameworks read these no sooner than on first use.
os.environ.update(
    FASTMCP_CHECK_FOR_UPDATES="off",
    FASTMCP_TELEMETRY_MODE="off",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)


@dataclass
class Case:
    url: str | None = None
    command: list[str] | None = None
    era: str = "auto"
    elicit: str | None = None
    samples: bool = False
    calls: list[dict] = field(default_factory=list)
    forms: list[str] = field(default_factory=list, init=False)

    @property
    def process(self):
        return {"command": self.command[0], "args": self.command[1:], "env": dict(os.environ)}

    def fill(self, message, schema):
        self.forms.append(message)
        if self.elicit != "accept":
            return {"action": self.elicit}
        fields = schema["properties"].items()
        content = {name: True for name, kind in fields if kind.get("type") == "boolean"}
        return {"action": "accept", "content": content}


@dataclass
class Connection:
    version: str | None
    tools: list
    call_tool: Callable[[str, dict], Awaitable[dict]]
    # The SDK's own session, for clients that also get prompts and read resources.
    session: object = None

    async def perform(self, call):
        arguments = call.get("arguments", {})
        if "tool" in call:
            return await self.call_tool(call["tool"], arguments)
        if "prompt" in call:
            prompt = await self.session.get_prompt(call["prompt"], arguments)
            return outcome(text_of(message.content for message in prompt.messages))
        return outcome(text_of((await self.session.read_resource(call["resource"])).contents))


def run(connect):
    """`connect(case)` is an async context manager that yields a Connection."""
    print(json.dumps(asyncio.run(run_cases(connect, json.load(sys.stdin)))))


def outcome(text, is_error=False):
    return {"isError": is_error, "text": text}


def text_of(blocks):
    return "\n".join(block.text for block in blocks if hasattr(block, "text"))


async def run_cases(connect, specs):
    slots = asyncio.Semaphore(CONCURRENT_CASES)

    async def bounded(spec):
        async with slots, asyncio.timeout(CASE_SECONDS):
            return await run_case(connect, Case(**spec))

    results = await asyncio.gather(*map(bounded, specs), return_exceptions=True)
    return [each if isinstance(each, dict) else {"error": describe(each)} for each in results]


async def run_case(connect, case):
    outcomes = []
    async with connect(case) as connection:
        for call in case.calls:
            try:
                outcomes.append(await connection.perform(call))
            except Exception as error:
                outcomes.append(outcome(describe(error), is_error=True))
    return {
        "protocolVersion": connection.version,
        "tools": [tool.name for tool in connection.tools],
        "calls": outcomes,
        "forms": case.forms,
    }


def describe(error):
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    return str(error) or type(error).__name__
