// What `fetch` gives. It answers the commonest questions itself, and turns into undici's `Response` at any other.
const errors = require("../shared/errors.js");
const { concatenate, decode } = require("./bytes.js");
const loop = require("./loop.js");

const undici = () => require("./undici.js");

async function readAll(transfer) {
  const place = new Error();
  const origin = loop.origin();
  const chunks = [];
  try {
    for (let chunk; (chunk = await transfer.read(origin)); ) chunks.push(chunk);
  } catch (error) {
    throw errors.blame(error, place);
  }
  return chunks.length === 1 ? chunks[0] : concatenate(chunks);
}

function textOf(bytes) {
  const text = decode(bytes);
  return text[0] === "\ufeff" ? text.slice(1) : text;
}

// Turns one of these into undici's. It is defined inside the class, to reach the private fields.
let complete;

class Response {
  #head;
  #transfer;
  #headers;
  #isUsed = false;

  static {
    complete = (response) => {
      const body = response.#head.has_body ? { transfer: response.#transfer, isUsed: response.#isUsed } : null;
      return undici().becomeResponse(response, response.#head, response.headers, body);
    };
  }

  constructor(head, transfer) {
    this.#head = head;
    this.#transfer = transfer;
  }

  get type() {
    return "basic";
  }

  get url() {
    return this.#head.url;
  }

  get redirected() {
    return this.#head.redirected;
  }

  get status() {
    return this.#head.status;
  }

  get ok() {
    return this.#head.status >= 200 && this.#head.status <= 299;
  }

  get statusText() {
    return this.#head.statusText;
  }

  get headers() {
    return (this.#headers ??= undici().immutableHeaders(this.#head.headers));
  }

  get body() {
    return complete(this).body;
  }

  get bodyUsed() {
    return this.#isUsed;
  }

  get [Symbol.toStringTag]() {
    return "Response";
  }

  async bytes() {
    if (this.#isUsed) throw new TypeError("Body is unusable: Body has already been read");
    this.#isUsed = this.#head.has_body;
    return await readAll(this.#transfer);
  }

  async arrayBuffer() {
    return (await this.bytes()).buffer;
  }

  async text() {
    return textOf(await this.bytes());
  }

  async json() {
    return JSON.parse(textOf(await this.bytes()));
  }

  blob() {
    return complete(this).blob();
  }

  formData() {
    return complete(this).formData();
  }

  clone() {
    return complete(this).clone();
  }

  [Symbol.for("nodejs.util.inspect.custom")](depth, options, inspect) {
    return inspect(complete(this), options);
  }
}

let isResponseLoaded = false;

// Called once undici's class is loaded. From then on a step can see that class, and compare with or change it.
function extend(RealResponse) {
  isResponseLoaded = true;
  Object.setPrototypeOf(Response.prototype, RealResponse.prototype);
}

Object.defineProperty(Response.prototype, "constructor", { get: () => undici().Response });

function createResponse(head, transfer) {
  const response = new Response(head, transfer);
  return isResponseLoaded ? complete(response) : response;
}

module.exports = { createResponse, extend };
