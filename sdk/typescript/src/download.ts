/** Writes what a sandbox sends below one local path, and trusts none of it. */
import { randomUUID } from "node:crypto";
import * as fs from "node:fs/promises";
import { basename, dirname, resolve } from "node:path";

import { UnsafePath } from "./errors.js";
import * as api from "./generated/index.torpor.v1.js";
import { child } from "./paths.js";

interface Place {
  folder: Buffer;
  path: Buffer;
}

function passOver(code: string): (error: NodeJS.ErrnoException) => undefined {
  return (error) => {
    if (error.code !== code) throw error;
  };
}

/**
 * An entry is made only directly in a folder of this download, which is known to be no link. Files and links take
 * their places by a rename, which follows no link and replaces no folder.
 */
export class Download {
  readonly #root: Place;
  /** By their paths in the stream, as Latin-1. */
  readonly #folders = new Map<string, Buffer>();
  #draft: Buffer | undefined;
  #writing: { file: fs.FileHandle; path: Buffer; info: api.FileInfo } | undefined;

  private constructor(root: string) {
    this.#root = { folder: Buffer.from(dirname(root)), path: Buffer.from(root) };
  }

  static async to(destination: string): Promise<Download> {
    return new Download((await fs.realpath(destination).catch(passOver("ENOENT"))) ?? resolve(destination));
  }

  async take(parts: readonly api.FilePart[]): Promise<void> {
    for (const { info, data } of parts) {
      if (info) {
        await this.finish();
        await this.#begin(info);
      }
      await this.#writing?.file.appendFile(data);
    }
  }

  /** The current file is whole. */
  async finish(): Promise<void> {
    if (this.#writing && this.#draft) {
      const { file, path, info } = this.#writing;
      const modified = new Date(Number(info.modifyTimeNs / 1_000_000n));
      await file.chmod((info.mode ?? 0) & 0o777);
      await file.utimes(modified, modified);
      await file.close();
      await fs.rename(this.#draft, path);
    }
    await this.close();
  }

  /** Clears away a file that is not whole. */
  async close(): Promise<void> {
    await this.#writing?.file.close();
    if (this.#draft) await fs.unlink(this.#draft).catch(passOver("ENOENT"));
    this.#writing = this.#draft = undefined;
  }

  #locate(path: Buffer): Place {
    if (!path.length && !this.#folders.size) return this.#root;
    const slash = path.lastIndexOf("/");
    const folder = this.#folders.get(path.toString("latin1", 0, Math.max(slash, 0)));
    const name = path.toString("latin1", slash + 1);
    if (!folder || slash === 0 || ["", ".", ".."].includes(name) || name.includes("\0") || basename(name) !== name) {
      throw new UnsafePath(
        `the runner has sent the path ${JSON.stringify(`${path}`)}, which is in no folder of this download`,
      );
    }
    return { folder, path: child(folder, path.subarray(slash + 1)) };
  }

  async #begin(info: api.FileInfo): Promise<void> {
    const { folder, path } = this.#locate(info.path);
    if (info.kind === api.FileKind.FILE_KIND_FOLDER) {
      await fs.mkdir(path, ((info.mode ?? 0) & 0o777) | 0o700).catch(passOver("EEXIST"));
      if (!(await fs.lstat(path)).isDirectory()) {
        throw new UnsafePath(`${path} is a link or a file here, and a folder in the runner`);
      }
      this.#folders.set(info.path.toString("latin1"), path);
      return;
    }
    this.#draft = child(folder, Buffer.from(`.torpor-${randomUUID()}`));
    if (info.kind === api.FileKind.FILE_KIND_FILE) {
      this.#writing = { file: await fs.open(this.#draft, "wx", 0o600), path, info };
    } else if (!info.path.length) {
      throw new UnsafePath("what the runner has sent is neither a file nor a folder");
    } else if (info.kind === api.FileKind.FILE_KIND_SYMLINK) {
      await fs.symlink(info.target, this.#draft);
      await fs.rename(this.#draft, path);
    } else if (info.kind === api.FileKind.FILE_KIND_HARD_LINK) {
      const original = this.#locate(info.target).path;
      if (!(await fs.lstat(original)).isFile()) {
        throw new UnsafePath(`the runner has sent a hard link to ${original}, which is not a file`);
      }
      await fs.link(original, this.#draft);
      await fs.rename(this.#draft, path);
    }
  }
}
