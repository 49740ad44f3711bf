/** A runner's log, as one stream across any number of calls. */
import { type Connection, Retry } from "./connection.js";
import { TimedOut } from "./errors.js";
import * as api from "./generated/index.torpor.v1.js";
import { Event, type EventKind } from "./values.js";

const STEADY_MS = 1000;

export interface WaitOptions {
  /** After this long, the wait throws TimedOut. */
  timeoutMs?: number;
  /** Ends the wait, which throws the signal's reason. */
  signal?: AbortSignal;
}

export interface EventOptions extends WaitOptions {
  kinds?: readonly EventKind[];
  /** Start at the last this many. */
  tail?: number;
  /** Wait for more at the end. */
  follow?: boolean;
}

export async function* readEvents(
  connection: Connection,
  request: api.ReadLogRequest,
  deadline: number | undefined,
  signal: AbortSignal | undefined,
): AsyncGenerator<Event, void> {
  let retry = new Retry(connection, connection.retryForMs);
  let wasServed = false;
  for (;;) {
    signal?.throwIfAborted();
    if (deadline !== undefined && Date.now() >= deadline) {
      throw new TimedOut(`the time to wait for the log of ${request.name} is over`);
    }
    let answeredAt: number | undefined;
    try {
      for await (const response of connection.read(api.TorporService.readLog, [request], { deadline, signal })) {
        request = { ...request, fromSeq: response.nextSeq, tail: 0 };
        if (response.events.length || !wasServed) retry = new Retry(connection, connection.resumeForMs);
        wasServed = true;
        answeredAt ??= performance.now();
        for (const event of response.events) yield new Event(event);
      }
      return;
    } catch (error) {
      // A stream that fails as soon as it is opened, again and again, makes no progress.
      if (answeredAt && performance.now() > answeredAt + STEADY_MS)
        retry = new Retry(connection, connection.resumeForMs);
      await retry.after(error);
    }
  }
}
