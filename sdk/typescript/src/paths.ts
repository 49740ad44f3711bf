/** Paths as bytes, since file names need not be UTF-8. */
const SLASH = Buffer.from("/");

export function child(folder: Buffer, name: Buffer): Buffer {
  return folder.length ? Buffer.concat([folder, SLASH, name]) : name;
}
