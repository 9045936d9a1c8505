// The few functions that undici's classes take from Node's buffer, crypto, stream and util modules.
const host = require("../isolate/host.js");

const tagOf = (value) => Object.prototype.toString.call(value).slice(8, -1);
const isArrayBuffer = (value) => tagOf(value) === "ArrayBuffer";
const isSharedArrayBuffer = (value) => tagOf(value) === "SharedArrayBuffer";

const types = {
  isArrayBuffer,
  isSharedArrayBuffer,
  isAnyArrayBuffer: (value) => isArrayBuffer(value) || isSharedArrayBuffer(value),
  isDataView: (value) => value instanceof DataView,
  isTypedArray: (value) => ArrayBuffer.isView(value) && !(value instanceof DataView),
  isUint8Array: (value) => value instanceof Uint8Array,
  isProxy: (value) => host.isProxy(value) === 1,
};

const inspect = (...values) => require("./inspect.js").inspect(...values);
inspect.custom = Symbol.for("nodejs.util.inspect.custom");

function createHash(algorithm) {
  return {
    update: (bytes) => ({
      digest: () => new Uint8Array(host.digest([algorithm, new Uint8Array(bytes).buffer, "", 0])).toBase64(),
    }),
  };
}

module.exports = {
  Blob: web.Blob,
  File: web.File,

  createHash,
  getHashes: () => ["sha256", "sha384", "sha512"],
  randomInt: (least, limit) => least + (Number(new BigUint64Array(host.random(8))[0] >> 11n) % (limit - least)),

  // The standard gives no way to ask a stream these two things, so they read web-streams-polyfill's fields.
  isDisturbed: (stream) => stream._disturbed,
  isErrored: (stream) => stream._state === "errored",
  Transform: class {},

  ...types,
  types,
  inspect,
  formatWithOptions: (...values) => require("./inspect.js").formatWithOptions(...values),
};
