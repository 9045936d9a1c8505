// One request and its response, in flight. `egress/fetch.py` is the other side.
const loop = require("./loop.js");

// A body is read this far ahead of the step, so one that is small frees its connection even if nobody reads it.
const READ_AHEAD_BYTES = 64 * 1024;
// The runner keeps only so many responses open. Beyond this many, the oldest are read into the step's memory.
const MAX_PAUSED = 16;
// The runner takes only so many calls at once, so requests beyond this many wait here for their turn.
const MAX_UNANSWERED = 256;

const waiting = new Set(); // For each request that waits, the function that lets it go on.
let unanswered = 0;
const unfinished = new Set(); // The transfers with a body that is still coming, oldest first.
let lastId = 0;

// As in Node, the error says little and its cause says what went wrong.
function failure(message, { name, message: detail }) {
  const cause = new Error(detail);
  if (name !== "Error") cause.code = name;
  return new TypeError(message, { cause });
}

function passTurn() {
  const [next] = waiting;
  if (waiting.delete(next)) next();
  else unanswered--;
}

class Transfer {
  #id = ++lastId;
  #signal;
  #origin; // The step's code that the calls are made for.
  #call; // The one that awaits the head or more of the body.
  #chunks = [];
  #unreadBytes = 0;
  #readAheadBytes = READ_AHEAD_BYTES;
  #isOpen = false; // Whether the runner holds anything for this transfer.
  #wake;
  #failure;
  // Called with the reason if the transfer fails or is aborted.
  onFailure;

  constructor(signal, origin) {
    this.#origin = origin;
    this.#signal = signal;
    signal?.addEventListener("abort", this.#onAbort);
  }

  // Gives the response's head. The request's `body` is text or an ArrayBuffer; a `stream` is sent as it comes.
  async start(request) {
    if (unanswered < MAX_UNANSWERED) unanswered++;
    else await this.#awaitTurn();
    try {
      return await this.#send(request);
    } finally {
      passTurn();
    }
  }

  #awaitTurn() {
    return new Promise((resolve, reject) => {
      waiting.add(resolve);
      this.#wake = () => {
        if (waiting.delete(resolve)) reject(this.#failure.reason);
      };
    });
  }

  async #send({ url, method, redirect, headers, body, stream }) {
    if (this.#failure) throw this.#failure.reason;
    const values = { action: "start", id: this.#id, url, method, redirect, headers, streams_body: Boolean(stream) };
    this.#call = loop.call("fetch", values, { body, origin: this.#origin });
    this.#isOpen = true;
    let head;
    this.#call.answer.then((answer) => {
      head = answer.result;
      this.#receive(answer, "fetch failed");
    });
    if (stream) this.#upload(stream.getReader());
    while (!head && !this.#failure) await this.#nextChange();
    if (!head) throw this.#failure.reason;
    return head;
  }

  // For a body that is at hand, as a data: URL's is.
  fill(bytes) {
    if (bytes.length) this.#chunks.push(bytes);
  }

  // The next chunk of the body, or undefined at its end. With an `origin`, from `loop.origin()`, it holds the step.
  async read(origin) {
    this.#origin = origin ?? this.#origin;
    while (!this.#chunks.length && this.#isOpen) {
      this.#askForMore();
      if (origin) this.#call.ref(origin);
      await this.#nextChange();
    }
    if (this.#failure) throw this.#failure.reason;
    const chunk = this.#chunks.shift();
    if (chunk) this.#unreadBytes -= chunk.length;
    else this.cancel();
    this.#readAhead();
    return chunk;
  }

  cancel() {
    this.#signal?.removeEventListener("abort", this.#onAbort);
    this.#chunks = [];
    this.#call?.abort();
    if (this.#isOpen) loop.call("fetch", { action: "cancel", id: this.#id }).unref();
    this.#close();
    this.#wake?.();
  }

  #onAbort = () => this.#fail(this.#signal.reason);

  #fail(reason) {
    this.#failure ??= { reason };
    this.cancel();
    this.onFailure?.(reason);
  }

  #close() {
    this.#isOpen = false;
    unfinished.delete(this);
  }

  #nextChange() {
    return new Promise((resolve) => (this.#wake = resolve));
  }

  #receive({ result, error, body }, problem) {
    this.#call = undefined;
    if (!this.#isOpen) return;
    if (error) {
      this.#close();
      return this.#fail(failure(problem, error));
    }
    this.fill(new Uint8Array(body));
    this.#unreadBytes += body.byteLength;
    if (result.done) this.#close();
    else if (!unfinished.has(this)) this.#joinUnfinished();
    this.#readAhead();
    this.#wake?.();
  }

  #joinUnfinished() {
    unfinished.add(this);
    for (const oldest of [...unfinished].slice(0, -MAX_PAUSED)) {
      oldest.#readAheadBytes = Infinity;
      oldest.#readAhead();
    }
  }

  #readAhead() {
    if (this.#isOpen && this.#unreadBytes < this.#readAheadBytes) this.#askForMore();
  }

  #askForMore() {
    if (this.#call) return;
    this.#call = loop.call("fetch", { action: "read", id: this.#id }, { origin: this.#origin });
    // Until the step awaits these bytes, they are no reason for it to go on.
    this.#call.unref();
    this.#call.answer.then((answer) => this.#receive(answer, "terminated"));
  }

  async #upload(reader) {
    const { bufferOf, encode, viewOf } = require("./bytes.js");
    try {
      for (let done = false; !done; ) {
        const chunk = await reader.read();
        ({ done } = chunk);
        const piece = done ? new Uint8Array() : chunk.value;
        const bytes = typeof piece === "string" ? encode(piece) : viewOf(piece);
        const options = { body: bufferOf(bytes), origin: this.#origin };
        const { result } = await loop.call("fetch", { action: "write", id: this.#id, done }, options).answer;
        // The server has answered already, or the request has failed.
        if (!result?.wanted) return await reader.cancel(this.#failure?.reason).catch(() => {});
      }
    } catch (cause) {
      this.#fail(new TypeError("fetch failed", { cause }));
    }
  }
}

module.exports = { Transfer };
