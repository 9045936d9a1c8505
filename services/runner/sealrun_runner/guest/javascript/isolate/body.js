// What Request and Response share. A body is bytes in hand, until somebody asks for it as a stream.
const { Blob, contentOf, streamOf } = require("./blob.js");
const { concatenate, copyOf, decode, encode, isBytes, viewOf } = require("./bytes.js");
const { FormData, asMultipart } = require("./form.js");
const { Headers } = require("./headers.js");

function extract(body) {
  if (isBytes(body)) return { bytes: copyOf(body) };
  if (body instanceof Blob) return { bytes: contentOf(body).slice(), type: body.type };
  if (body instanceof FormData) return asMultipart(body);
  if (typeof body[Symbol.asyncIterator] === "function") return { stream: body };
  const isForm = body[Symbol.toStringTag] === "URLSearchParams";
  return { bytes: encode(body), type: `${isForm ? "application/x-www-form-urlencoded" : "text/plain"};charset=UTF-8` };
}

let adopt;
let share;

class Body {
  #bytes = null;
  #stream = null;
  #used = false;

  static {
    // Spares a copy of bytes that nobody else holds.
    adopt = (body, bytes) => void (body.#bytes = bytes);
    share = (from, to) => {
      if (from.bodyUsed) throw new TypeError("Body is unusable: Body has already been read");
      if (from.#stream) [from.#stream, to.#stream] = from.#stream.tee();
      else to.#bytes = from.#bytes?.slice() ?? null;
      return to;
    };
  }

  constructor(body, headers) {
    this.headers = new Headers(headers);
    if (body === undefined || body === null) return;
    const { bytes = null, stream = null, type } = extract(body);
    [this.#bytes, this.#stream] = [bytes, stream];
    if (type && !this.headers.has("content-type")) this.headers.set("content-type", type);
  }

  get body() {
    return (this.#stream ??= this.#bytes && streamOf(this.#bytes));
  }

  get bodyUsed() {
    return this.#used || !!this.#stream?.locked;
  }

  async bytes() {
    if (this.bodyUsed) throw new TypeError("Body is unusable: Body has already been read");
    this.#used = !!(this.#bytes ?? this.#stream);
    if (!this.#stream) return this.#bytes ?? new Uint8Array();
    const views = [];
    for await (const chunk of this.#stream) views.push(typeof chunk === "string" ? encode(chunk) : viewOf(chunk));
    return concatenate(views);
  }

  async arrayBuffer() {
    return (await this.bytes()).buffer;
  }

  async blob() {
    return new Blob([await this.bytes()], { type: this.headers.get("content-type") ?? "" });
  }

  async text() {
    return decode(await this.bytes());
  }

  async json() {
    return JSON.parse(await this.text());
  }

  async formData() {
    if (!/^application\/x-www-form-urlencoded/i.test(this.headers.get("content-type"))) {
      throw new TypeError("Without imports, formData() reads only application/x-www-form-urlencoded.");
    }
    const form = new FormData();
    for (const [name, value] of new URLSearchParams(await this.text())) form.append(name, value);
    return form;
  }
}

module.exports = { Body, adopt, share };
