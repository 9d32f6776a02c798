// The official TypeScript SDKs, set up by the environment alone. Prints what each scene gave.
import Anthropic from "@anthropic-ai/sdk";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { GoogleGenAI, Type } from "@google/genai";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [QUESTION, BANNED] = ["The capital?", "osprey"];
const [gpt, claude, gemini] = [new OpenAI(), new Anthropic(), new GoogleGenAI({})];
const Place = z.object({ city: z.string() });
const weather = ({ city }) => `sunny in ${city}`;
const user = (content) => [{ role: "user", content }];

/** Each SDK has the error's body in a place of its own. */
const refusal = (ask) =>
  ask(BANNED).catch(({ status, error, message }) => {
    const body = error ?? JSON.parse(message);
    return [status, (body.error ?? body).message];
  });

async function chat() {
  const [api, request] = [gpt.chat.completions, { model: "anthropic", messages: user(QUESTION) }];
  const ask = async (text) => (await api.create({ ...request, messages: user(text) })).choices[0].message.content;
  const parsed = await api.parse({ ...request, response_format: zodResponseFormat(Place, "place") });
  const tools = [zodFunction({ name: "weather", parameters: Place, function: weather })];
  return {
    text: await ask(QUESTION),
    stream: await api.stream(request).finalContent(),
    structured: parsed.choices[0].message.parsed.city,
    tools: await api.runTools({ ...request, tools, stream: true }).finalContent(),
    refusal: await refusal(ask),
    models: (await gpt.models.list()).data[0].id,
  };
}

async function responses() {
  const [api, request] = [gpt.responses, { model: "gemini", input: QUESTION }];
  const ask = async (input) => (await api.create({ ...request, input })).output_text;
  const parsed = await api.parse({ ...request, text: { format: zodTextFormat(Place, "place") } });
  const tools = [zodResponsesFunction({ name: "weather", parameters: Place })];
  const { output: calls } = await api.stream({ ...request, tools }).finalResponse();
  const results = calls.map(({ call_id, parsed_arguments }) => {
    return { type: "function_call_output", call_id, output: weather(parsed_arguments) };
  });
  return {
    text: await ask(QUESTION),
    stream: (await api.stream(request).finalResponse()).output[0].content[0].text,
    structured: parsed.output_parsed.city,
    tools: (await api.create({ ...request, tools, input: [...user(QUESTION), ...calls, ...results] })).output_text,
    refusal: await refusal(ask),
    models: (await gpt.models.retrieve("openai")).id,
  };
}

async function messages() {
  const request = { model: "responses", max_tokens: 99, messages: user(QUESTION) };
  const ask = async (text) => (await claude.messages.create({ ...request, messages: user(text) })).content[0].text;
  const parsed = await claude.messages.parse({ ...request, output_config: { format: zodOutputFormat(Place) } });
  const tools = [betaZodTool({ name: "weather", description: "The weather", inputSchema: Place, run: weather })];
  const runner = claude.beta.messages.toolRunner({ ...request, tools, stream: true });
  return {
    text: await ask(QUESTION),
    stream: await claude.messages.stream(request).finalText(),
    structured: parsed.parsed_output.city,
    tools: (await runner.runUntilDone()).content[0].text,
    refusal: await refusal(ask),
    models: (await claude.models.list()).data[0].id,
  };
}

async function generateContent() {
  const model = "openai";
  const ask = async (contents, config) => (await gemini.models.generateContent({ model, contents, config })).text;
  const place = { type: Type.OBJECT, properties: { city: { type: Type.STRING } } };
  const chunks = await Array.fromAsync(await gemini.models.generateContentStream({ model, contents: QUESTION }));
  const tools = [{ functionDeclarations: [{ name: "weather", parameters: place }] }];
  const session = gemini.chats.create({ model, config: { tools } });
  const { functionCalls } = await session.sendMessage({ message: QUESTION });
  const message = functionCalls.map(({ name, args }) => {
    return { functionResponse: { name, response: { output: weather(args) } } };
  });
  return {
    text: await ask(QUESTION),
    stream: chunks.map(({ text }) => text).join(""),
    structured: JSON.parse(await ask(QUESTION, { responseMimeType: "application/json", responseSchema: place })).city,
    tools: (await session.sendMessage({ message })).text,
    refusal: await refusal(ask),
    models: (await gemini.models.list()).page[0].displayName,
  };
}

const results = {
  chat: await chat(),
  responses: await responses(),
  messages: await messages(),
  generate_content: await generateContent(),
  counts: [
    (await gpt.responses.inputTokens.count({ model: "any", input: "Count this" })).input_tokens,
    (await claude.messages.countTokens({ model: "any", messages: user("Count this") })).input_tokens,
    (await gemini.models.countTokens({ model: "any", contents: "Count this" })).totalTokens,
  ],
  embeddings: [
    (await gpt.embeddings.create({ model: "text-embedding-3-small", input: "Paris" })).data[0].embedding,
    (await gemini.models.embedContent({ model: "vectors", contents: "Paris" })).embeddings[0].values,
  ],
};
console.log(JSON.stringify(results));
