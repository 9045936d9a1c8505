// The classes of undici, which is Node's fetch. `Request` and `Response` need streams and URLs, so each class is
// set up only when it is asked for.
const parts = require("../vendor/undici.js");
const { web } = require("./globals.js");
const { restoreNames } = require("./inspection.js");

const { kHeaders, kState } = parts.symbols();
let Response;

const named = (name, part) => restoreNames({ [name]: part[name] })[name];

function loadResponse() {
  if (!Response) {
    ({ Response } = parts.response());
    restoreNames({ Response, FormData: parts.formData().FormData, Headers: parts.headers().Headers });
    require("./response.js").extend(Response);
  }
  return Response;
}

function immutableHeaders(pairs) {
  const { getHeadersList, setHeadersGuard } = parts.headers();
  const headers = new module.exports.Headers();
  for (const [name, value] of pairs) getHeadersList(headers).append(name, value, false);
  setHeadersGuard(headers, "immutable");
  return headers;
}

function streamOf(transfer) {
  return new web.ReadableStream({
    type: "bytes",
    start(controller) {
      transfer.onFailure = (reason) => controller.error(reason);
    },
    async pull(controller) {
      // A pipe reads ahead of the code, so this holds no step. The code that awaits the stream does.
      const chunk = await transfer.read();
      if (chunk) return controller.enqueue(chunk);
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel: () => transfer.cancel(),
  });
}

// A stream in the state that reading a whole body leaves it in.
function usedStream() {
  const stream = new web.ReadableStream({ type: "bytes", start: (controller) => controller.close() });
  stream.getReader().read();
  return stream;
}

// Gives an object the class and the state of a Response. `body` is { transfer, isUsed }, or null.
function becomeResponse(response, { status, statusText, url, redirected }, headers, body) {
  const { prototype } = loadResponse();
  const last = new web.URL(url);
  const state = parts.response().makeResponse({ type: "basic", status, statusText, urlList: redirected ? [last, last] : [last] });
  state.headersList = parts.headers().getHeadersList(headers);
  state.body = body && { stream: body.isUsed ? usedStream() : streamOf(body.transfer), source: null, length: null };
  return Object.assign(Object.setPrototypeOf(response, prototype), { [kState]: state, [kHeaders]: headers });
}

module.exports = {
  get FormData() {
    return named("FormData", parts.formData());
  },
  get Headers() {
    return named("Headers", parts.headers());
  },
  get Request() {
    loadResponse(); // Its file defines what a body may be, for both classes.
    return named("Request", parts.request());
  },
  get Response() {
    return loadResponse();
  },
  becomeResponse,
  immutableHeaders,
  parts,
  stateOf: (request) => request[kState],
};
