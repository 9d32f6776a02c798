"""LangChain, set up by the environment alone. Prints a text and a stream for each provider."""

import json

from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI

MODELS = {
    "openai": ChatOpenAI(model="gpt-6-luna"),
    "anthropic": ChatAnthropic(model="claude-haiku-5-5"),
    "google": ChatGoogleGenerativeAI(model="gemini-3.8-flash"),
}


def scenes(model):
    streamed = "".join(chunk.text for chunk in model.stream("Again?"))
    return [model.invoke("The capital?").text, streamed]


print(json.dumps({name: scenes(model) for name, model in MODELS.items()}))
