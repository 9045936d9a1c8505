import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";

import { BadRequestSchema, ErrorInfoSchema, RetryInfoSchema } from "./gen/google/rpc/error_details_pb.js";
import type { Outcome } from "./outcome.js";

/** A refused request, or the server's own failure. What a step's code does wrong is an outcome instead. */
export class SealrunError extends Error {
  declare readonly cause: ConnectError;
  /** The gRPC code, such as `NOT_FOUND`. */
  readonly code: string;
  /** A stable constant, such as `TOKEN_INVALID`; empty if the error didn't come from a server. */
  readonly reason: string;
  readonly metadata: Readonly<Record<string, string>>;
  readonly violations: readonly { field: string; description: string }[];
  /** How long the server asks the caller to wait, if it does. */
  readonly retryAfterMs: number | undefined;

  constructor(cause: ConnectError) {
    super(cause.rawMessage, { cause });
    this.name = "SealrunError";
    const words = Code[cause.code].replace(/(?<=.)[A-Z]/g, "_$&").toUpperCase();
    this.code = cause.code === Code.Canceled ? "CANCELLED" : words;
    const [info] = cause.findDetails(ErrorInfoSchema);
    this.reason = info?.reason ?? "";
    this.metadata = info?.metadata ?? {};
    this.violations = cause
      .findDetails(BadRequestSchema)
      .flatMap((each) => each.fieldViolations)
      .map(({ field, description }) => ({ field, description }));
    const delay = cause.findDetails(RetryInfoSchema)[0]?.retryDelay;
    this.retryAfterMs = delay && durationMs(delay);
  }

  /** For the errors of the clients that `Client.service` makes. */
  static from(error: unknown): SealrunError {
    return error instanceof SealrunError ? error : new SealrunError(ConnectError.from(error));
  }
}

/** The result of a step that didn't succeed was asked for. */
export class StepFailure extends Error {
  readonly outcome!: Outcome;

  constructor(outcome: Outcome) {
    const { type, reason, message, line } = outcome.error ?? {};
    super(`${type || reason}: ${message}${line ? ` (line ${line})` : ""}`);
    this.name = "StepFailure";
    Object.defineProperty(this, "outcome", { value: outcome }); // Not enumerable, to keep it out of logs.
  }
}
