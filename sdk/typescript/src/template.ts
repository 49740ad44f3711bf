/** A template, from plain values. */
import { InvalidArgument } from "./errors.js";
import * as api from "./generated/index.torpor.v1.js";

type Plain<T> = T extends bigint
  ? number
  : T extends readonly (infer Item)[]
    ? readonly Plain<Item>[]
    : T extends object
      ? { [Key in keyof T]?: Plain<T[Key]> }
      : T;

/** The fields of the API's message Template. */
export type TemplateFields = Plain<Omit<api.Template, "name">>;

/** The generated parser drops what does not fit. A limit or a rule must not get lost so. */
function checkKept(given: unknown, kept: unknown, path: string): void {
  if (given === undefined) return;
  if (kept === undefined) throw new Error(`there is no field ${path}`);
  const shape = (value: unknown): string =>
    Array.isArray(value) ? "list" : typeof value === "bigint" ? "number" : typeof value;
  if (given === null || shape(given) !== shape(kept)) throw new Error(`${path} must be of type ${shape(kept)}`);
  if (typeof given !== "object") return;
  for (const [key, value] of Object.entries(given)) {
    checkKept(value, (kept as Record<string, unknown>)[key], path ? `${path}.${key}` : key);
  }
}

/** The API cannot tell an empty list from none, which puts the secret on every request. */
function checkNotEmpty({ credentials = [] }: TemplateFields): void {
  for (const [index, credential] of credentials.entries()) {
    for (const field of ["methods", "paths"] as const) {
      if (credential[field]?.length === 0) {
        throw new Error(`credential ${index + 1}: ${field} is empty; list some, or leave it out to allow all`);
      }
    }
  }
}

export function makeTemplate(name: string, fields: TemplateFields): api.Template {
  try {
    const template = api.Template.fromJSON({ ...fields, name });
    checkKept(fields, template, "");
    checkNotEmpty(fields);
    return template;
  } catch (error) {
    throw new InvalidArgument(`template ${name}: ${(error as Error).message}`);
  }
}
