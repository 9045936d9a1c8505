import type { Value } from "./gen/sealrun/runner/v1/value_pb.js";
import { jsonValue, Outcome, resultValue } from "./outcome.js";
import { isHandle } from "./saving.js";

const MAX_DEPTH = 400; // The most that a server can be set to allow.

/** JSON text to send as it is, so that no number is rounded on the way. */
export class Json {
  constructor(readonly text: string) {}
}

/** Encodes the values of one step, and notes the secrets that earlier results bring along. */
export class Encoder {
  readonly secrets = new Set<string>();

  encodeAll(items: object, field: string): Record<string, Value> {
    const entries = Object.entries(items);
    return Object.fromEntries(entries.map(([name, each]) => [name, this.encode(each, `${field}.${name}`)]));
  }

  encode(item: unknown, field: string): Value {
    const whole = this.#asValue(item);
    if (whole) return whole;
    const nested: Record<string, Value> = {};

    const text = (part: unknown, pointer: string, depth: number): string => {
      if (depth > MAX_DEPTH) throw new TypeError(`${field} is nested too deeply, or holds itself.`);
      const value = this.#asValue(part);
      if (value) {
        if (part instanceof Outcome && value.kind.case === "json") return value.kind.value;
        // Beside the text, where the server checks it alone: bad JSON can't reshape what is around it.
        nested[pointer] = value;
        return "null";
      }
      if (typeof part === "bigint") return String(part);
      if (part === undefined || part === null) return "null";
      if (typeof part === "string" || typeof part === "boolean" || Number.isFinite(part)) {
        return JSON.stringify(part);
      }
      if (part instanceof Uint8Array) return `"${Buffer.from(part).toString("base64")}"`;
      const inner = (each: unknown, key: string | number) =>
        text(each, `${pointer}/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`, depth + 1);
      if (Array.isArray(part) || part instanceof Set) return `[${Array.from(part, inner).join(",")}]`;
      if (typeof part === "object") {
        if ("toJSON" in part && typeof part.toJSON === "function") return text(part.toJSON(), pointer, depth + 1);
        if (part instanceof Map || Object.prototype.toString.call(part) === "[object Object]") {
          const members = (part instanceof Map ? [...part] : Object.entries(part))
            .filter(([, each]) => each !== undefined)
            .map(([key, each]) => `${JSON.stringify(String(key))}:${inner(each, key)}`);
          return `{${members.join(",")}}`;
        }
      }
      // JSON.stringify would send null, {} or nothing, in silence.
      const kind = typeof part === "number" ? part : Object(part).constructor?.name;
      throw new TypeError(`${field}${pointer} can't be sent as JSON: ${kind}.`);
    };

    return { ...jsonValue(text(item, "", 0)), nested };
  }

  #asValue(item: unknown): Value | undefined {
    if (item instanceof Outcome) {
      for (const name of item.message.secretsInResult) this.secrets.add(name);
      return resultValue(item);
    }
    if (item instanceof Json) return jsonValue(item.text);
    return isHandle(item) ? item : undefined;
  }
}
