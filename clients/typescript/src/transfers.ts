import { createHash } from "node:crypto";

import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client as ServiceClient } from "@connectrpc/connect";

import { replies } from "./connection.js";
import { SealrunError } from "./errors.js";
import type { Value } from "./gen/sealrun/runner/v1/value_pb.js";
import type { UploadValueRequestSchema, ValueService } from "./gen/sealrun/runner/v1/value_service_pb.js";
import type { Retries } from "./retry.js";

const CHUNK_BYTES = 1024 * 1024;

type Values = ServiceClient<typeof ValueService>;

export async function upload(
  values: Values,
  content: Uint8Array | AsyncIterable<Uint8Array>,
  name: string | undefined,
  retries: Retries,
): Promise<Value> {
  let unreadable: { error: unknown } | undefined;
  // Apart from `parts`, into which Connect throws the call's own errors.
  async function* pieces(): AsyncGenerator<Uint8Array> {
    try {
      for await (const piece of content instanceof Uint8Array ? [content] : content) {
        if (!(piece instanceof Uint8Array)) throw new TypeError("An upload's pieces must be bytes.");
        yield piece;
      }
    } catch (error) {
      unreadable = { error };
      throw error;
    }
  }
  async function* parts(): AsyncGenerator<MessageInitShape<typeof UploadValueRequestSchema>> {
    yield { part: { case: "start", value: name === undefined ? {} : { file: { name } } } };
    const hash = createHash("sha256");
    for await (const piece of pieces()) {
      hash.update(piece);
      for (let at = 0; at < piece.length; at += CHUNK_BYTES) {
        yield { part: { case: "chunk", value: piece.subarray(at, at + CHUNK_BYTES) } };
      }
    }
    yield { part: { case: "finish", value: { sha256: hash.digest("hex") } } };
  }
  for (;;) {
    const stop = new AbortController();
    try {
      return await values.uploadValue(parts(), { signal: stop.signal });
    } catch (error) {
      stop.abort();
      if (unreadable) throw unreadable.error;
      await retries.waitOrThrow(SealrunError.from(error));
    }
  }
}

/** After a broken call, it resumes from the last byte received. */
export async function* download(values: Values, id: string, retries: Retries): AsyncGenerator<Uint8Array> {
  let offset = 0n;
  for (;;) {
    try {
      for await (const { chunk } of replies((signal) => values.downloadValue({ id, offset }, { signal }))) {
        offset += BigInt(chunk.length);
        yield chunk;
      }
      return;
    } catch (error) {
      await retries.waitOrThrow(error);
    }
  }
}
