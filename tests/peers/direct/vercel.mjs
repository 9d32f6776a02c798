// The Vercel AI SDK. Prints, for each provider, a text, a stream, a tool loop and a second turn.
import { anthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

// This one reads no variable for its address.
const google = createGoogleGenerativeAI({ baseURL: process.env.GEMINI_API_BASE });
const weather = tool({ inputSchema: z.object({ city: z.string() }), execute: ({ city }) => `sunny in ${city}` });
const question = { role: "user", content: "The capital?" };

async function scenes(model) {
  const request = { model, messages: [question] };
  const first = await generateText(request);
  return [
    first.text,
    await streamText(request).text,
    await streamText({ ...request, tools: { weather }, stopWhen: stepCountIs(2) }).text,
    (await generateText({ model, messages: [question, ...first.response.messages, question] })).text,
  ];
}

const results = {
  openai: await scenes(openai("gemini")),
  anthropic: await scenes(anthropic("ollama")),
  google: await scenes(google("anthropic")),
};
console.log(JSON.stringify(results));
