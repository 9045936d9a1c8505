// Between text, buffers and their views.
const host = require("./host.js");

const isBytes = (value) => value instanceof ArrayBuffer || ArrayBuffer.isView(value);

function viewOf(value) {
  if (!isBytes(value)) throw new TypeError("The argument must be an ArrayBuffer, a typed array or a DataView.");
  return ArrayBuffer.isView(value) ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength) : new Uint8Array(value);
}

function concatenate(views) {
  const joined = new Uint8Array(views.reduce((size, view) => size + view.length, 0));
  views.reduce((at, view) => (joined.set(view, at), at + view.length), 0);
  return joined;
}

const copyOf = (value) => new Uint8Array(viewOf(value));
const encode = (text) => new Uint8Array(host.encode(`${text}`));
const decode = (view) => host.decode([copyOf(view).buffer, "utf-8", 0, 1]).replace(/^\ufeff/, "");

module.exports = { concatenate, copyOf, decode, encode, isBytes, viewOf };
