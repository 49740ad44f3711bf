/** What a runner makes of one input. */
import { InputCancelled, InputError, InputFailed, InputSetAside, RunnerFailed } from "./errors.js";
import type { WaitOptions } from "./events.js";
import type { Runner } from "./runner.js";
import type { Event, Sent } from "./values.js";

export interface ReplyOptions extends WaitOptions {
  /** Is called with the outputs that the turn has abandoned, if it is interrupted and starts again. */
  onInterrupted?: (abandoned: Event[]) => unknown;
}

/**
 * An iteration yields the outputs that are new, as they come, and throws an InputError if the input ends badly.
 * Leaving it stops the listening, and not the input.
 */
export class Reply implements AsyncIterable<Event> {
  readonly input: number;
  /** Those so far. If the turn is interrupted and starts again, the ones that it has abandoned are removed. */
  readonly outputs: Event[] = [];
  /** The command's status at the end, for `mode: per_input`. */
  exit: number | undefined;
  readonly #runner: Runner;
  readonly #deadline: number | undefined;
  readonly #signal: AbortSignal | undefined;
  readonly #onInterrupted: ReplyOptions["onInterrupted"];
  #nextSeq: number;
  #yieldedSeq = 0;
  #status: string | undefined;
  #error: string | undefined;

  constructor(runner: Runner, sent: Sent, { timeoutMs, signal, onInterrupted }: ReplyOptions) {
    this.input = sent.input;
    this.#runner = runner;
    this.#nextSeq = sent.fromSeq;
    this.#deadline = timeoutMs === undefined ? undefined : Date.now() + timeoutMs;
    this.#signal = signal;
    this.#onInterrupted = onInterrupted;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Event, void> {
    for await (const output of this.#read()) {
      this.#yieldedSeq = Math.max(this.#yieldedSeq, output.seq);
      yield output;
    }
  }

  async *#read(): AsyncGenerator<Event, void> {
    let givenSeq = this.#nextSeq - 1;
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
        for (let output; (output = this.#outputAfter(givenSeq)); givenSeq = output.seq) yield output;
        if (this.#status !== undefined) break;
      }
    }
    if (this.#status !== "handled" || this.exit) throw this.#failure();
  }

  /** Waits for the end, and returns all outputs. */
  async wait(): Promise<Event[]> {
    for await (const _ of this.#read());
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

  #outputAfter(seq: number): Event | undefined {
    return this.outputs[this.#countBefore(seq + 1)];
  }

  #countBefore(seq: number): number {
    let count = this.outputs.length;
    while (count && this.outputs[count - 1].seq >= seq) count--;
    return count;
  }

  #abandon(fromSeq: number): void {
    const abandoned = this.outputs.splice(this.#countBefore(fromSeq));
    const yielded = abandoned.filter((output) => output.seq <= this.#yieldedSeq).length;
    if (this.#onInterrupted) {
      this.#onInterrupted(abandoned);
    } else if (yielded) {
      process.emitWarning(
        `input ${this.input} of ${this.#runner.name} was interrupted and starts again, so ${yielded} of the ` +
          "outputs so far no longer count; pass onInterrupted to ask()",
      );
    }
  }

  #take(event: Event): void {
    this.#nextSeq = event.seq + 1;
    if (event.input !== this.input) return;
    if (event.kind === "output") this.outputs.push(event);
    if (event.kind === "done") ({ status: this.#status, exit: this.exit, error: this.#error } = JSON.parse(event.text));
    if (event.kind === "system") {
      const fields = JSON.parse(event.text);
      if (fields.event === "interrupted") this.#abandon(fields.from_seq);
    }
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
      failed: [InputFailed, `has failed: ${this.#error}`],
      cancelled: [InputCancelled, "was cancelled"],
      set_aside: [InputSetAside, "was set aside, as it keeps crashing the runner"],
    };
    const [kind, what] = failures[this.#status ?? ""] ?? [InputError, `has ended as ${this.#status}`];
    return new kind(`input ${this.input} of ${this.#runner.name} ${what}`, this.input, this.outputs, this.exit);
  }
}
