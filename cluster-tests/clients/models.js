// Asks a model through the official clients, set up with nothing but a base URL.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const question = { model: "mock", max_tokens: 64, messages: [{ role: "user", content: "Hello" }] };
const anthropic = () => new Anthropic({ baseURL: "https://anthropic.api.test" }).messages;
const openai = () => new OpenAI({ baseURL: "https://openai.api.test/v1" }).chat.completions;

const ways = {
  anthropic: async () => (await anthropic().create(question)).content[0].text,
  "anthropic-stream": () => anthropic().stream(question).finalText(),
  openai: async () => (await openai().create(question)).choices[0].message.content,
  "openai-stream": () => openai().stream({ ...question, stream_options: { include_usage: true } }).finalContent(),
  "openai-stream-uncounted": () => openai().stream(question).finalContent(),
};

for (const way of process.argv.slice(2)) {
  console.log(await ways[way]().catch((error) => `${error.constructor.name}: ${error.message}`));
}
