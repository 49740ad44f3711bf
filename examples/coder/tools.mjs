// What the model can do. The sandbox is the only guard, so a tool may touch anything in it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {import("@anthropic-ai/sdk").Anthropic.ToolUseBlock} Call */
/** @typedef {(input: Record<string, string>, signal: AbortSignal) => Promise<string>} Action */

const RESULT_BYTES = 50_000;
const COMMAND_SECONDS = 600;
const DRAIN_MS = 200;

/** @type {Action} */
async function shell({ command }, signal) {
  // timeout passes the abort's SIGTERM on to all that the command has started.
  const child = spawn("timeout", ["--verbose", "--kill-after=2", `${COMMAND_SECONDS}`, "bash", "-c", command], {
    stdio: ["ignore", "pipe", "pipe"],
    signal,
  });
  let tail = Buffer.alloc(0);
  let total = 0;
  for (const pipe of [child.stdout, child.stderr]) {
    pipe.on("data", (chunk) => {
      total += chunk.length;
      tail = Buffer.concat([tail, chunk]).subarray(-RESULT_BYTES);
    });
  }
  const closed = new Promise((resolve) => child.on("close", resolve));
  const [status, killer] = await once(child, "exit");
  // A process that is left in the background keeps the pipes open.
  await Promise.race([closed, sleep(DRAIN_MS)]);
  const cut = total > tail.length ? `[the first ${total - tail.length} bytes are left out]\n` : "";
  return `${cut}${tail}[${killer ? `killed by ${killer}` : `exit status ${status}`}]`;
}

/** @type {Action} */
async function read({ path }, signal) {
  const content = await buffer(createReadStream(path, { end: RESULT_BYTES, signal }));
  if (content.length <= RESULT_BYTES) return content.toString() || "[the file is empty]";
  return `${content.subarray(0, RESULT_BYTES)}\n[cut at ${RESULT_BYTES} bytes: read the rest with the shell]`;
}

/** @type {Action} */
async function write({ path, content }) {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, content);
  return `[wrote ${Buffer.byteLength(content)} bytes]`;
}

/** Every field is a string, and required. */
const KIT = [
  {
    name: "shell",
    description: `Runs a bash command in /workspace, for at most ${COMMAND_SECONDS} seconds. Gives its output and exit status.`,
    fields: ["command"],
    action: shell,
  },
  { name: "read_file", description: "Gives the text of a file.", fields: ["path"], action: read },
  {
    name: "write_file",
    description: "Creates or replaces a file, and makes the folders above it.",
    fields: ["path", "content"],
    action: write,
  },
];

/** @type {import("@anthropic-ai/sdk").Anthropic.Tool[]} */
export const TOOLS = KIT.map(({ name, description, fields }) => ({
  name,
  description,
  input_schema: {
    type: "object",
    properties: Object.fromEntries(fields.map((field) => [field, { type: "string" }])),
    required: fields,
  },
}));

/** One line for the user. @param {Call} call */
export function describeCall({ name, input }) {
  const { command, path } = /** @type {Record<string, unknown>} */ (input);
  return `> ${name} ${command ?? path ?? ""}`.split("\n")[0].trimEnd().slice(0, 200);
}

/** A failure is a result too, for the model to act on. It throws only when the signal aborts.
 * @param {Call} call @param {AbortSignal} signal */
export async function useTool(call, signal) {
  const input = /** @type {Record<string, string>} */ (call.input);
  try {
    const tool = KIT.find(({ name }) => name === call.name);
    if (!tool) throw new Error(`there is no tool "${call.name}"`);
    const missing = tool.fields.find((field) => typeof input[field] !== "string");
    if (missing) throw new Error(`"${missing}" must be a string`);
    return { content: await tool.action(input, signal), is_error: false };
  } catch (error) {
    signal.throwIfAborted();
    return { content: String(error), is_error: true };
  }
}
