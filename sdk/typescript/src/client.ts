/** The way into a cluster. */
import { randomUUID } from "node:crypto";

import { pack } from "./bundle.js";
import { type Settings, load } from "./config.js";
import { Connection } from "./connection.js";
import { AlreadyExists, NotFound, Unavailable } from "./errors.js";
import * as api from "./generated/index.torpor.v1.js";
import { Runner, exists, newName } from "./runner.js";
import { type TemplateFields, makeTemplate } from "./template.js";
import { chunks } from "./upload.js";

export interface ClientOptions extends Settings {
  /** How long a call is tried while schedulers are unavailable; 10 s by default. */
  retryForMs?: number;
  /** The same for a log that was open; 120 s by default. */
  resumeForMs?: number;
}

export interface CreateOptions {
  template?: string;
  owner?: string;
  labels?: Record<string, string>;
}

const rpc = api.TorporService;

/** With no `endpoints`, it finds its config as the CLI does. */
export class Client implements Disposable {
  readonly #connection: Connection;

  constructor(options: ClientOptions = {}) {
    this.#connection = new Connection(load(options), options.retryForMs ?? 10_000, options.resumeForMs ?? 120_000);
  }

  /** The generated stub, with the token, for the scheduler that is in use. It retries nothing. */
  get stub(): api.TorporClient {
    return this.#connection.stub;
  }

  /** Ends all streams. Runners go on. */
  close(): void {
    this.#connection.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  /** Resolves once its sandbox is up. The name is NAME or REGION/NAME; with none, one is made up. */
  async create(name = newName(), options: CreateOptions & { key?: string } = {}): Promise<Runner> {
    const { template, owner, labels, key } = options;
    const slash = name.lastIndexOf("/");
    const request = api.CreateRunnerInstanceRequest.create({
      name: name.slice(slash + 1),
      region: name.slice(0, Math.max(slash, 0)) || (await this.#findHome()),
      idempotencyKey: key || randomUUID(),
      template,
      owner,
      labels,
    });
    const isNew = !key || !(await exists(this.#connection, name));
    const runner = await this.#connection.call(rpc.createRunnerInstance, request, true);
    return new Runner(this.#connection, runner, { isNew });
  }

  /** A create names its region, so that a repeat at another region's scheduler does not act there. */
  async #findHome(): Promise<string> {
    if (this.#connection.endpoints.length === 1) return "";
    const [local] = (await this.#connection.call(rpc.listRegions, { onlyLocal: true }, true)).regions;
    return local && !local.isClosed ? local.name : "";
  }

  /** It does not wake the runner. */
  async get(name: string): Promise<Runner> {
    return new Runner(this.#connection, await this.#connection.call(rpc.getRunner, { name, withUse: false }, true));
  }

  /** The options count only if the runner is new. */
  async getOrCreate(name: string, options: CreateOptions = {}): Promise<Runner> {
    try {
      return await this.get(name);
    } catch (error) {
      if (!(error instanceof NotFound)) throw error;
    }
    try {
      return await this.create(name, options);
    } catch (error) {
      if (!(error instanceof AlreadyExists)) throw error;
      return this.get(name);
    }
  }

  /** The runners that have all of these labels. A silent region is an error, or with `partial` a warning. */
  async list(options: { labels?: Record<string, string>; region?: string; partial?: boolean } = {}): Promise<Runner[]> {
    const { labels, region, partial } = options;
    const request = api.ListRunnersRequest.create({ labels, region, pageSize: 1000 });
    const pages = await this.#connection.pages(rpc.listRunners, request);
    const silent = pages.flatMap((page) => page.unansweredRegions);
    const problem = `the list lacks the runners of regions that do not answer: ${silent.join(", ")}`;
    if (silent.length && !partial) throw new Unavailable(problem);
    if (silent.length) process.emitWarning(problem);
    return pages.flatMap((page) => page.runners.map((runner) => new Runner(this.#connection, runner)));
  }

  /** Stores a folder as runner code, and gives NAME@VERSION. */
  async pushCode(name: string, folder: string): Promise<string> {
    const requests = chunks(await pack(folder)).map((data) => ({ name, data }));
    const code = await this.#connection.write(rpc.pushCode, () => requests, true);
    return `${code.name}@${code.version}`;
  }

  /** Creates or replaces a template. */
  async applyTemplate(name: string, fields: TemplateFields = {}): Promise<void> {
    await this.#connection.call(rpc.applyTemplate, { template: makeTemplate(name, fields) }, true);
  }

  /** The tenant's, or with `owner` that user's own. */
  async setSecret(name: string, value: string, { owner }: { owner?: string } = {}): Promise<void> {
    await this.#connection.call(rpc.setSecret, api.SetSecretRequest.create({ name, value, owner }), true);
  }
}
