// Makes the calls that a test writes to stdin on the installed TypeScript client.
// They come with Python's names and units.
import { createInterface } from "node:readline";
import { promisify } from "node:util";

import * as torpor from "torpor";

const DURATIONS = ["timeout", "after", "every", "retry_for", "resume_for"];
const handles = [torpor];
const iterators = new Map();
const heard = [];

const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const snake = (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

function translate(options) {
  if (Array.isArray(options)) return options.map(translate);
  if (options?.constructor !== Object) return options;
  return Object.fromEntries(
    Object.entries(options).map(([name, value]) =>
      DURATIONS.includes(name)
        ? [`${camel(name)}Ms`, value * 1000]
        : [camel(name), name === "env" ? value : translate(value)],
    ),
  );
}

function decode(_, value) {
  if (value?.$bytes !== undefined) return new Uint8Array(Buffer.from(value.$bytes, "base64"));
  return value?.$callback ? (data) => heard.push([value.$callback, data]) : value;
}

function encode(value) {
  if (Buffer.isBuffer(value)) return { $bytes: value.toString("base64") };
  if (value instanceof Date) return value / 1000;
  if (Array.isArray(value)) return value.map(encode);
  if (typeof value !== "object") return value ?? null;
  if (![Object, torpor.Event, torpor.ExecResult].includes(value.constructor))
    return { $handle: handles.push(value) - 1 };
  const fields = Object.entries({ ...value, text: value.text, time: value.time }).map(([name, field]) =>
    name === "everyMs" ? ["every", field / 1000] : [snake(name), name === "labels" ? field : encode(field)],
  );
  return { $record: Object.fromEntries(fields) };
}

async function perform({ on, name, args, options }) {
  const target = handles[on];
  if (name === "Client") return new torpor.Client(translate(options));
  if (name === "attribute") return target[camel(args[0])];
  if (name === "next") {
    if (!iterators.has(on)) iterators.set(on, target[Symbol.asyncIterator]());
    return (await iterators.get(on).next()).value;
  }
  if (name === "leave") {
    await (iterators.has(on)
      ? iterators.get(on).return()
      : (target[Symbol.asyncDispose] ?? target[Symbol.dispose]).call(target));
    return;
  }
  if (name === "raw_get") {
    return (
      await promisify(target.stub.getRunner).call(target.stub, torpor.api.GetRunnerRequest.create({ name: args[0] }))
    ).id;
  }
  return target[camel(name)](...args, ...(Object.keys(options).length ? [translate(options)] : []));
}

for await (const line of createInterface({ input: process.stdin })) {
  let answer;
  try {
    answer = { value: encode(await perform(JSON.parse(line, decode))) };
  } catch (error) {
    if (!(error instanceof torpor.TorporError || error.syscall)) throw error;
    const { message, input, exit = null, outputs } = error;
    answer = {
      error: { kind: error.syscall ? "OSError" : error.name, message, input, exit, outputs: encode(outputs) },
    };
  }
  console.log(JSON.stringify({ ...answer, heard: encode(heard.splice(0)) }));
}
