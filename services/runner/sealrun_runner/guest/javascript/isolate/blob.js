const { concatenate, decode, encode, isBytes, viewOf } = require("./bytes.js");

const contents = new WeakMap();

function streamOf(bytes) {
  const { ReadableStream } = require("../vendor/streams.js");
  return new ReadableStream({
    start(controller) {
      if (bytes.length) controller.enqueue(bytes);
      controller.close();
    },
  });
}

class Blob {
  constructor(parts = [], { type = "" } = {}) {
    const views = [...parts].map((part) => contents.get(part) ?? (isBytes(part) ? viewOf(part) : encode(part)));
    contents.set(this, concatenate(views));
    this.size = contents.get(this).length;
    this.type = /^[ -~]*$/.test(type) ? `${type}`.toLowerCase() : "";
  }

  get [Symbol.toStringTag]() {
    return this.constructor.name;
  }

  slice(start, end, type) {
    return new Blob([contents.get(this).subarray(start, end)], { type });
  }

  stream() {
    return streamOf(contents.get(this).slice());
  }

  async bytes() {
    return contents.get(this).slice();
  }

  async arrayBuffer() {
    return contents.get(this).slice().buffer;
  }

  async text() {
    return decode(contents.get(this));
  }
}

class File extends Blob {
  constructor(parts, name, options = {}) {
    super(parts, options);
    this.name = `${name}`;
    this.lastModified = options.lastModified ?? Date.now();
  }
}

module.exports = { Blob, File, contentOf: (blob) => contents.get(blob), streamOf };
