/** Where the schedulers are, and how to prove who calls. */
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";

import { LineCounter, parseDocument } from "yaml";

import { ConfigError } from "./errors.js";

export interface Settings {
  /** The path of a client.yaml. */
  config?: string;
  /** HOST:PORT of each scheduler. With these, no file is looked for. */
  endpoints?: readonly string[];
  caFile?: string;
  token?: string;
}

export interface Config {
  endpoints: readonly string[];
  ca: Buffer | null;
  token: string;
}

function find(): string {
  const own = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "torpor/client.yaml");
  const path =
    process.env.TORPOR_CONFIG || [own, "/var/lib/torpor/local/client.yaml", "/etc/torpor/client.yaml"].find(existsSync);
  if (path) return path;
  throw new ConfigError(
    `there is no config: pass endpoints and a token, set TORPOR_CONFIG, write ${own}, or start a cluster with ` +
      "`sudo torpor local up`",
  );
}

function readText(path: string, context: string): string {
  try {
    return new TextDecoder().decode(readFileSync(path));
  } catch (error) {
    throw new ConfigError(`${context}${path}: ${(error as Error).message}`);
  }
}

function read(path: string): Settings {
  const lineCounter = new LineCounter();
  // A pretty error would quote the line, which may hold the token.
  const document = parseDocument(readText(path, ""), { schema: "failsafe", prettyErrors: false, lineCounter });
  for (const error of document.errors) {
    throw new ConfigError(`${path}:${lineCounter.linePos(error.pos[0]).line}: ${error.message}`);
  }
  const file = document.toJS() ?? {};
  if (typeof file !== "object" || Array.isArray(file)) {
    throw new ConfigError(`${path}: it must be a mapping of endpoints, ca_file and token`);
  }
  for (const [key, value] of Object.entries(file)) {
    if (!["endpoints", "ca_file", "token"].includes(key)) {
      throw new ConfigError(`${path}: unknown key "${key}"; there are endpoints, ca_file and token`);
    }
    if (key !== "endpoints" && typeof value !== "string")
      throw new ConfigError(`${path}: ${key} must be a single value`);
  }
  return { endpoints: file.endpoints, caFile: file.ca_file && resolve(dirname(path), file.ca_file), token: file.token };
}

function check(source: string, { endpoints, caFile, token }: Settings): Config {
  if (!endpoints?.length) throw new ConfigError(`${source}endpoints is missing`);
  if (!token) throw new ConfigError(`${source}token is missing`);
  if (!Array.isArray(endpoints)) throw new ConfigError(`${source}endpoints must be a list`);
  for (const endpoint of endpoints) {
    const port = Number(/^(?:[\w.-]+|\[[0-9a-f:.]+\]):(\d{1,5})$/i.exec(endpoint)?.[1]);
    if (!(port > 0 && port < 65536)) throw new ConfigError(`${source}endpoints: "${endpoint}" is not HOST:PORT`);
  }
  if (!/^[!-~]+$/.test(token)) throw new ConfigError(`${source}token has a space, or a character that is not ASCII`);
  const ca = caFile ? Buffer.from(readText(caFile, `${source}ca_file: `)) : null;
  if (ca && !ca.includes("-----BEGIN CERTIFICATE-----")) {
    throw new ConfigError(`${source}ca_file: ${caFile} has no PEM certificate`);
  }
  return { endpoints: [...endpoints], ca, token };
}

/** Settings take the place of the file's keys. */
export function load(given: Settings): Config {
  const path = given.config || (given.endpoints ? undefined : find());
  const file = path ? read(path) : {};
  return check(path ? `${path}: ` : "", {
    endpoints: given.endpoints ?? file.endpoints,
    caFile: given.caFile ?? file.caFile,
    token: given.token ?? file.token,
  });
}
