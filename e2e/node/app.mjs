// Calls each SDK that the arguments name, and prints its answer or its error as JSON.
import { anthropic } from "@ai-sdk/anthropic";
import { createGoogle } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import { generateText, streamText } from "ai";
import OpenAI from "openai";

const model = "alias";
const messages = [{ role: "user", content: "Hi" }];
const options = { messages, maxOutputTokens: 16, maxRetries: 0 };
const generateAnswer = async (model) => (await generateText({ model, ...options })).text;

const clients = {
  "@anthropic-ai/sdk": async () =>
    (await new Anthropic().messages.create({ model, messages, max_tokens: 16 })).content.at(-1).text,
  openai: async () =>
    (await new OpenAI().chat.completions.create({ model, messages })).choices[0].message.content,
  "@google/genai": async () =>
    (await new GoogleGenAI({}).models.generateContent({ model, contents: "Hi" })).text,
  "@ai-sdk/anthropic": () => generateAnswer(anthropic(model)),
  "@ai-sdk/anthropic, streamed": () => streamText({ model: anthropic(model), ...options }).text,
  "@ai-sdk/openai": () => generateAnswer(openai(model)),
  // This provider reads no base URL from the environment.
  "@ai-sdk/google": () =>
    generateAnswer(createGoogle({ baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta` })(model)),
};

const results = {};
for (const name of process.argv.slice(2)) {
  try {
    results[name] = await clients[name]();
  } catch (error) {
    results[name] = String(error);
  }
}
console.log(JSON.stringify(results));
