// The step's stdout and stderr. Node's streams take a tenth of its start to load, so they wait until asked for.
"use strict";

const { writeSync } = require("node:fs");

const streams = {};

// Nothing is queued, as that would be lost on exit.
function writeAll(fd, data) {
  while (data.length) {
    try {
      data = data.subarray(writeSync(fd, data));
    } catch (error) {
      if (error.code !== "EAGAIN") return error;
      // A child, such as another Node, has made the pipe non-blocking.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    }
  }
}

for (const [name, fd] of [["stdout", 1], ["stderr", 2]]) {
  const { get } = Object.getOwnPropertyDescriptor(process, name);
  Object.defineProperty(process, name, {
    get() {
      if (!streams[fd]) {
        const stream = get.call(process);
        stream._handle?.setBlocking(true); // As the step's children expect to find it.
        stream._write = (data, encoding, done) => done(writeAll(fd, Buffer.from(data, encoding)));
        stream._writev = null;
        streams[fd] = { stream, write: stream.write };
      }
      return streams[fd].stream;
    },
  });
}

function print(isError, text) {
  const fd = isError ? 2 : 1;
  const loaded = streams[fd];
  // The step may have replaced `write`. Otherwise its stream is passed by, as a `pipeline` will have ended it.
  if (loaded && loaded.stream.write !== loaded.write) loaded.stream.write(text);
  else writeAll(fd, Buffer.from(text));
}

module.exports = { print };
