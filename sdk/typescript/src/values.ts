/** What calls return, and how it is made from the API's messages. */
import * as api from "./generated/index.torpor.v1.js";

export type EventKind = "checkpoint" | "delta" | "output" | "input" | "done" | "system";

function words(type: Record<number, string>, prefix: string): Map<number, string> {
  const named = Object.entries(type).filter(([number]) => Number(number) >= 0);
  return new Map(named.map(([number, name]) => [Number(number), name.slice(prefix.length).toLowerCase()]));
}

export const EVENT_KINDS = words(api.EventKind, "EVENT_KIND_");
const STATES = words(api.RunnerState, "RUNNER_STATE_");
const FILE_KINDS = words(api.FileKind, "FILE_KIND_");

const date = (microseconds: bigint): Date => new Date(Number(microseconds / 1000n));

/** An entry of a runner's log. */
export class Event {
  readonly seq: number;
  readonly kind: EventKind | "unknown";
  /** The one that was being handled, or zero. */
  readonly input: number;
  readonly data: Buffer;
  readonly timeUs: number;

  constructor(event: api.Event) {
    this.seq = Number(event.seq);
    this.kind = (EVENT_KINDS.get(event.kind) as EventKind | undefined) ?? "unknown";
    this.input = Number(event.input);
    this.data = event.data;
    this.timeUs = Number(event.timeUs);
  }

  get text(): string {
    return this.data.toString();
  }

  get time(): Date {
    return new Date(this.timeUs / 1000);
  }
}

/** An input that is durable. Its events are at `fromSeq` or later. */
export interface Sent {
  input: number;
  fromSeq: number;
}

export class ExecResult {
  constructor(
    readonly exit: number,
    readonly stdout: Buffer,
    readonly stderr: Buffer,
    readonly timedOut: boolean,
    readonly outOfMemory: boolean,
  ) {}

  /** Its stdout. */
  get text(): string {
    return this.stdout.toString();
  }
}

export interface RunnerInfo {
  name: string;
  id: string;
  state: string;
  region: string;
  node: string;
  template: string;
  code: string;
  owner: string;
  labels: Record<string, string>;
  problem: string;
  created: Date;
}

export interface FileInfo {
  name: string;
  kind: string;
  size: number;
  mode: number;
  modified: Date;
  target: string;
}

export interface Snapshot {
  id: number;
  time: Date;
  logSeq: number;
  manual: boolean;
}

export interface Timer {
  id: number;
  due: Date;
  /** Zero if it fires once. */
  everyMs: number;
}

export function runnerInfo(runner: api.Runner): RunnerInfo {
  const { name, id, region, node, template, code, owner, labels, problem } = runner;
  const state = STATES.get(runner.state) ?? "unknown";
  return { name, id, state, region, node, template, code, owner, labels, problem, created: date(runner.createTimeUs) };
}

export function fileInfo(file: api.FileInfo, name: string): FileInfo {
  return {
    name,
    kind: FILE_KINDS.get(file.kind) ?? "unknown",
    size: Number(file.sizeBytes),
    mode: file.mode ?? 0,
    modified: date(file.modifyTimeNs / 1000n),
    target: file.target.toString(),
  };
}

export function snapshot({ id, timeUs, logSeq, manual }: api.Snapshot): Snapshot {
  return { id: Number(id), time: date(timeUs), logSeq: Number(logSeq), manual };
}

export function timer({ id, dueTimeUs, everyMs }: api.Timer): Timer {
  return { id: Number(id), due: date(dueTimeUs), everyMs: Number(everyMs) };
}
