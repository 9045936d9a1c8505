import { create } from "@bufbuild/protobuf";

import { MapItemSchema, type MapRequest, MapRequestSchema, MapSourceSchema } from "./gen/sealrun/runner/v1/runner_pb.js";
import type { Value } from "./gen/sealrun/runner/v1/value_pb.js";
import { Outcome } from "./outcome.js";
import { isHandle } from "./saving.js";
import { buildStep, type StepOptions } from "./step.js";
import { Encoder, Json } from "./values.js";

/** A list, or one that the server reads: a stored value, a table, an earlier outcome or JSON text. */
export type Items = Iterable<unknown> | Value | Outcome | Json;

export interface ItemOptions {
  /** Each item is the input of this name. By default an item is an object, whose fields are its inputs. */
  asInput?: string;
  /** Each item is the block of this name. */
  asBlock?: string;
  /** How many items run at once; at most 64. By default the step's CPUs. */
  concurrency?: number;
}

/** One item of a map that has ended. */
export interface ItemOutcome<Result = unknown> {
  index: number;
  itemCount: number;
  outcome: Outcome<Result>;
}

function inputsOf(item: unknown, index: number): object {
  if (typeof item === "object" && item !== null && !isHandle(item)) {
    if ([Object.prototype, null].includes(Object.getPrototypeOf(item))) return item;
  }
  throw new TypeError(`items[${index}] must be an object of inputs, unless asInput or asBlock names it.`);
}

export function buildMap(code: string, items: Items, options: StepOptions & ItemOptions, requestId: string): MapRequest {
  const { asInput, asBlock, concurrency, ...rest } = options;
  if (asInput && asBlock) throw new TypeError("asInput can't go together with asBlock.");
  const step = buildStep(code, rest);
  const request = create(MapRequestSchema, { step, concurrency, requestId });
  const encoder = new Encoder();
  const name = asInput || asBlock;
  if (isHandle(items) || items instanceof Outcome || items instanceof Json) {
    const target = name ? ({ case: asInput ? "input" : "block", value: name } as const) : undefined;
    request.source = create(MapSourceSchema, { list: encoder.encode(items, "items"), target });
  } else if (typeof items === "string" || !(Symbol.iterator in Object(items))) {
    throw new TypeError("items must be a list.");
  } else {
    request.items = Array.from(items, (item, index) => {
      const values = encoder.encodeAll(name ? { [name]: item } : inputsOf(item, index), `items[${index}]`);
      return create(MapItemSchema, asBlock ? { blocks: values } : { inputs: values });
    });
  }
  step.maskSecrets = [...new Set([...step.maskSecrets, ...encoder.secrets])];
  return request;
}
