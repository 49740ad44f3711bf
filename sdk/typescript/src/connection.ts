/** Calls that fail over between schedulers, and are repeated where that is safe. */
import { setTimeout as sleep } from "node:timers/promises";

import * as grpc from "@grpc/grpc-js";

import type { Config } from "./config.js";
import { RateLimited, TorporError, Unavailable } from "./errors.js";
import type * as api from "./generated/index.torpor.v1.js";
import { fromStatus } from "./status.js";
import { openStub } from "./stub.js";

const CONNECT_MS = 5000;
const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 500;

type Method<Request, Response> = grpc.MethodDefinition<Request, Response>;
type Requests<Request> = Iterable<Request> | AsyncIterable<Request>;

const asIs = (bytes: Buffer): Buffer => bytes;
const CHECK_HEALTH: Method<Buffer, Buffer> = {
  path: "/grpc.health.v1.Health/Check",
  requestStream: false,
  responseStream: false,
  requestSerialize: asIs,
  requestDeserialize: asIs,
  responseSerialize: asIs,
  responseDeserialize: asIs,
};

export interface Attempt {
  /** The call is safe to send again after UNAVAILABLE. */
  repeat?: boolean;
  signal?: AbortSignal;
  /** In milliseconds since 1970. */
  deadline?: number;
}

/** The pauses between the attempts at one call. */
export class Retry {
  #failures = 0;
  #deadline = 0;
  #pauseMs = FIRST_PAUSE_MS;

  constructor(
    private readonly connection: Connection,
    private readonly patienceMs: number,
    private readonly repeat = true,
  ) {}

  /** Throws the error, unless another attempt is to follow. Each scheduler gets one at least. */
  async after(error: unknown): Promise<void> {
    // The rate limit refuses a call before it has any effect.
    if (!(error instanceof RateLimited || (this.repeat && error instanceof Unavailable))) throw error;
    this.#deadline ||= performance.now() + this.patienceMs;
    const hasUntried = error instanceof Unavailable && ++this.#failures < this.connection.endpoints.length;
    if (performance.now() >= this.#deadline && !hasUntried) throw error;
    await sleep((this.#pauseMs * (1 + Math.random())) / 2);
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS);
  }
}

/** Writes one request at a time, and stops if the call ends. */
async function feed<Request>(call: grpc.ClientWritableStream<Request>, requests: Requests<Request>): Promise<void> {
  let hasEnded = false;
  let goOn = (): void => {};
  call.once("status", () => {
    hasEnded = true;
    goOn();
  });
  for await (const request of requests) {
    if (hasEnded) return;
    if (!call.write(request)) await new Promise<void>((resolve) => call.once("drain", (goOn = resolve)));
  }
  call.end();
}

export class Connection {
  readonly endpoints: readonly string[];
  #current = 0;
  #isClosed = false;
  readonly #stubs: api.TorporClient[];
  readonly #streams = new Set<{ cancel(): void }>();

  constructor(
    { endpoints, ca, token }: Config,
    readonly retryForMs: number,
    readonly resumeForMs: number,
  ) {
    this.endpoints = endpoints;
    this.#stubs = endpoints.map((endpoint) => openStub(endpoint, ca, token));
  }

  get stub(): api.TorporClient {
    return this.#stubs[this.#current];
  }

  close(): void {
    this.#isClosed = true;
    for (const stream of this.#streams) stream.cancel();
    for (const stub of this.#stubs) stub.close();
  }

  /** grpc-js would wait for ever on a server that accepts a connection and then says nothing. */
  async #connect(index: number): Promise<api.TorporClient> {
    const channel = this.#stubs[index].getChannel();
    const deadline = Date.now() + CONNECT_MS;
    while (!this.#isClosed) {
      const state = channel.getConnectivityState(true);
      if (state === grpc.connectivityState.READY || state === grpc.connectivityState.TRANSIENT_FAILURE) {
        return this.#stubs[index];
      }
      if (await new Promise((resolve) => channel.watchConnectivityState(state, deadline, resolve))) {
        throw this.#failOver(index, new Unavailable(`call ${this.endpoints[index]}: it does not answer`));
      }
    }
    throw new TorporError("the client is closed");
  }

  #failOver(index: number, error: TorporError): TorporError {
    if (error instanceof Unavailable && this.#current === index) this.#current = (index + 1) % this.#stubs.length;
    return error;
  }

  #explain(index: number, status: grpc.ServiceError): TorporError {
    if (this.#isClosed) return new TorporError("the client is closed");
    return this.#failOver(index, fromStatus(status, this.endpoints[index]));
  }

  async #retrying<T>(repeat: boolean, attempt: () => Promise<T>): Promise<T> {
    for (const retry = new Retry(this, this.retryForMs, repeat); ;) {
      try {
        return await attempt();
      } catch (error) {
        await retry.after(error);
      }
    }
  }

  call<Request, Response>(method: Method<Request, Response>, request: Request, repeat: boolean): Promise<Response> {
    return this.#retrying(repeat, async () => {
      const index = this.#current;
      const stub = await this.#connect(index);
      return new Promise((resolve, reject) => {
        stub.makeUnaryRequest(
          method.path,
          method.requestSerialize,
          method.responseDeserialize,
          request,
          (status, response) => (status ? reject(this.#explain(index, status)) : resolve(response as Response)),
        );
      });
    });
  }

  /** Goes ahead of a call that is not repeated, and so cannot look for one that answers. */
  async findScheduler(): Promise<void> {
    await this.call(CHECK_HEALTH, Buffer.alloc(0), true);
  }

  /** A call with a stream of requests, which is made anew for each attempt. */
  write<Request, Response>(
    method: Method<Request, Response>,
    requests: () => Requests<Request>,
    repeat: boolean,
  ): Promise<Response> {
    return this.#retrying(repeat, async () => {
      const index = this.#current;
      const stub = await this.#connect(index);
      return new Promise((resolve, reject) => {
        let isGivenUp = false;
        const call = stub.makeClientStreamRequest(
          method.path,
          method.requestSerialize,
          method.responseDeserialize,
          (status, response) => {
            this.#streams.delete(call);
            if (!isGivenUp) status ? reject(this.#explain(index, status)) : resolve(response as Response);
          },
        );
        this.#streams.add(call);
        feed(call, requests()).catch((error) => {
          isGivenUp = true;
          call.cancel();
          reject(error);
        });
      });
    });
  }

  /** The responses of one attempt. Leaving the iteration cancels the call. */
  async *read<Request, Response>(
    { path, requestStream, requestSerialize, responseDeserialize }: Method<Request, Response>,
    requests: readonly Request[],
    { signal, deadline }: Attempt = {},
  ): AsyncGenerator<Response, void> {
    const index = this.#current;
    const stub = await this.#connect(index);
    signal?.throwIfAborted();
    let call: grpc.ClientReadableStream<Response>;
    if (requestStream) {
      const duplex = stub.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, { deadline });
      for (const request of requests) duplex.write(request);
      call = duplex.end();
    } else {
      call = stub.makeServerStreamRequest(path, requestSerialize, responseDeserialize, requests[0], { deadline });
    }
    const cancel = (): void => call.cancel();
    call.on("error", () => {}); // A call that is cancelled reports that when the iteration is over.
    signal?.addEventListener("abort", cancel);
    this.#streams.add(call);
    try {
      yield* call;
    } catch (status) {
      signal?.throwIfAborted();
      throw this.#explain(index, status as grpc.ServiceError);
    } finally {
      this.#streams.delete(call);
      signal?.removeEventListener("abort", cancel);
      cancel();
    }
  }

  /** For a call whose first response only says that it has begun. That one is taken. */
  open<Request, Response>(
    method: Method<Request, Response>,
    requests: readonly Request[],
    attempt: Attempt,
  ): Promise<AsyncGenerator<Response, void>> {
    return this.#retrying(attempt.repeat ?? false, async () => {
      const responses = this.read(method, requests, attempt);
      await responses.next();
      return responses;
    });
  }

  /** All responses of a call that only reads. After a failure it begins again. */
  gather<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response[]> {
    return this.#retrying(true, async () => {
      const responses = [];
      for await (const response of this.read(method, [request])) responses.push(response);
      return responses;
    });
  }

  async pages<Request extends { pageToken: string }, Page extends { nextPageToken: string }>(
    method: Method<Request, Page>,
    request: Request,
  ): Promise<Page[]> {
    const pages: Page[] = [];
    do {
      pages.push(await this.call(method, { ...request, pageToken: pages.at(-1)?.nextPageToken ?? "" }, true));
    } while (pages.at(-1)?.nextPageToken);
    return pages;
  }
}
