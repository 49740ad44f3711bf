// Times each job on the installed TypeScript client and on the bare stub, in turns. Prints the milliseconds.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import { Client, api } from "torpor";

const [endpoint, caFile, token] = process.argv.slice(2);
const [TURNS, WARM_UP, CHUNK] = [100, 10, 256 << 10];
const [SMALL, LARGE] = [Buffer.alloc(1024, "x"), Buffer.alloc(4 << 20, "x")];
const { EVENT_KIND_OUTPUT: OUTPUT, EVENT_KIND_DONE: DONE } = api.EventKind;
const name = "echo";
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${token}`);
const stub = new api.TorporClient(endpoint, grpc.credentials.createSsl(readFileSync(caFile)), {
  "grpc.enable_http_proxy": 0,
});

async function take(stream) {
  const items = [];
  for await (const item of stream) items.push(item);
  return items;
}

const bare = {
  get: () => promisify(stub.getRunner).call(stub, { name, withUse: false }, metadata),
  send: () =>
    promisify(stub.send).call(stub, { name, data: SMALL, idempotencyKey: randomUUID(), keyIsBrief: true }, metadata),
  async ask() {
    const { input, fromSeq } = await bare.send();
    const log = stub.readLog(
      api.ReadLogRequest.create({ name, fromSeq, follow: true, kinds: [OUTPUT, DONE] }),
      metadata,
    );
    for await (const { events } of log) if (events.some((event) => event.kind === DONE && event.input === input)) break;
    log.on("error", () => {}).cancel();
  },
  events: async () =>
    (await take(stub.readLog(api.ReadLogRequest.create({ name, tail: 500 }), metadata))).flatMap((r) => r.events),
  exec: () => take(stub.exec(metadata).end(api.ExecRequest.create({ start: { name, command: ["true"] } }))),
  write: (path, data) =>
    new Promise((resolve, reject) => {
      const call = stub.writeFile(metadata, (error) => (error ? reject(error) : resolve()));
      for (let at = 0; at < data.length; at += CHUNK) {
        const parts = [{ data: data.subarray(at, at + CHUNK) }];
        call.write(
          api.WriteFileRequest.create({ name, path: Buffer.from(path), parts, end: at + CHUNK >= data.length }),
        );
      }
      call.end();
    }),
  async read(path) {
    const responses = await take(
      stub.readFile(api.ReadFileRequest.create({ name, path: Buffer.from(path) }), metadata),
    );
    return Buffer.concat(responses.flatMap(({ parts }) => parts.map(({ data }) => data)));
  },
};

async function compare(turns, ...jobs) {
  const samples = [[], []];
  for (let turn = 0; turn < WARM_UP + turns; turn++) {
    for (const index of [turn % 2, 1 - (turn % 2)]) {
      const start = performance.now();
      await jobs[index]();
      samples[index].push(performance.now() - start);
    }
  }
  return samples.map((values) => values.slice(WARM_UP));
}

const client = new Client({ endpoints: [endpoint], caFile, token });
const runner = await client.get(name);
console.log(
  JSON.stringify({
    get: await compare(TURNS, () => client.get(name), bare.get),
    "send 1 KiB": await compare(TURNS, () => runner.send(SMALL), bare.send),
    "ask 1 KiB": await compare(TURNS, async () => (await runner.ask(SMALL)).wait(), bare.ask),
    "500 events": await compare(TURNS / 5, () => take(runner.events(1, { tail: 500 })), bare.events),
    "exec true": await compare(TURNS, () => runner.exec(["true"]), bare.exec),
    "write 1 KiB": await compare(
      TURNS,
      () => runner.writeFile("s", SMALL),
      () => bare.write("s", SMALL),
    ),
    "read 1 KiB": await compare(
      TURNS,
      () => runner.readFile("s"),
      () => bare.read("s"),
    ),
    "write 4 MiB": await compare(
      TURNS / 5,
      () => runner.writeFile("l", LARGE),
      () => bare.write("l", LARGE),
    ),
    "read 4 MiB": await compare(
      TURNS / 5,
      () => runner.readFile("l"),
      () => bare.read("l"),
    ),
  }),
);
