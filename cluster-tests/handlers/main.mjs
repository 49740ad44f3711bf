// Takes the steps that an input lists, on the Node runner library. main.py does the same on Python's.
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "./torpor-runner.mjs";

const turns = [];

function firstTime(mark) {
  if (existsSync(mark)) return false;
  writeFileSync(mark, "");
  return true;
}

async function block(turn) {
  try {
    turn.output("blocked");
    await sleep(600_000, null, { signal: turn.signal });
  } catch (error) {
    turn.output(`stopped by ${turn.signal.reason.reason}`);
    throw error;
  }
}

async function handle(turn) {
  turns.push(turn);
  if (!turn.text.startsWith("[")) return turn.data;
  for (const [verb, ...words] of JSON.parse(turn.text)) {
    if (verb === "become") turn.state = words[0];
    else if (verb === "add") turn.state.items.push(words[0].repeat(words[1] ?? 1));
    else if (verb === "add-unless-resumed" && !turn.resumed) turn.state.items.push(words[0]);
    else if (verb === "add-a-set") turn.state.items.push(new Set([1]));
    else if (verb === "output") await turn.output(words[0].repeat(words[1]));
    else if (verb === "output-in-last-turn") turns.at(-2).output("late");
    else if (verb === "save") await turn.save();
    else if (verb === "throw") throw new Error(words[0]);
    else if (verb === "crash-once" && firstTime(words[0])) process.exit(1);
    else if (verb === "block-once" && firstTime(words[0])) await block(turn);
    else if (verb === "block-and-return") return block(turn).catch(() => "wound up");
    else if (verb === "reply") return words[0].repeat(words[1]);
    else if (verb === "sizes") return JSON.stringify(turn.state.items.map((item) => [item[0], item.length]));
    else if (verb === "about") return JSON.stringify([turn.input, turn.resumed, turn.startReason]);
  }
  return JSON.stringify(turn.state);
}

await run(handle, { items: [] }, { syncDisk: "SYNC_DISK" in process.env });
