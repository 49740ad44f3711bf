/** A local file or folder, as the requests of WriteFile. */
import { type BigIntStats, createReadStream } from "node:fs";
import { lstat, readdir, readlink } from "node:fs/promises";

import { InvalidArgument } from "./errors.js";
import * as api from "./generated/index.torpor.v1.js";
import { child } from "./paths.js";

const CHUNK_BYTES = 256 << 10;
const PARTS_A_REQUEST = 128;

export function chunks(data: Buffer): Buffer[] {
  const length = Math.ceil(data.length / CHUNK_BYTES);
  return Array.from({ length }, (_, index) => data.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES));
}

async function* parts(source: Buffer, path: Buffer, status: BigIntStats): AsyncGenerator<api.FilePart> {
  const begin = (kind: api.FileKind, target?: Buffer): api.FilePart =>
    api.FilePart.create({
      info: { path, kind, target, mode: Number(status.mode & 0o7777n), modifyTimeNs: status.mtimeNs },
    });
  if (status.isDirectory()) {
    yield begin(api.FileKind.FILE_KIND_FOLDER);
    for (const name of (await readdir(source, "buffer")).sort(Buffer.compare)) {
      yield* parts(child(source, name), child(path, name), await lstat(child(source, name), { bigint: true }));
    }
  } else if (status.isSymbolicLink()) {
    yield begin(api.FileKind.FILE_KIND_SYMLINK, await readlink(source, "buffer"));
  } else if (status.isFile()) {
    yield begin(api.FileKind.FILE_KIND_FILE);
    for await (const data of createReadStream(source, { highWaterMark: CHUNK_BYTES }))
      yield api.FilePart.create({ data });
  } else if (!path.length) {
    throw new InvalidArgument(`${source} is neither a file nor a folder`);
  }
}

export async function* uploadRequests(
  source: string,
  status: BigIntStats,
  first: api.WriteFileRequest,
): AsyncGenerator<api.WriteFileRequest> {
  let request: api.WriteFileRequest = { ...first, parts: [] };
  let size = 0;
  for await (const part of parts(Buffer.from(source), Buffer.alloc(0), status)) {
    size += part.data.length;
    if (request.parts.push(part) === PARTS_A_REQUEST || size >= CHUNK_BYTES) {
      yield request;
      [request, size] = [api.WriteFileRequest.create(), 0];
    }
  }
  yield { ...request, end: true };
}
