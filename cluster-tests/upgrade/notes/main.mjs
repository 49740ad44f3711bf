// A runner on the Node runner library, written against the first release. It keeps each input as a note.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "./torpor-runner.mjs";

async function handle(turn) {
  turn.state.notes.push(turn.text);
  if (turn.text === "throw") throw new Error("no luck");
  if (turn.text === "block") {
    await turn.output("blocked");
    await sleep(600_000, null, { signal: turn.signal });
  }
  appendFileSync("notes", `${turn.text}\n`);
  return turn.state.notes.join(" ");
}

await run(handle, { notes: [] });
