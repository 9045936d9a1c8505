// The web's globals. Most steps use few of them, so each file is loaded when one of its names is first read.
const { defineProperty } = require("../shared/builtins.js");

const FILES = {
  "./url.js": ["URL", "URLSearchParams"],
  "./encoding.js": ["TextEncoder", "TextDecoder", "atob", "btoa"],
  "./exception.js": ["DOMException"],
  "./events.js": ["Event", "EventTarget", "AbortController", "AbortSignal"],
  "./clone.js": ["structuredClone"],
  "./crypto.js": ["crypto", "CryptoKey"],
  "./performance.js": ["performance"],
  "./blob.js": ["Blob", "File"],
  "./form.js": ["FormData"],
  "./headers.js": ["Headers"],
  "./fetch.js": ["fetch", "Request", "Response"],
  "../vendor/streams.js": ["ReadableStream", "WritableStream", "TransformStream"],
  "./sim.js": ["sim"],
};

function define(name, value) {
  defineProperty(globalThis, name, { __proto__: null, value, writable: true, configurable: true });
  return value;
}

let loading = false;

function load(name, file) {
  if (loading) return undefined; // A polyfill is looking for the very thing that it supplies.
  loading = true;
  try {
    return define(name, require(file)[name]);
  } finally {
    loading = false;
  }
}

function install(ready) {
  for (const [name, value] of Object.entries(ready)) define(name, value);
  for (const [file, names] of Object.entries(FILES)) {
    for (const name of names) {
      defineProperty(globalThis, name, {
        get: () => load(name, file),
        set: (value) => define(name, value),
        configurable: true,
      });
    }
  }
}

module.exports = { install };
