// Between text, buffers and their views.
const host = require("./host.js");

const isBytes = (value) => value instanceof ArrayBuffer || ArrayBuffer.isView(value);

function viewOf(value) {
  if (!isBytes(value)) throw new TypeError("The argument must be an ArrayBuffer, a typed array or a DataView.");
  return ArrayBuffer.isView(value) ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength) : new Uint8Array(value);
}

function concatenate(views) {
  const joined = new Uint8Array(views.reduce((size, view) => size + view.length, 0));
  let at = 0;
  for (const view of views) {
    joined.set(view, at);
    at += view.length;
  }
  return joined;
}

// An ArrayBuffer with just the view's bytes, which is what the worker takes. It is a copy only if it has to be.
function bufferOf(view) {
  const isWhole = view.buffer instanceof ArrayBuffer && view.length === view.buffer.byteLength;
  return isWhole ? view.buffer : new Uint8Array(view).buffer;
}

const encode = (text) => new Uint8Array(host.encode(`${text}`));
const decode = (view) => host.decode(bufferOf(view));
const decodeLatin1 = (view) => host.decodeLatin1(bufferOf(view));

module.exports = { bufferOf, concatenate, decode, decodeLatin1, encode, isBytes, viewOf };
