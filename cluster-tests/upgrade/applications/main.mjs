// An application on the TypeScript SDK, written against the first release. main.py does the same in Python.
// Its arguments are a folder of runner code and the name of a runner that exists.
import { Client, InputFailed, NotFound } from "torpor";

const [codeFolder, existing] = process.argv.slice(2);
const client = new Client();
const seen = {};
const ask = async (runner, text, options) => (await runner.ask(text, options)).text();

seen.existing = await ask(await client.get(existing), "later");

const code = await client.pushCode("ts-app", codeFolder);
await client.applyTemplate("ts-app", { code, command: ["node", "/opt/runner/main.mjs"] });
await client.setSecret("ts-app", "hush");
const labels = { "made-by": "typescript" };
const runner = await client.getOrCreate("ts-app", { template: "ts-app", labels });
seen.listed = (await client.list({ labels })).map((each) => each.id).join() === runner.id;
await ask(runner, "one", { key: "first" });
seen.repeated = await ask(runner, "one", { key: "first" });

await runner.writeFile("file", "kept");
const snapshot = await runner.snapshot();
await ask(runner, "two");
await runner.hibernate();
seen.woken = await ask(runner, "three");
const result = await runner.exec("cat file -; exit 3", { stdin: " too" });
seen.command = [result.exit, result.text];

const fork = await runner.fork("ts-fork");
seen.fork = [await ask(fork, "four"), (await fork.readFile("file")).toString()];
await fork.delete();
await runner.rewind(snapshot.id);
seen.rewound = await ask(runner, "five");
seen.log = [];
for await (const event of runner.events(1, { kinds: ["input"] })) seen.log.push(event.text);
const timer = await runner.createTimer("tick", { afterMs: 3_600_000 });
seen.timers = (await runner.timers()).length;
await runner.deleteTimer(timer.id);
seen.egress = await runner.egress({ allow: ["one.web.test"] });
await runner.delete();
seen.deleted = await client.get("ts-app").catch((error) => error instanceof NotFound);

await client.applyTemplate("ts-shell", { mode: "per_input", command: ["sh"] });
const shell = await client.create(undefined, { template: "ts-shell" });
seen.failed = await ask(shell, "exit 4").catch((error) => error instanceof InputFailed && error.exit);
await shell.delete();

client.close();
console.log(JSON.stringify(seen));
