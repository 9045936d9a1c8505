// Node decodes the legacy encodings by other tables than the standard's, and Node 20 takes windows-1252 for
// Latin-1. So those go to the decoder that the isolate has, which is loaded when a step first needs it.
"use strict";

const { TextDecoder } = require("node:util");

const standardDecoder = (label, options) => new (require("../vendor/encoding.js").TextDecoder)(label, options);

function install() {
  const { decode } = TextDecoder.prototype;
  const decoders = new WeakMap();

  // On the prototype, so that `util.TextDecoder` and `TextDecoderStream` are mended as well.
  TextDecoder.prototype.decode = {
    decode(input = undefined, options = undefined) {
      const { encoding, fatal, ignoreBOM } = this;
      if (encoding.startsWith("utf-")) return decode.call(this, input, options);
      if (!decoders.has(this)) decoders.set(this, standardDecoder(encoding, { fatal, ignoreBOM }));
      return decoders.get(this).decode(input, options ?? undefined);
    },
  }.decode;

  // A few of the standard's encodings, such as iso-8859-16, Node doesn't know at all.
  globalThis.TextDecoder = TextDecoder.prototype.constructor = new Proxy(TextDecoder, {
    construct(Class, values, target) {
      try {
        return Reflect.construct(Class, values, target);
      } catch (error) {
        if (error.code !== "ERR_ENCODING_NOT_SUPPORTED") throw error;
        return standardDecoder(...values);
      }
    },
  });
}

module.exports = { install };
