/** A folder of code, as the archive that PushCode takes. */
import { lstat, readFile, readdir, readlink } from "node:fs/promises";
import { join } from "node:path";

import { Header, type HeaderData } from "tar/header";
import { Pax } from "tar/pax";

import { InvalidArgument } from "./errors.js";

const LIMIT_BYTES = 256 << 20;
const BLOCK_BYTES = 512;

function* head(entry: HeaderData): Generator<Buffer> {
  const block = Buffer.alloc(BLOCK_BYTES);
  const needsPax = new Header({ uid: 0, gid: 0, size: 0, mtime: new Date(0), ...entry }).encode(block);
  if (needsPax) yield new Pax({ path: entry.path, linkpath: entry.linkpath }).encode();
  yield block;
}

async function* blocks(folder: string, prefix: string, total: { bytes: number }): AsyncGenerator<Buffer> {
  for (const name of (await readdir(folder)).sort()) {
    const source = join(folder, name);
    const status = await lstat(source);
    const entry = { path: prefix + name, mode: status.mode & 0o100 ? 0o755 : 0o644 };
    if (status.isDirectory()) {
      yield* head({ ...entry, type: "Directory" });
      yield* blocks(source, `${entry.path}/`, total);
    } else if (status.isSymbolicLink()) {
      yield* head({ ...entry, type: "SymbolicLink", linkpath: await readlink(source) });
    } else if (!status.isFile()) {
      throw new InvalidArgument(`${source} is not a file, a folder or a link`);
    } else if ((total.bytes += status.size) > LIMIT_BYTES) {
      throw new InvalidArgument(`with ${source}, the code is larger than the limit of 256MiB`);
    } else {
      const data = await readFile(source);
      yield* head({ ...entry, type: "File", size: data.length });
      yield data;
      yield Buffer.alloc(-data.length & (BLOCK_BYTES - 1));
    }
  }
}

/** It has no times and no owners, so the same content is the same version. */
export async function pack(folder: string): Promise<Buffer> {
  const archive = [];
  for await (const block of blocks(folder, "", { bytes: 0 })) archive.push(block);
  return Buffer.concat([...archive, Buffer.alloc(2 * BLOCK_BYTES)]);
}
