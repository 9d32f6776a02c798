"""Holds requests and replies to the types of each provider's official SDK. It calls no provider.

Reads `[{"provider", "request", "reply"}]` on stdin, and prints each one's fault, or null.
"""

import json
import sys
from collections.abc import Iterable
from functools import cache

from anthropic import types as anthropic
from anthropic.types import message_create_params
from google.genai import types as gemini
from ollama import _types as ollama
from openai.types import chat as openai
from openai.types.chat import completion_create_params
from openai.types.responses import Response, response_create_params
from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

# Ollama's server has these in api/types.go, and its Python SDK does not.
OLLAMA_SERVER_ONLY = {
    "truncate": bool,
    "shift": bool,
    "tool_call_id": str,
    "id": str,
    "prompt_eval_cached_count": int,
}


class GeminiRequest(BaseModel):
    """The SDK has a type for each member of the body, but none for the whole."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    contents: list[gemini.Content]
    system_instruction: gemini.Content
    generation_config: gemini.GenerationConfig
    tools: list[gemini.Tool] | None = None
    tool_config: gemini.ToolConfig | None = None


class OllamaRequest(ollama.ChatRequest):
    """Without the SDK's leave to pass any mapping in place of these."""

    messages: list[ollama.Message]
    options: ollama.Options


TYPES = {
    "openai": (completion_create_params.CompletionCreateParamsNonStreaming, openai.ChatCompletion),
    "responses": (response_create_params.ResponseCreateParamsNonStreaming, Response),
    "anthropic": (message_create_params.MessageCreateParamsNonStreaming, anthropic.Message),
    "gemini": (GeminiRequest, gemini.GenerateContentResponse),
    "ollama": (OllamaRequest, ollama.ChatResponse),
}
adapter = cache(TypeAdapter)


def as_ollama_sdk_has_it(value):
    if isinstance(value, list):
        return [as_ollama_sdk_has_it(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: [{"value": image} for image in item] if key == "images" else as_ollama_sdk_has_it(item)
        for key, item in value.items()
        if type(item) is not OLLAMA_SERVER_ONLY.get(key)
    }


def check_all_kept(given, validated):
    """Lists are validated only as they are read, and unknown members are then dropped."""
    if isinstance(validated, dict):
        if dropped := given.keys() - validated.keys():
            raise ValueError(f"unknown members {dropped}")
        for key, item in given.items():
            check_all_kept(item, validated[key])
    elif isinstance(given, list) and isinstance(validated, Iterable):
        for item, valid in zip(given, validated, strict=True):
            check_all_kept(item, valid)


def as_given_to_the_sdk(request):
    """For Bedrock and Vertex, Anthropic's SDK takes the model out and puts the version in."""
    if "anthropic_version" not in request:
        return request
    return {key: item for key, item in request.items() if key != "anthropic_version"} | {
        "model": "m"
    }


def fault(case):
    case["request"] = as_given_to_the_sdk(case["request"])
    try:
        for kind, body in zip(
            TYPES[case["provider"]], (case["request"], case["reply"]), strict=True
        ):
            body = as_ollama_sdk_has_it(body) if case["provider"] == "ollama" else body
            extra = "forbid" if issubclass(kind, BaseModel) else None
            check_all_kept(body, adapter(kind).validate_python(body, extra=extra))
    except ValueError as error:
        return str(error)
    return None


json.dump([fault(case) for case in json.load(sys.stdin)], sys.stdout)
