// Outcomes and handles as plain JSON data, for an engine to keep between steps. The form is protobuf's JSON,
// so every client reads it. Only a call to restore makes a handle of it again.
import type { DescMessage, JsonObject, MessageShape } from "@bufbuild/protobuf";
import { create, fromJson, isMessage, toJson } from "@bufbuild/protobuf";

import { type Value, ValueSchema } from "./gen/sealrun/runner/v1/value_pb.js";

export type Saved = JsonObject;

/** Gives an empty message for what doesn't parse, since the parser's error may quote a secret. */
export function parseSaved<Schema extends DescMessage>(schema: Schema, saved: unknown): MessageShape<Schema> {
  try {
    // A newer client may have saved fields that this one doesn't know.
    return fromJson(schema, saved as Saved, { ignoreUnknownFields: true });
  } catch {
    return create(schema);
  }
}

/**
 * Whether this is a file, a stored value or a table. Its size is a bigint that a number could hold, which
 * neither `JSON.parse` nor an outcome's result ever gives, so upstream data can't pose as one.
 */
export function isHandle(item: unknown): item is Value {
  if (!isMessage(item, ValueSchema)) return false;
  const size: unknown = Object(item.kind?.value).sizeBytes;
  return typeof size === "bigint" && Number.isSafeInteger(Number(size));
}

/** Plain JSON data that `restoreHandle` takes, in any client. */
export function saveHandle(handle: Value): Saved {
  if (!isHandle(handle)) throw new TypeError("Only a file, a stored value or a table can be saved.");
  return toJson(ValueSchema, handle) as Saved;
}

/** Undoes `saveHandle`. Give it only what you saved yourself. */
export function restoreHandle(saved: unknown): Value {
  const { kind } = parseSaved(ValueSchema, saved);
  const isNamed = kind.case === "table" ? kind.value.name : kind.case !== "json" && kind.value?.id;
  if (!isNamed) throw new TypeError("This is not what saveHandle gives.");
  return create(ValueSchema, { kind });
}
