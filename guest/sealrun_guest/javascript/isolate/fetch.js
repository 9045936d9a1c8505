// `fetch`. The runner makes the request, under the step's network policy.
//
// The commonest step of all fetches some JSON, and thousands may do so at once. So a plain request is sent
// without loading a URL parser, streams or undici's classes, which is several times the work of the rest.
const errors = require("../shared/errors.js");
const { web } = require("./globals.js");
const loop = require("./loop.js");
const { Transfer } = require("./transfer.js");

// A URL that no parser would change, but for adding the path "/".
const PLAIN_URL =
  /^https?:\/\/(?!.*xn--)[a-z][a-z0-9-]*(\.[a-z][a-z0-9-]*)*(:[1-9]\d{3}|:[1-5]\d{4})?(\/(?!\.|%2[eE])[\w.~%,:@+=!$&()*;-]*)*(\?[\w.~%,:@+=!$&()*;/[\]-]+)?$/;
const PLAIN_OPTIONS = ["method", "headers", "body", "signal"];
const METHODS_WITH_BODY = ["POST", "PUT", "PATCH", "DELETE"];

const isPlainObject = (value) => typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
const isPlainHeader = ([name, value]) => /^[\w-]+$/.test(name) && typeof value === "string" && /^[!-~]([ -~]*[!-~])?$/.test(value);

// An http: or https: URL without credentials, as the parser writes it.
function plainUrl(input) {
  if (typeof input === "string" && PLAIN_URL.test(input)) return input;
  if (typeof input !== "string" && !(input instanceof web.URL)) return undefined;
  const url = typeof input === "string" ? web.URL.parse(input) : input;
  return url && /^https?:$/.test(url.protocol) && !url.username && !url.password ? url.href : undefined;
}

// The request, if `new Request` would neither refuse nor change any of it.
function plainRequest(input, init = {}) {
  const url = plainUrl(input);
  if (!url) return undefined;
  if (!isPlainObject(init) || !Object.keys(init).every((key) => PLAIN_OPTIONS.includes(key))) return undefined;
  const { method = "GET", headers: fields = {}, body, signal } = init;
  const takesBody = METHODS_WITH_BODY.includes(method);
  if (!takesBody && method !== "GET") return undefined;
  if (body !== undefined && !(takesBody && typeof body === "string")) return undefined;
  if (signal !== undefined && signal?.[Symbol.toStringTag] !== "AbortSignal") return undefined;
  if (!isPlainObject(fields)) return undefined;
  const headers = Object.entries(fields);
  const names = new Set(headers.map(([name]) => name.toLowerCase()));
  if (names.size < headers.length || !headers.every(isPlainHeader)) return undefined;
  if (body !== undefined && !names.has("content-type")) headers.push(["content-type", "text/plain;charset=UTF-8"]);
  return { url, method, redirect: "follow", headers, body, signal };
}

async function send(request, origin) {
  request.signal?.throwIfAborted();
  const transfer = new Transfer(request.signal, origin);
  const head = await transfer.start(request);
  return require("./response.js").createResponse(head, transfer);
}

async function fetch(input, init = undefined) {
  const place = new Error();
  const origin = loop.origin();
  try {
    const plain = plainRequest(input, init);
    if (plain) return await send(plain, origin);
    return await require("./request.js").fetchAny(input, init, (request) => send(request, origin));
  } catch (error) {
    throw errors.blame(error, place);
  }
}

module.exports = { fetch };
