/** What a runner makes of one input. */
import { InputCancelled, InputError, InputFailed, InputSetAside, RunnerFailed } from "./errors.js";
import type { WaitOptions } from "./events.js";
import type { Runner } from "./runner.js";
import type { Event, Sent } from "./values.js";

/**
 * An iteration yields the outputs that are new, as they come, and throws an InputError if the input ends badly.
 * Leaving it stops the listening, and not the input.
 */
export class Reply implements AsyncIterable<Event> {
  readonly input: number;
  /** Those so far. */
  readonly outputs: Event[] = [];
  /** The command's status at the end, for `mode: per_input`. */
  exit: number | undefined;
  readonly #runner: Runner;
  readonly #deadline: number | undefined;
  readonly #signal: AbortSignal | undefined;
  #nextSeq: number;
  #status: string | undefined;

  constructor(runner: Runner, sent: Sent, { timeoutMs, signal }: WaitOptions) {
    this.input = sent.input;
    this.#runner = runner;
    this.#nextSeq = sent.fromSeq;
    this.#deadline = timeoutMs === undefined ? undefined : Date.now() + timeoutMs;
    this.#signal = signal;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Event, void> {
    let given = this.outputs.length;
    if (this.#status === undefined) {
      const events = this.#runner.events(this.#nextSeq, {
        kinds: ["output", "done", "system"],
        follow: true,
        timeoutMs: this.#deadline && this.#deadline - Date.now(),
        signal: this.#signal,
      });
      for await (const event of events) {
        if (event.kind === "system") await this.#checkStart(event);
        if (event.seq >= this.#nextSeq) this.#take(event); // Another iteration may be ahead.
        while (given < this.outputs.length) yield this.outputs[given++];
        if (this.#status !== undefined) break;
      }
    }
    if (this.#status !== "handled" || this.exit) throw this.#failure();
  }

  /** Waits for the end, and returns all outputs. */
  async wait(): Promise<Event[]> {
    for await (const _ of this);
    return this.outputs;
  }

  /** Waits for the end, and returns all outputs as one text. */
  async text(separator = "\n"): Promise<string> {
    const between = Buffer.from(separator);
    return Buffer.concat((await this.wait()).flatMap((output) => [between, output.data]).slice(1)).toString();
  }

  /** Stops the input. The reply then ends with InputCancelled. */
  async cancel(): Promise<void> {
    await this.#runner.cancel(this.input);
  }

  #take(event: Event): void {
    this.#nextSeq = event.seq + 1;
    if (event.input !== this.input) return;
    if (event.kind === "output") this.outputs.push(event);
    if (event.kind === "done") ({ status: this.#status, exit: this.exit } = JSON.parse(event.text));
  }

  async #checkStart(event: Event): Promise<void> {
    if (JSON.parse(event.text).event !== "failed") return;
    // With a key that was used before, the event may be an old one.
    const { name, state, problem } = await this.#runner.refresh();
    if (state === "failed") {
      throw new RunnerFailed(`runner "${name}" could not start: ${problem}; input ${this.input} waits for a wake`);
    }
  }

  #failure(): InputError {
    const failures: Record<string, [typeof InputError, string]> = {
      handled: [InputFailed, `has exited with status ${this.exit}`],
      cancelled: [InputCancelled, "was cancelled"],
      set_aside: [InputSetAside, "was set aside, as it keeps crashing the runner"],
    };
    const [kind, what] = failures[this.#status ?? ""] ?? [InputError, `has ended as ${this.#status}`];
    return new kind(`input ${this.input} of ${this.#runner.name} ${what}`, this.input, this.outputs, this.exit);
  }
}
