import { createHash } from "node:crypto";

import type { DescService, MessageInitShape } from "@bufbuild/protobuf";
import { type Client as ServiceClient, Code, ConnectError, createClient, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";

import { SealrunError } from "./errors.js";
import { RunnerService } from "./gen/sealrun/runner/v1/runner_pb.js";
import type { Value } from "./gen/sealrun/runner/v1/value_pb.js";
import { type UploadValueRequestSchema, ValueService } from "./gen/sealrun/runner/v1/value_service_pb.js";
import { type Outcome, type RunEvent, Transcript } from "./outcome.js";
import { buildStep, type StepOptions } from "./step.js";

const CHUNK_BYTES = 1024 * 1024;
const PINGS = { pingIntervalMs: 30_000, pingTimeoutMs: 20_000 }; // They find a server that has vanished.

export interface ClientOptions {
  /** `HOST:PORT`, with TLS unless it is loopback; or `https://` or `http://`. By default SEALRUN_ADDRESS. */
  address?: string;
  /** By default SEALRUN_TOKEN. */
  token?: string;
  /** The tenant that a platform token acts for. By default SEALRUN_TENANT. */
  tenant?: string;
  /** The server's CA, as PEM, which also turns TLS on for loopback. By default Node's roots. */
  ca?: string | Buffer;
}

export interface RunOptions extends StepOptions {
  /** Lets the run outlive its caller. The same call again gets the same run, and never a second one. */
  requestId?: string;
  /** Ends the call, and with it a step that has no `requestId`. */
  signal?: AbortSignal;
}

function baseUrl(address: string, hasCa: boolean): string {
  const inTheClear = !hasCa && /^(localhost|127(\.\d+){3}|\[::1\]):\d+$/.test(address);
  const url = address.includes("://") ? address : `${inTheClear ? "http" : "https"}://${address}`;
  // Not quoted: it may be a token in the wrong place.
  if (!/^https?:\/\/[^/@]+\/?$/.test(url) || !/:\/\/|:\d+$/.test(address) || !URL.canParse(url)) {
    throw new TypeError("Give `address`, or SEALRUN_ADDRESS, as HOST:PORT, https://HOST:PORT or http://HOST:PORT.");
  }
  return url;
}

export class Client {
  readonly #connection: Http2SessionManager;
  readonly #transport: Transport;

  constructor(options: ClientOptions = {}) {
    const setting = (name: "address" | "token" | "tenant") =>
      (options[name] ?? process.env[`SEALRUN_${name.toUpperCase()}`] ?? "").trim();
    const url = baseUrl(setting("address"), options.ca !== undefined);
    const [token, tenant] = [setting("token"), setting("tenant")];
    if (!/^[!-~]+$/.test(token)) throw new TypeError("Give `token`, or SEALRUN_TOKEN, in printable ASCII.");
    this.#connection = new Http2SessionManager(url, PINGS, { ca: options.ca });
    this.#transport = createGrpcTransport({
      baseUrl: url,
      sessionManager: this.#connection,
      interceptors: [
        (next) => (request) => {
          request.header.set("authorization", `Bearer ${token}`);
          if (tenant) request.header.set("sealrun-tenant", tenant);
          return next(request);
        },
      ],
    });
  }

  /** Runs a step to its end. A step that fails is an outcome too. */
  async run<Result = unknown>(code: string, options: RunOptions = {}): Promise<Outcome<Result>> {
    let outcome!: Outcome<Result>;
    for await (const event of this.stream<Result>(code, options)) {
      if (event.type === "outcome") outcome = event.outcome;
    }
    return outcome;
  }

  /** Runs a step and gives its events, the outcome last. Leaving the loop early cancels the step. */
  async *stream<Result = unknown>(code: string, options: RunOptions = {}): AsyncGenerator<RunEvent<Result>> {
    const { requestId, signal, ...step } = options;
    const request = { step: buildStep(code, step), requestId };
    const transcript = new Transcript<Result>();
    let ended = false;
    for await (const reply of replies((signal) => this.service(RunnerService).execute(request, { signal }), signal)) {
      const event = transcript.add(reply);
      ended ||= event?.type === "outcome";
      if (event) yield event;
    }
    if (!ended) throw new SealrunError(new ConnectError("The run ended without an outcome.", Code.Unavailable));
  }

  /** Stores a file of this name, or with no name JSON text. The handle can be a step's input. */
  async upload(content: string | Uint8Array | AsyncIterable<Uint8Array>, name?: string): Promise<Value> {
    const whole = typeof content === "string" ? Buffer.from(content) : content;
    let unreadable: { error: unknown } | undefined;
    const stop = new AbortController();
    async function* parts(): AsyncGenerator<MessageInitShape<typeof UploadValueRequestSchema>> {
      yield { part: { case: "start", value: name === undefined ? {} : { file: { name } } } };
      const hash = createHash("sha256");
      try {
        for await (const piece of whole instanceof Uint8Array ? [whole] : whole) {
          hash.update(piece);
          for (let at = 0; at < piece.length; at += CHUNK_BYTES) {
            yield { part: { case: "chunk", value: piece.subarray(at, at + CHUNK_BYTES) } };
          }
        }
      } catch (error) {
        // Either the source failed, or the call did and its error was thrown in here.
        if (!(error instanceof ConnectError)) unreadable = { error };
        throw error;
      }
      yield { part: { case: "finish", value: { sha256: hash.digest("hex") } } };
    }
    try {
      return await this.service(ValueService).uploadValue(parts(), { signal: stop.signal });
    } catch (error) {
      stop.abort();
      throw unreadable ? unreadable.error : SealrunError.from(error);
    }
  }

  /** The content of a file or a stored value, in pieces. */
  async *download(value: Value): AsyncGenerator<Uint8Array> {
    const { kind } = value;
    if (kind?.case !== "file" && kind?.case !== "stored") {
      throw new TypeError("Only a file or a stored value can be downloaded.");
    }
    const request = { id: kind.value.id };
    for await (const reply of replies((signal) => this.service(ValueService).downloadValue(request, { signal }))) {
      yield reply.chunk;
    }
  }

  /** A typed client for any service under `sealrun/gen/`, on this connection. See `SealrunError.from`. */
  service<Service extends DescService>(service: Service): ServiceClient<Service> {
    return createClient(service, this.#transport);
  }

  /** Ends the connection and its calls. An idle one doesn't keep the process alive. */
  close(): void {
    this.#connection.abort(new ConnectError("The client was closed.", Code.Canceled));
  }
}

/** A server's stream, which is cancelled once nobody reads it: Connect would leave it open. */
async function* replies<Reply>(
  call: (signal: AbortSignal) => AsyncIterable<Reply>,
  signal?: AbortSignal,
): AsyncGenerator<Reply> {
  const unread = new AbortController();
  try {
    for await (const reply of call(signal ? AbortSignal.any([signal, unread.signal]) : unread.signal)) yield reply;
  } catch (error) {
    throw SealrunError.from(error);
  } finally {
    unread.abort();
  }
}
