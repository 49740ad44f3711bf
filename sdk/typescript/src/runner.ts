/** The handle of one runner. */
import { randomUUID } from "node:crypto";
import { stat } from "node:fs/promises";
import { posix } from "node:path";

import type { MethodDefinition } from "@grpc/grpc-js";

import type { Connection } from "./connection.js";
import { Download } from "./download.js";
import { InvalidArgument, NotFound, Unavailable } from "./errors.js";
import { type EventOptions, readEvents } from "./events.js";
import * as api from "./generated/index.torpor.v1.js";
import { Reply, type ReplyOptions } from "./reply.js";
import { chunks, uploadRequests } from "./upload.js";
import * as values from "./values.js";

export type Data = string | Uint8Array;

interface Keyed {
  /** Makes the call safe to repeat from another process. */
  key?: string;
}

interface AsUser {
  /** USER or USER:GROUP; by default the one that the runner runs as. */
  user?: string;
}

export interface ExecOptions extends AsUser {
  stdin?: Data;
  cwd?: string;
  env?: Record<string, string>;
  /** After this long the command is killed, and the result says so. */
  timeoutMs?: number;
  /** Kills the command; the call throws the signal's reason. */
  signal?: AbortSignal;
  /** Output that goes to a callback is not in the result. A promise holds the command back. */
  onStdout?: (data: Buffer) => unknown;
  onStderr?: (data: Buffer) => unknown;
}

const rpc = api.TorporService;
const REPEAT = true;
const ONCE = false;
const KIND_NUMBERS = new Map(
  [...values.EVENT_KINDS].filter(([number]) => number).map(([number, word]) => [word, number]),
);

export const newName = (): string => `runner-${randomUUID().slice(-12)}`;

/** With a caller's own key, a call that creates a runner also succeeds if an earlier call has done so. */
export async function exists(connection: Connection, name: string): Promise<boolean> {
  try {
    await connection.call(rpc.getRunner, api.GetRunnerRequest.create({ name }), REPEAT);
    return true;
  } catch (error) {
    if (error instanceof NotFound) return false;
    throw error;
  }
}

function bytes(data: Data): Buffer {
  return typeof data === "string" ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
}

function list(texts: string | readonly string[]): string[] {
  return typeof texts === "string" ? [texts] : [...texts];
}

/** To the API, zero means that there is none. */
function milliseconds(what: string, ms: number | undefined): bigint {
  if (ms === undefined) return 0n;
  if (!(ms >= 0 && ms < Infinity)) throw new InvalidArgument(`${what} must be a number from zero up, not ${ms}`);
  return BigInt(Math.max(Math.ceil(ms), 1));
}

/**
 * It stands for one runner, and not for a later one of the same name. `await using` deletes the runner only if the
 * call that gave this handle has created it.
 */
export class Runner implements AsyncDisposable {
  readonly name: string;
  readonly id: string;
  readonly #connection: Connection;
  readonly #isNew: boolean;
  #latest: api.Runner;

  constructor(connection: Connection, runner: api.Runner, { isNew = false } = {}) {
    this.name = runner.name;
    this.id = runner.id;
    this.#connection = connection;
    this.#isNew = isNew;
    this.#latest = runner;
  }

  /** What the last call has told of it. */
  get info(): values.RunnerInfo {
    return values.runnerInfo(this.#latest);
  }

  get #place(): string {
    return `${this.#latest.region}/${this.name}`;
  }

  get #address(): string {
    return `${this.#place}#${this.id}`;
  }

  async #change<Request, Response>(
    method: MethodDefinition<Request, Response>,
    request: NoInfer<Request>,
    repeat: boolean,
  ): Promise<Response> {
    if (!repeat) await this.#connection.findScheduler();
    return this.#connection.call(method, request, repeat);
  }

  #file(path: string, { user = "" }: AsUser): { name: string; user: string; path: Buffer } {
    return { name: this.#address, user, path: Buffer.from(path) };
  }

  // ---- Inbox and log

  /** Resolves once the input is durable. For 24 hours, the same `key` appends nothing. */
  async send(data: Data, { key }: Keyed = {}): Promise<values.Sent> {
    const request = { name: this.#address, data: bytes(data), idempotencyKey: key || randomUUID(), keyIsBrief: !key };
    const sent = await this.#connection.call(rpc.send, request, REPEAT);
    return { input: Number(sent.input), fromSeq: Number(sent.fromSeq) };
  }

  /** Sends, and gives the reply to come. With a `key` that was used, that is the first one's reply. */
  async ask(data: Data, options: Keyed & ReplyOptions = {}): Promise<Reply> {
    options.signal?.throwIfAborted();
    return new Reply(this, await this.send(data, options), options);
  }

  /** Stops an input, by default the oldest that has not ended, and gives its number. */
  async cancel(input = 0): Promise<number> {
    const hit = await this.#change(rpc.cancel, { name: this.#address, input: BigInt(input) }, ONCE);
    return Number(hit.input);
  }

  /** The log from a position, in order, with no gap and no duplicate. Reading never wakes the runner. */
  events(fromSeq = 1, options: EventOptions = {}): AsyncGenerator<values.Event, void> {
    const { tail, follow = false, timeoutMs, signal } = options;
    const kinds = list(options.kinds ?? []).map((word) => {
      const kind = KIND_NUMBERS.get(word);
      if (!kind) throw new InvalidArgument(`the kind "${word}" is not one of ${[...KIND_NUMBERS.keys()].join(", ")}`);
      return kind;
    });
    if (fromSeq < 0 || (tail !== undefined && tail < 1)) {
      throw new InvalidArgument("fromSeq cannot be negative, and tail must be at least 1");
    }
    const request = {
      name: this.#place,
      runnerId: this.id,
      fromSeq: BigInt(fromSeq),
      tail: tail ?? 0,
      kinds,
      follow,
    };
    return readEvents(this.#connection, request, timeoutMs === undefined ? undefined : Date.now() + timeoutMs, signal);
  }

  /** Sends an input later, once or again and again. */
  async createTimer(data: Data, options: Keyed & { afterMs?: number; everyMs?: number }): Promise<values.Timer> {
    const request = {
      name: this.#address,
      data: bytes(data),
      afterMs: milliseconds("afterMs", options.afterMs),
      everyMs: milliseconds("everyMs", options.everyMs),
      idempotencyKey: options.key || randomUUID(),
    };
    return values.timer(await this.#change(rpc.createTimer, request, REPEAT));
  }

  async timers(): Promise<values.Timer[]> {
    return (await this.#connection.call(rpc.listTimers, { name: this.#address }, REPEAT)).timers.map(values.timer);
  }

  async deleteTimer(id: number): Promise<void> {
    await this.#change(rpc.deleteTimer, { name: this.#address, id: BigInt(id) }, ONCE);
  }

  // ---- Commands and files

  /** Runs a text in `sh`, or a list as it is. A status other than zero is no error. */
  async exec(command: string | readonly string[], options: ExecOptions = {}): Promise<values.ExecResult> {
    const stdout: Buffer[] = [];
    const stderr: Buffer[] = [];
    const {
      env,
      user,
      signal,
      onStdout = (data) => stdout.push(data),
      onStderr = (data) => stderr.push(data),
    } = options;
    const start = api.ExecStart.create({
      name: this.#address,
      command: typeof command === "string" ? ["sh", "-c", command] : [...command],
      timeoutMs: milliseconds("timeoutMs", options.timeoutMs),
      folder: options.cwd,
      env,
      user,
    });
    const requests: api.ExecRequest[] = [{ start }, ...chunks(bytes(options.stdin ?? "")).map((stdin) => ({ stdin }))];
    await this.#connection.findScheduler();
    for await (const response of await this.#connection.open(rpc.exec, requests, { signal })) {
      if (response.stdout) await onStdout(response.stdout);
      if (response.stderr) await onStderr(response.stderr);
      if (response.exit) {
        const { status, timedOut, outOfMemory } = response.exit;
        return new values.ExecResult(status, Buffer.concat(stdout), Buffer.concat(stderr), timedOut, outOfMemory);
      }
    }
    throw new Unavailable("the command was cut off");
  }

  async readFile(path: string, options: AsUser = {}): Promise<Buffer> {
    const responses = await this.#connection.gather(
      rpc.readFile,
      api.ReadFileRequest.create(this.#file(path, options)),
    );
    return Buffer.concat(responses.flatMap((response) => response.parts.map((part) => part.data)));
  }

  /** Makes the folders above it. The file takes the place of an old one only once it is whole. */
  async writeFile(path: string, data: Data, options: AsUser = {}): Promise<void> {
    const [first, ...rest] = chunks(bytes(data)).map((chunk) => [{ data: chunk }]);
    const requests = [
      api.WriteFileRequest.create({ ...this.#file(path, options), parents: true, parts: first }),
      ...rest.map((parts) => api.WriteFileRequest.create({ parts })),
    ];
    requests[rest.length].end = true;
    await this.#connection.findScheduler();
    await this.#connection.write(rpc.writeFile, () => requests, ONCE);
  }

  /** Makes `path` a copy of a local file or folder. A folder is merged with one that exists. */
  async upload(local: string, path: string, options: AsUser = {}): Promise<void> {
    const status = await stat(local, { bigint: true });
    const first = api.WriteFileRequest.create({ ...this.#file(path, options), parents: true });
    await this.#connection.findScheduler();
    await this.#connection.write(rpc.writeFile, () => uploadRequests(local, status, first), ONCE);
  }

  /** The reverse of upload(). It writes nothing outside `local`, whatever the sandbox sends. */
  async download(path: string, local: string, options: AsUser = {}): Promise<void> {
    const request = api.ReadFileRequest.create({ ...this.#file(path, options), recursive: true });
    const download = await Download.to(local);
    try {
      for await (const { parts } of await this.#connection.open(rpc.readFile, [request], { repeat: true })) {
        await download.take(parts);
      }
      await download.finish();
    } finally {
      await download.close();
    }
  }

  /** What a folder holds, by name. */
  async listFiles(path = ".", options: AsUser = {}): Promise<values.FileInfo[]> {
    const files = (await this.#connection.gather(rpc.listFiles, this.#file(path, options))).flatMap(
      ({ files }) => files,
    );
    return files.sort((a, b) => a.path.compare(b.path)).map((file) => values.fileInfo(file, file.path.toString()));
  }

  /** Of a link, that itself. */
  async stat(path: string, options: AsUser = {}): Promise<values.FileInfo> {
    const file = await this.#connection.call(rpc.statFile, { ...this.#file(path, options), follow: false }, REPEAT);
    return values.fileInfo(file, posix.basename(path));
  }

  async makeFolder(path: string, options: AsUser = {}): Promise<void> {
    await this.#change(rpc.makeFolder, this.#file(path, options), ONCE);
  }

  async rename(path: string, newPath: string, options: AsUser = {}): Promise<void> {
    await this.#change(rpc.renameFile, { ...this.#file(path, options), newPath: Buffer.from(newPath) }, ONCE);
  }

  async remove(path: string, options: AsUser & { recursive?: boolean } = {}): Promise<void> {
    await this.#change(rpc.removeFile, { ...this.#file(path, options), recursive: options.recursive ?? false }, ONCE);
  }

  // ---- Lifecycle

  async refresh(): Promise<values.RunnerInfo> {
    this.#latest = await this.#connection.call(rpc.getRunner, { name: this.#address, withUse: false }, REPEAT);
    return this.info;
  }

  /** Waits for the current input, up to `deadlineMs`. Then it fails, or with `force` interrupts the input. */
  async hibernate({ force = false, deadlineMs }: { force?: boolean; deadlineMs?: number } = {}): Promise<void> {
    const request = { name: this.#address, force, deadlineMs: milliseconds("deadlineMs", deadlineMs) };
    this.#latest = await this.#change(rpc.hibernateRunner, request, REPEAT);
  }

  async wake(): Promise<void> {
    this.#latest = await this.#change(rpc.wakeRunner, { name: this.#address, node: "" }, REPEAT);
  }

  /** Stores the disk with the log's position, until that is deleted. */
  async snapshot({ key }: Keyed = {}): Promise<values.Snapshot> {
    const request = { name: this.#address, idempotencyKey: key || randomUUID() };
    return values.snapshot(await this.#change(rpc.createSnapshot, request, REPEAT));
  }

  /** Oldest first, with the automatic ones. */
  async snapshots(): Promise<values.Snapshot[]> {
    const pages = await this.#connection.pages(
      rpc.listSnapshots,
      api.ListSnapshotsRequest.create({ name: this.#address }),
    );
    return pages.flatMap((page) => page.snapshots.map(values.snapshot));
  }

  async deleteSnapshot(id: number): Promise<void> {
    await this.#change(rpc.deleteSnapshot, { name: this.#address, id: BigInt(id) }, ONCE);
  }

  /** A new runner with this one's disk and state, as they are now or were at a snapshot. */
  async fork(
    name = newName(),
    options: Keyed & { snapshot?: number; owner?: string; labels?: Record<string, string> } = {},
  ): Promise<Runner> {
    const request = api.ForkRunnerRequest.create({
      name: this.#address,
      newName: name,
      snapshot: BigInt(options.snapshot ?? 0),
      owner: options.owner,
      labels: options.labels,
      idempotencyKey: options.key || randomUUID(),
    });
    const isNew = !options.key || !(await exists(this.#connection, `${this.#latest.region}/${name}`));
    return new Runner(this.#connection, await this.#change(rpc.forkRunner, request, REPEAT), { isNew });
  }

  /** Gives the snapshot that holds what the runner had before. A rewind to that undoes this one. */
  async rewind(snapshot: number, { key }: Keyed = {}): Promise<number> {
    const request = { name: this.#address, snapshot: BigInt(snapshot), idempotencyKey: key || randomUUID() };
    this.#latest = await this.#change(rpc.rewindRunner, request, REPEAT);
    return Number(this.#latest.undoSnapshot);
  }

  /** Gives the rules of what the runner may reach, once any change is enforced. */
  async egress(
    change: { allow?: string | readonly string[]; remove?: string | readonly string[] } = {},
  ): Promise<string[]> {
    const request = { name: this.#address, allow: list(change.allow ?? []), remove: list(change.remove ?? []) };
    if (request.allow.length || request.remove.length)
      return (await this.#change(rpc.updateEgress, request, REPEAT)).rules;
    return (await this.#connection.call(rpc.getEgress, { name: request.name }, REPEAT)).rules;
  }

  /** With its disk, inbox and log. It is no error if it is gone. */
  async delete(): Promise<void> {
    await this.#connection.call(rpc.deleteRunnerInstance, { name: this.#place, id: this.id }, REPEAT);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#isNew) await this.delete();
  }
}
