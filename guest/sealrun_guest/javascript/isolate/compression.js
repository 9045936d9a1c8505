// The compression streams, on pako, which is zlib in JavaScript.
const { Deflate, Inflate } = require("../vendor/zlib.js");
const { viewOf } = require("./bytes.js");
const { web } = require("./globals.js");

// zlib takes the kind of wrapper as part of the window's size.
const FORMATS = {
  __proto__: null,
  gzip: { windowBits: 31 },
  deflate: { windowBits: 15 },
  "deflate-raw": { windowBits: 15, raw: true },
};
const NO_FLUSH = 0;
const SYNC_FLUSH = 2;
const FINISH = 4;
const BUFFER_ERROR = -5;

function failure({ err, msg }) {
  if (err === BUFFER_ERROR) return Object.assign(new TypeError("unexpected end of file"), { code: "Z_BUF_ERROR" });
  return Object.assign(new TypeError(msg), { code: "Z_DATA_ERROR" });
}

function transformWith(Codec, format, flushMode) {
  const options = FORMATS[format];
  if (!options) throw new TypeError(`The argument 'format' is invalid. Received '${format}'`);
  let output;
  let codec;

  function push(bytes, mode) {
    if (!codec) {
      codec = new Codec(options);
      codec.onData = (piece) => output.enqueue(piece.slice());
    }
    if (!codec.push(bytes, mode)) throw failure(codec);
  }

  return new web.TransformStream({
    start(controller) {
      output = controller;
    },
    transform(chunk) {
      // Node takes text too.
      const bytes = typeof chunk === "string" ? new web.TextEncoder().encode(chunk) : viewOf(chunk);
      // A gzip file may be several joined, and a chunk may end just where one of them does.
      if (codec?.ended && format === "gzip" && bytes[0]) codec = undefined;
      if (bytes.length) push(bytes, flushMode);
    },
    flush: () => push(new Uint8Array(), FINISH),
  });
}

function streamClass(name, Codec, flushMode) {
  const Class = class {
    #transform;

    constructor(format) {
      this.#transform = transformWith(Codec, `${format}`, flushMode);
    }

    get readable() {
      return this.#transform.readable;
    }

    get writable() {
      return this.#transform.writable;
    }
  };
  Object.defineProperty(Class.prototype, Symbol.toStringTag, { value: name, configurable: true });
  return Object.defineProperty(Class, "name", { value: name });
}

module.exports = {
  CompressionStream: streamClass("CompressionStream", Deflate, NO_FLUSH),
  DecompressionStream: streamClass("DecompressionStream", Inflate, SYNC_FLUSH),
};
