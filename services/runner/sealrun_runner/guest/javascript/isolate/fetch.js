// `fetch`. The runner makes the request, under the step's network policy.
const errors = require("../shared/errors.js");
const { errorFrom } = require("../shared/sim.js");
const { Body, adopt, share } = require("./body.js");
const { AbortSignal } = require("./events.js");
const { Headers } = require("./headers.js");
const loop = require("./loop.js");

const NO_BODY = [101, 204, 205, 304];
// One that no parser would change, which spares most steps the loading of one.
const PLAIN_URL = /^https?:\/\/[a-z][a-z0-9-]*(\.[a-z][a-z0-9-]*)*(:[1-9]\d{3})?(\/(?!\.|%2)[\w.~%,:@+=-]*)+(\?[\w.~%,:@+=&/-]*)?$/;

function parsedUrl(text) {
  if (PLAIN_URL.test(text)) return text;
  const Parser = URL;
  if (!Parser.canParse(text)) throw new TypeError(`Failed to parse URL from ${text}`);
  const url = new Parser(text);
  if (url.username || url.password) throw new TypeError("A request's URL can't hold credentials. Use a header.");
  return url.href;
}

class Request extends Body {
  constructor(input, init) {
    const base = input instanceof Request ? input : { url: `${input}`, method: "GET", redirect: "follow" };
    super(init?.body, init?.headers ?? base.headers);
    const method = `${init?.method ?? base.method}`;
    this.method = /^(delete|get|head|options|patch|post|put)$/i.test(method) ? method.toUpperCase() : method;
    this.url = parsedUrl(base.url);
    this.redirect = init?.redirect ?? base.redirect;
    this.signal = init?.signal ?? base.signal ?? new AbortSignal();
    if (typeof this.signal.throwIfAborted !== "function") throw new TypeError("A request's signal must be an AbortSignal.");
    if ((init?.body ?? null) === null) {
      if (base === input) share(input, this);
    } else if (this.method === "GET" || this.method === "HEAD") {
      throw new TypeError("Request with GET/HEAD method cannot have body.");
    }
  }

  get [Symbol.toStringTag]() {
    return "Request";
  }

  clone() {
    return new Request(this);
  }
}

class Response extends Body {
  constructor(body, init) {
    super(body, init?.headers);
    const [status, statusText] = [Number(init?.status ?? 200), init?.statusText ?? ""];
    Object.assign(this, { status, statusText, ok: status >= 200 && status < 300, url: "", redirected: false, type: "default" });
  }

  static json(value, init = {}) {
    const headers = new Headers(init.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(JSON.stringify(value), { ...init, headers });
  }

  get [Symbol.toStringTag]() {
    return "Response";
  }

  clone() {
    return share(this, Object.assign(new Response(null, this), { url: this.url, redirected: this.redirected, type: this.type }));
  }
}

async function send(request) {
  const { url, method, redirect, signal } = request;
  const body = await request.arrayBuffer();
  signal.throwIfAborted();
  const values = { url, method, redirect, headers: [...request.headers] };
  const call = loop.call("fetch", values, { body: body.byteLength ? body : undefined });
  const answer = await new Promise((resolve, reject) => {
    const abort = () => (call.abort(), reject(signal.reason));
    signal.addEventListener("abort", abort);
    call.answer.then((value) => (signal.removeEventListener("abort", abort), resolve(value)));
  });
  if (answer.error) throw errorFrom(answer.error);
  const { result } = answer;
  const response = Object.assign(new Response(null, result), { url: result.url, redirected: result.redirected, type: "basic" });
  if (method !== "HEAD" && !NO_BODY.includes(result.status)) adopt(response, new Uint8Array(answer.body));
  return response;
}

async function fetch(input, init) {
  const origin = new Error();
  try {
    return await send(new Request(input, init));
  } catch (error) {
    throw errors.blame(error, origin);
  }
}

module.exports = { Request, Response, fetch };
