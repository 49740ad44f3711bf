// A coding agent. An input is a request from its user, and its state is the conversation with the model.
// docs/tutorial.md says how to run it.
import Anthropic from "@anthropic-ai/sdk";
import { TOOLS, describeCall, useTool } from "./tools.mjs";
import { run } from "./torpor-runner.mjs";

/** @typedef {{role: "user" | "assistant", content: Anthropic.ContentBlockParam[]}} Message */
/** @typedef {import("./torpor-runner.mjs").Turn<{messages: Message[]}>} Turn */

const MODEL = process.env.CODER_MODEL ?? "";
if (!MODEL) throw new Error("CODER_MODEL is not set: name a model in the template's env");

const MAX_STEPS = 100;
const MAX_TOKENS = 32_000;
const SYSTEM = `You are a coding agent on a Linux machine of your own. The user's files are in /workspace.
Look before you change anything, check your work by running it, and end with a short account of what you did.
Files last from one request to the next; processes may not. Most of the network is closed to you.`;
const INTERRUPTED = "This call was interrupted. It may be done, half done, not begun or still running: check before you repeat it.";

// The key that the client finds in ANTHROPIC_API_KEY is a placeholder. The bridge puts in the real one.
const client = new Anthropic();

/** Streams the reply's text, a line to an output. @param {Turn} turn */
async function askModel(turn) {
  const stream = client.messages.stream(
    {
      model: MODEL,
      max_tokens: MAX_TOKENS,
      system: SYSTEM,
      tools: TOOLS,
      messages: turn.state.messages,
      cache_control: { type: "ephemeral" },
    },
    { signal: turn.signal },
  );
  let rest = "";
  for await (const event of stream) {
    if (event.type === "content_block_delta" && event.delta.type === "text_delta") {
      const lines = (rest + event.delta.text).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) turn.output(line);
    } else if (event.type === "content_block_stop" && rest) {
      turn.output(rest);
      rest = "";
    }
  }
  return stream.finalMessage();
}

/**
 * The API refuses a conversation with a call that has no result. So each call is saved with a result that says it was
 * interrupted, which the real one then replaces: wherever the turn stops, the saved conversation can go on.
 * @param {Turn} turn @param {Anthropic.ToolUseBlock[]} calls
 */
async function answerCalls(turn, calls) {
  /** @type {Anthropic.ToolResultBlockParam[]} */
  const results = calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: INTERRUPTED, is_error: true }));
  turn.state.messages.push({ role: "user", content: results });
  await turn.save();
  for (const [index, call] of calls.entries()) {
    turn.signal.throwIfAborted();
    turn.output(describeCall(call));
    Object.assign(results[index], await useTool(call, turn.signal));
    await turn.save();
  }
}

/** A turn that was stopped has left a message of the user's at the end. @param {Message[]} messages @param {string} text */
function addRequest(messages, text) {
  if (messages.at(-1)?.role !== "user") messages.push({ role: "user", content: [] });
  messages[messages.length - 1].content.push({ type: "text", text });
}

/** @param {Turn} turn */
async function handle(turn) {
  const request = turn.text.trim();
  if (!request) throw new Error("the request is empty");
  if (request === "/clear") {
    turn.state.messages = [];
    return "[the conversation is forgotten; the files stay]";
  }
  // The request is not saved until it has a reply, so one that the API refuses does not stay in the conversation.
  if (!turn.resumed) addRequest(turn.state.messages, request);

  for (let step = 0; step < MAX_STEPS; step++) {
    const { content, stop_reason: ending } = await askModel(turn);
    // A call in a reply that was cut short may lack part of its input. The API takes no blank text back.
    const blocks = content.filter((block) =>
      block.type === "tool_use" ? ending === "tool_use" : block.type !== "text" || block.text.trim());
    const calls = blocks.filter((block) => block.type === "tool_use");
    if (calls.length || blocks.some((block) => block.type === "text")) {
      turn.state.messages.push({ role: "assistant", content: blocks });
    }
    if (!calls.length) return ending === "end_turn" ? null : `[the model stopped early: ${ending}]`;
    await answerCalls(turn, calls);
  }
  return `[stopped after ${MAX_STEPS} steps; send a message to go on]`;
}

// With syncDisk, not even the loss of a node leaves the conversation ahead of the files that it speaks of.
await run(handle, { messages: [] }, { syncDisk: true });
