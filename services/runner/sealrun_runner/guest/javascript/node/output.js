// The step's stdout and stderr. Node's streams take a tenth of its start to load, so they wait until asked for.
"use strict";

const { writeSync } = require("node:fs");

const streams = {};

for (const name of ["stdout", "stderr"]) {
  const { get } = Object.getOwnPropertyDescriptor(process, name);
  Object.defineProperty(process, name, {
    get() {
      if (!streams[name]) {
        streams[name] = get.call(process);
        // Or output that is still queued would be lost on exit, and a kill would lose more.
        streams[name]._handle?.setBlocking(true);
      }
      return streams[name];
    },
  });
}

function print(isError, text) {
  const name = isError ? "stderr" : "stdout";
  if (streams[name]) return streams[name].write(text); // The step may have replaced `write`.
  let rest = Buffer.from(text);
  try {
    while (rest.length) rest = rest.subarray(writeSync(isError ? 2 : 1, rest));
  } catch {
    process[name].write(rest); // A child may have made the pipe non-blocking.
  }
}

module.exports = { print };
