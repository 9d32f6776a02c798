"""Pydantic AI, set up by the environment alone. Prints a text and a stream for each provider."""

import json

from pydantic_ai import Agent

MODELS = {"openai": "gpt-6-luna", "anthropic": "claude-haiku-5-5", "google": "gemini-3.8-flash"}


def scenes(agent):
    return [agent.run_sync("The capital?").output, agent.run_stream_sync("Again?").get_output()]


print(json.dumps({name: scenes(Agent(f"{name}:{model}")) for name, model in MODELS.items()}))
