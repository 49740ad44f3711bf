// Makes a Torpor runner of a handler and a state. Copy this file beside your code: it needs only Node 18.
//
//     await run((turn) => `${turn.text} is message ${++turn.state.count}`, { count: 0 });
//
// Torpor's docs/tutorial.md has the reference, and the format in which the state is logged.
import { connect } from "node:net";

/**
 * The handling of one input.
 * @template State
 * @typedef {object} Turn
 * @property {number} input The input's number.
 * @property {Buffer} data
 * @property {string} text
 * @property {State} state As it was last committed. Change it, or replace it.
 * @property {boolean} resumed Whether the state is from a save() in an earlier try of this input.
 * @property {string | null} startReason In a process's first turn, why that was started: "woke", "recovered" and so on.
 * @property {AbortSignal} signal Aborts with a Stopped when the turn is to stop.
 * @property {(data: Output) => Promise<void>} output Sends an output now. Await it to keep to the log's pace.
 * @property {() => Promise<void>} save Commits the state, and resolves when that is durable. The turn goes on.
 */

/** @typedef {string | Uint8Array} Output */
/**
 * @template State
 * @typedef {(turn: Turn<State>) => Output | null | void | Promise<Output | null | void>} Handler
 */
/** @typedef {Record<string, any>} Line */
/** @typedef {[verb: string, path: (string | number)[], ...rest: any[]]} Change */

const FORMAT = 1;
const OUTPUT_BYTES = 512 * 1024;
// In base64, this many pieces and an output fit the 2 MiB of a line.
const PIECE_BYTES = 500 * 1024;
const PIECES_PER_COMMIT = 2;
const ERROR_CHARACTERS = 4000;
// A turn that is nearly over is better finished than repeated.
const SUSPEND_DELAY_MS = 500;

/** What a turn's signal aborts with. */
export class Stopped extends Error {
  /** @param {"cancel" | "suspend"} reason */
  constructor(reason) {
    super(reason);
    this.name = "Stopped";
    this.reason = reason;
  }
}

/**
 * Calls the handler for each input, for ever. What the handler returns is committed as an output, together with the
 * state and the acknowledgement; with `syncDisk`, also with a snapshot of the disk.
 * @template State
 * @param {Handler<State>} handler
 * @param {State} state That of a new runner. It must be JSON.
 * @param {{syncDisk?: boolean}} [options]
 * @returns {Promise<never>}
 */
export async function run(handler, state, { syncDisk = false } = {}) {
  const path = process.env.TORPOR_SOCKET;
  if (!path) die("TORPOR_SOCKET is not set: this program must be the `command` of a Torpor template");
  return new Runner(path, handler, encode(state), syncDisk).serve();
}

/** @param {unknown} problem @returns {never} */
function die(problem) {
  console.error(problem);
  process.exit(1);
}

// ---- Payloads

/** Refuses what JSON.stringify would lose without a word. @param {unknown} state */
function encode(state) {
  return JSON.stringify(state, function (key, value) {
    const original = this[key];
    const isPlain = typeof original === "object"
      ? original === null || [Object.prototype, Array.prototype, null].includes(Object.getPrototypeOf(original))
      : typeof original === "string" || typeof original === "boolean" || Number.isFinite(original) ||
        (original === undefined && key !== "" && !Array.isArray(this));
    if (isPlain) return value;
    const what = typeof original === "number" ? original : (original?.constructor?.name ?? typeof original);
    throw new TypeError(`the state is not JSON: it has ${what} at the key "${key}"`);
  });
}

/** @param {Line} line */
function payload(line) {
  return "data_b64" in line ? Buffer.from(line.data_b64, "base64") : Buffer.from(line.data);
}

/** @param {string} kind @param {Buffer} data @returns {Line} */
function event(kind, data) {
  return { kind, data_b64: data.toString("base64") };
}

/** @param {unknown} data */
function outputEvent(data) {
  if (typeof data !== "string" && !(data instanceof Uint8Array)) {
    throw new TypeError(`an output must be text or bytes, not ${typeof data}`);
  }
  const bytes = Buffer.from(data);
  if (bytes.length > OUTPUT_BYTES) {
    throw new RangeError(`an output has ${bytes.length} bytes, and the limit is 512 KiB: send it in parts`);
  }
  return event("output", bytes);
}

/** The protocol takes no empty error, and neither a NUL nor a lone surrogate in one. @param {unknown} error */
function describe(error) {
  return String(error).slice(0, ERROR_CHARACTERS).replace(/[\0\p{Surrogate}]/gu, "\ufffd") || "Error";
}

// ---- The state in the log

/** @param {unknown} a @param {unknown} b */
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** @param {unknown} value */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {any} old @param {any} next @param {Change[1]} path @returns {Generator<Change>} */
function* diff(old, next, path) {
  if (same(old, next)) return;
  if (typeof old === "string" && typeof next === "string" && next.startsWith(old)) {
    yield ["append", path, next.slice(old.length)];
  } else if (Array.isArray(old) && Array.isArray(next)) {
    let [oldEnd, nextEnd] = [old.length, next.length];
    while (oldEnd && nextEnd && same(old[oldEnd - 1], next[nextEnd - 1])) [oldEnd, nextEnd] = [oldEnd - 1, nextEnd - 1];
    const shared = Math.min(oldEnd, nextEnd);
    for (let index = 0; index < shared; index++) yield* diff(old[index], next[index], [...path, index]);
    if (oldEnd !== nextEnd) yield ["splice", path, shared, oldEnd - shared, next.slice(shared, nextEnd)];
  } else if (isObject(old) && isObject(next) && keepsOrder(old, next)) {
    for (const key of Object.keys(old)) if (!Object.hasOwn(next, key)) yield ["delete", [...path, key]];
    for (const [key, value] of Object.entries(next)) {
      if (Object.hasOwn(old, key)) yield* diff(old[key], value, [...path, key]);
      else yield ["set", [...path, key], value];
    }
  } else {
    yield ["set", path, next];
  }
}

/** @param {object} old @param {object} next */
function keepsOrder(old, next) {
  return same(Object.keys({ ...old, ...next }).filter((key) => Object.hasOwn(next, key)), Object.keys(next));
}

/** @param {unknown} state @param {Change[]} changes */
function patch(state, changes) {
  const top = [state];
  for (const [verb, path, ...rest] of changes) {
    const steps = [0, ...path];
    const key = steps[path.length];
    const holder = steps.slice(0, -1).reduce((/** @type {any} */ parent, step) => parent[step], top);
    if (verb === "delete") {
      delete holder[key];
      continue;
    }
    const old = holder[key];
    const value = verb === "set" ? rest[0]
      : verb === "append" ? old + rest[0]
      : old.slice(0, rest[0]).concat(rest[2], old.slice(rest[0] + rest[1]));
    // An assignment would take the key "__proto__" for the prototype.
    Object.defineProperty(holder, key, { value, writable: true, enumerable: true, configurable: true });
  }
  return top[0];
}

/** @param {Change[]} changes @param {string | null} openTurn */
function toPieces(changes, openTurn) {
  const data = Buffer.from(JSON.stringify({ torpor_runner: FORMAT, turn: openTurn, changes }));
  const count = Math.ceil(data.length / PIECE_BYTES);
  if (count === 1) return [data];
  return Array.from({ length: count }, (_, index) =>
    Buffer.concat([Buffer.from(`${index + 1}/${count} `), data.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES)]));
}

/** The committed state, and its form as checkpoints and deltas. */
class Journal {
  /** Empty until a state is committed. */
  text = "";
  /** @type {string | null} */
  openTurn = null;
  /** @type {unknown} */
  #replayed;
  /** @type {Buffer[]} */
  #pieces = [];
  #checkpointBytes = 0;
  #deltaBytes = 0;

  /** @param {Line} line */
  replay(line) {
    let data = payload(line);
    this.#count(line.kind, data.length);
    const head = data.toString("latin1", 0, 32);
    const piece = /^(\d+)\/(\d+) /.exec(head);
    if (piece) {
      // A first piece drops those of a record that a crash has cut short.
      this.#pieces.splice(Number(piece[1]) - 1, Infinity, data.subarray(piece[0].length));
      if (piece[1] !== piece[2]) return;
      data = Buffer.concat(this.#pieces);
    }
    const text = data.toString();
    if (!text.startsWith(`{"torpor_runner":${FORMAT},`)) {
      die(`event ${line.seq} holds a state that this runner library did not write`);
    }
    const record = JSON.parse(text);
    this.#replayed = patch(this.#replayed, record.changes);
    this.openTurn = record.turn;
  }

  endReplay() {
    this.text = JSON.stringify(this.#replayed) ?? "";
    [this.#replayed, this.#pieces] = [undefined, []];
  }

  /**
   * The events that lead to this state. It holds only once the last of them has landed.
   * @param {string} text @param {string | null} openTurn
   */
  record(text, openTurn) {
    if (text === this.text && openTurn === this.openTurn) return [];
    const state = JSON.parse(text);
    /** @type {Change[]} */
    const whole = [["set", [], state]];
    const delta = toPieces(this.text ? [...diff(JSON.parse(this.text), state, [])] : whole, openTurn);
    // Waiting until the deltas outweigh the last checkpoint keeps both the log and a replay linear.
    const isDue = delta.reduce((sum, piece) => sum + piece.length, this.#deltaBytes) > this.#checkpointBytes;
    const checkpoint = isDue && toPieces(whole, openTurn);
    // A checkpoint hides all before it, so its pieces must land in one commit.
    const pieces = checkpoint && checkpoint.length <= PIECES_PER_COMMIT ? checkpoint : delta;
    [this.text, this.openTurn] = [text, openTurn];
    return pieces.map((piece, index) => {
      const kind = pieces === checkpoint && index === 0 ? "checkpoint" : "delta";
      this.#count(kind, piece.length);
      return event(kind, piece);
    });
  }

  /** @param {string} kind @param {number} size */
  #count(kind, size) {
    if (kind === "checkpoint") [this.#checkpointBytes, this.#deltaBytes] = [size, 0];
    else this.#deltaBytes += size;
  }
}

// ---- The protocol

/** Only a line feed ends a line: node:readline may also take U+2028 for one, which JSON does not escape.
 * @param {import("node:net").Socket} socket */
async function* linesOf(socket) {
  let rest = "";
  for await (const chunk of socket.setEncoding("utf8")) {
    const lines = chunk.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield* lines;
  }
}

class Runner {
  #socket;
  #handler;
  #initial;
  #syncDisk;
  #journal = new Journal();
  /** @type {string | null} */
  #startReason = null;
  /** For each commit on its way, what to call when it has landed. @type {(() => void)[]} */
  #landings = [];

  /** @param {string} path @param {Handler<any>} handler @param {string} initial @param {boolean} syncDisk */
  constructor(path, handler, initial, syncDisk) {
    this.#socket = connect(path).on("error", die);
    this.#handler = handler;
    this.#initial = initial;
    this.#syncDisk = syncDisk;
  }

  /** @returns {Promise<never>} */
  async serve() {
    let [input, stopper, turnEnd] = [0, new AbortController(), Promise.resolve()];
    for await (const text of linesOf(this.#socket)) {
      const line = JSON.parse(text);
      if (line.type === "replay") {
        this.#journal.replay(line);
      } else if (line.type === "live") {
        this.#journal.endReplay();
        this.#startReason = line.reason;
        this.#say({ type: "ready" });
      } else if (line.type === "input") {
        [input, stopper] = [line.input, new AbortController()];
        turnEnd = this.#take(line, stopper.signal).catch(die);
      } else if (line.type === "cancel" && line.input === input) {
        stopper.abort(new Stopped("cancel"));
      } else if (line.type === "suspend") {
        const timer = setTimeout(() => stopper.abort(new Stopped("suspend")), SUSPEND_DELAY_MS);
        // Every turn has committed its own state.
        turnEnd.then(() => this.#say({ type: "suspended" })).then(() => clearTimeout(timer));
      } else if (line.type === "committed") {
        this.#landings.shift()?.();
      } else if (line.type === "error") {
        die(`Torpor has refused a line: ${line.message}`);
      }
    }
    die("Torpor has closed the connection");
  }

  /** @param {Line} line @param {AbortSignal} signal */
  async #take(line, signal) {
    const key = `${process.env.TORPOR_RUNNER}/${line.input}`; // A fork numbers its own inputs.
    const data = payload(line);
    let isOver = false;
    const checkOpen = () => {
      if (isOver) throw new Error(`the turn of input ${line.input} is over`);
    };
    /** @type {Turn<unknown>} */
    const turn = {
      input: line.input,
      data,
      text: data.toString(),
      state: JSON.parse(this.#journal.text || this.#initial),
      resumed: this.#journal.openTurn === key,
      startReason: this.#startReason,
      signal,
      output: (output) => {
        checkOpen();
        return this.#commit([outputEvent(output)]);
      },
      save: () => {
        checkOpen();
        return this.#commitState(encode(turn.state), key);
      },
    };
    this.#startReason = null;

    let text, outputs, failure;
    try {
      const reply = await this.#handler(turn);
      outputs = reply === undefined || reply === null ? [] : [outputEvent(reply)];
      text = encode(turn.state);
    } catch (error) {
      if (signal.reason?.reason === "suspend") return;
      text = this.#journal.text;
      if (!signal.aborted) {
        console.error(error);
        failure = describe(error);
        outputs = [outputEvent(`error: ${failure}`)];
      }
    } finally {
      isOver = true;
    }
    // An older node would refuse a commit with an error.
    this.#commitState(text, null, outputs, { ack: line.input, error: line.can_fail ? failure : undefined });
  }

  /** @param {string} text @param {string | null} openTurn @param {Line[]} [outputs] @param {Line} [ending] */
  #commitState(text, openTurn, outputs = [], ending = {}) {
    const events = this.#journal.record(text, openTurn);
    for (const early of events.slice(0, -PIECES_PER_COMMIT)) this.#commit([early]);
    return this.#commit([...events.slice(-PIECES_PER_COMMIT), ...outputs], { ...ending, sync_disk: this.#syncDisk });
  }

  /** @param {Line[]} events @param {Line} [fields] @returns {Promise<void>} */
  #commit(events, fields) {
    this.#say({ type: "commit", events, ...fields });
    return new Promise((resolve) => this.#landings.push(resolve));
  }

  /** @param {Line} line */
  #say(line) {
    this.#socket.write(`${JSON.stringify(line)}\n`);
  }
}
