// `fetch` for any request at all, by way of undici's `Request`.
const { bufferOf } = require("./bytes.js");
const { createResponse } = require("./response.js");
const { Transfer } = require("./transfer.js");
const undici = require("./undici.js");

// A request's signal follows the step's only while the request lives, and a transfer holds just the signal.
const requests = new WeakMap();

const failure = (message) => new TypeError("fetch failed", { cause: new Error(message) });

function fromDataUrl(url, signal) {
  const { dataURLProcessor, serializeAMimeType, URLSerializer } = undici.parts.dataUrl();
  const data = dataURLProcessor(url);
  if (data === "failure") throw failure("failed to fetch the data URL");
  const transfer = new Transfer(signal);
  transfer.fill(new Uint8Array(data.body));
  const headers = [["content-type", serializeAMimeType(data.mimeType)]];
  const head = { status: 200, statusText: "OK", headers, url: URLSerializer(url, true), redirected: false, has_body: true };
  return createResponse(head, transfer);
}

// The step's own headers, and those that its options stand for.
function headersOf({ headersList, cache, referrer, mode }) {
  const implied = { "sec-fetch-mode": mode };
  if (cache === "no-store" || cache === "reload") Object.assign(implied, { pragma: "no-cache", "cache-control": "no-cache" });
  if (cache === "no-cache") implied["cache-control"] = "max-age=0";
  if (referrer?.href) implied.referer = referrer.href;
  const missing = Object.entries(implied).filter(([name]) => !headersList.contains(name, true));
  return [...Object.entries(headersList.entries), ...missing];
}

async function checkIntegrity(response, integrity) {
  if (!undici.parts.util().bytesMatch(await response.clone().bytes(), integrity)) throw failure("integrity mismatch");
}

// `send` takes a request as plain data, and gives its response.
async function fetchAny(input, init, send) {
  const request = new undici.Request(input, init);
  const state = undici.stateOf(request);
  const { url, method, redirect, signal, integrity } = request;
  requests.set(signal, [input, request]);
  if (signal.aborted) {
    request.body?.cancel(signal.reason).catch(() => {});
    throw signal.reason;
  }
  if (url.startsWith("data:")) return fromDataUrl(state.url, signal);
  if (state.referrer?.href) {
    state.referrerPolicy ||= "strict-origin-when-cross-origin";
    state.referrer = undici.parts.util().determineRequestsReferrer(state);
  }
  // Only a stream of the step's own has no source, and so no length that is known ahead.
  const stream = state.body?.source === null ? request.body : undefined;
  const body = state.body && !stream ? bufferOf(await request.bytes()) : undefined;
  const response = await send({ url, method, redirect, signal, headers: headersOf(state), body, stream });
  if (integrity) await checkIntegrity(response, integrity);
  return response;
}

module.exports = { fetchAny };
