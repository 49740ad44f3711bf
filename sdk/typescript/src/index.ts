/// <reference lib="esnext.disposable" preserve="true" />
/** The client of Torpor, a self-hosted fleet for AI agents. */
export { Client, type ClientOptions, type CreateOptions } from "./client.js";
export * from "./errors.js";
export type { EventOptions, WaitOptions } from "./events.js";
export * as api from "./generated/index.torpor.v1.js";
export { Reply, type ReplyOptions } from "./reply.js";
export { Runner, type Data, type ExecOptions } from "./runner.js";
export type { TemplateFields } from "./template.js";
export { Event, ExecResult } from "./values.js";
export type { EventKind, FileInfo, RunnerInfo, Sent, Snapshot, Timer } from "./values.js";
