"""The official Python SDKs, set up by the environment alone. Prints what each scene gave."""

import json

import anthropic
import openai
from google import genai
from pydantic import BaseModel

QUESTION, BANNED = "The capital?", "osprey"
gpt, claude, gemini = openai.OpenAI(), anthropic.Anthropic(), genai.Client()


class Place(BaseModel):
    city: str


def weather(city: str) -> str:
    """The weather."""
    return f"sunny in {city}"


def user(text):
    return [{"role": "user", "content": text}]


def refusal(ask):
    try:
        ask(BANNED)
    except openai.APIStatusError as error:
        return [error.status_code, error.body["message"]]
    except anthropic.APIStatusError as error:
        return [error.status_code, error.body["error"]["message"]]
    except genai.errors.APIError as error:
        return [error.code, error.message]


def chat():
    api, model = gpt.chat.completions, "anthropic"

    def ask(text):
        return api.create(model=model, messages=user(text)).choices[0].message.content

    def stream(messages, **more):
        with api.stream(model=model, messages=messages, **more) as events:
            return events.get_final_completion().choices[0].message

    def tools():
        offered = [openai.pydantic_function_tool(Place, name="weather")]
        messages = [*user(QUESTION), calls := stream(user(QUESTION), tools=offered)]
        for call in calls.tool_calls:
            result = weather(call.function.parsed_arguments.city)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return stream(messages, tools=offered).content

    parsed = api.parse(model=model, messages=user(QUESTION), response_format=Place)
    return {
        "text": ask(QUESTION),
        "stream": stream(user(QUESTION)).content,
        "structured": parsed.choices[0].message.parsed.city,
        "tools": tools(),
        "refusal": refusal(ask),
        "models": next(iter(gpt.models.list())).id,
    }


def responses():
    api, model = gpt.responses, "gemini"

    def ask(text):
        return api.create(model=model, input=text).output_text

    def stream(items, **more):
        with api.stream(model=model, input=items, **more) as events:
            return events.get_final_response()

    def tools():
        offered = [openai.pydantic_function_tool(Place, name="weather")]
        calls = stream(QUESTION, tools=offered).output
        results = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": weather(call.parsed_arguments.city),
            }
            for call in calls
        ]
        return stream([*user(QUESTION), *calls, *results], tools=offered).output_text

    return {
        "text": ask(QUESTION),
        "stream": stream(QUESTION).output_text,
        "structured": api.parse(model=model, input=QUESTION, text_format=Place).output_parsed.city,
        "tools": tools(),
        "refusal": refusal(ask),
        "models": gpt.models.retrieve("openai").id,
    }


def messages():
    fixed = {"model": "responses", "max_tokens": 99}

    def ask(text):
        return claude.messages.create(**fixed, messages=user(text)).content[0].text

    with claude.messages.stream(**fixed, messages=user(QUESTION)) as events:
        streamed = events.get_final_text()
    parsed = claude.messages.parse(**fixed, messages=user(QUESTION), output_format=Place)
    runner = claude.beta.messages.tool_runner(
        **fixed, messages=user(QUESTION), tools=[anthropic.beta_tool(weather)], stream=True
    )
    return {
        "text": ask(QUESTION),
        "stream": streamed,
        "structured": parsed.parsed_output.city,
        "tools": runner.until_done().content[0].text,
        "refusal": refusal(ask),
        "models": next(iter(claude.models.list())).id,
    }


def generate_content():
    def ask(text, **config):
        return gemini.models.generate_content(model="openai", contents=text, config=config)

    chunks = gemini.models.generate_content_stream(model="openai", contents=QUESTION)
    structured = ask(QUESTION, response_mime_type="application/json", response_schema=Place)
    return {
        "text": ask(QUESTION).text,
        "stream": "".join(chunk.text for chunk in chunks),
        "structured": structured.parsed.city,
        "tools": ask(QUESTION, tools=[weather]).text,
        "refusal": refusal(ask),
        "models": gemini.models.list()[0].display_name,
    }


results = {scenes.__name__: scenes() for scenes in [chat, responses, messages, generate_content]}
results["counts"] = [
    gpt.responses.input_tokens.count(model="any", input="Count this").input_tokens,
    claude.messages.count_tokens(model="any", messages=user("Count this")).input_tokens,
    gemini.models.count_tokens(model="any", contents="Count this").total_tokens,
]
results["embeddings"] = [
    gpt.embeddings.create(model="text-embedding-3-small", input="Paris").data[0].embedding,
    gemini.models.embed_content(model="vectors", contents="Paris").embeddings[0].values,
]
print(json.dumps(results))
