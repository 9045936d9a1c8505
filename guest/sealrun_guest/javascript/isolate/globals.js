// The web's globals. Most steps use few of them, so each file is loaded when one of its names is first read.
const { defineProperty } = require("../shared/builtins.js");

const FILES = {
  "./url.js": ["URL", "URLSearchParams"],
  "../vendor/encoding.js": ["TextEncoder", "TextDecoder", "TextEncoderStream", "TextDecoderStream"],
  "./base64.js": ["atob", "btoa"],
  "./buffer.js": ["Buffer"],
  "../vendor/exception.js": ["DOMException"],
  "./events.js": ["Event", "CustomEvent", "EventTarget", "AbortController", "AbortSignal"],
  "./clone.js": ["structuredClone"],
  "./crypto.js": ["crypto", "Crypto", "CryptoKey", "SubtleCrypto"],
  "./performance.js": ["performance"],
  "./blob.js": ["Blob", "File"],
  "./fetch.js": ["fetch"],
  "./undici.js": ["FormData", "Headers", "Request", "Response"],
  "./compression.js": ["CompressionStream", "DecompressionStream"],
  "./streams.js": [
    "ReadableStream", "ReadableStreamDefaultReader", "ReadableStreamDefaultController",
    "ReadableStreamBYOBReader", "ReadableStreamBYOBRequest", "ReadableByteStreamController",
    "WritableStream", "WritableStreamDefaultWriter", "WritableStreamDefaultController",
    "TransformStream", "TransformStreamDefaultController", "ByteLengthQueuingStrategy", "CountQueuingStrategy",
  ],
  "./sim.js": ["sim"],
};

// The same names for our own files and bundles, whatever a step does to its globals.
const web = { __proto__: null };

function define(object, name, value) {
  defineProperty(object, name, { __proto__: null, value, writable: true, configurable: true });
  return value;
}

function install(ready) {
  for (const [name, value] of Object.entries(ready)) define(globalThis, name, value);
  define(globalThis, "global", globalThis);
  for (const [file, names] of Object.entries(FILES)) {
    for (const name of names) {
      const load = () => require(file)[name];
      defineProperty(web, name, { get: load });
      defineProperty(globalThis, name, {
        get: () => define(globalThis, name, load()),
        set: (value) => define(globalThis, name, value),
        configurable: true,
      });
    }
  }
}

module.exports = { install, web };
