// web-streams-polyfill's classes, shown without their inner workings.
const work = require("../shared/work.js");
const { restoreNames, showAs, showFields } = require("./inspection.js");

const streams = restoreNames(require("../vendor/streams.js"));
const { from } = streams.ReadableStream;
const { pipeTo } = streams.ReadableStream.prototype;

// A pipe holds the step even if nothing awaits it, as it does on Node.
streams.ReadableStream.prototype.pipeTo = {
  async pipeTo(destination, options = undefined) {
    const task = work.startRequest();
    try {
      await pipeTo.call(this, destination, options);
    } finally {
      task.leave();
    }
  },
}.pipeTo;

// Node takes a string for its characters.
streams.ReadableStream.from = { from: (source) => from(typeof source === "string" ? [...source] : source) }.from;

showAs(streams.ReadableStream, (stream, show) => {
  const supportsBYOB = stream._readableStreamController instanceof streams.ReadableByteStreamController;
  return `ReadableStream ${show({ locked: stream.locked, state: stream._state, supportsBYOB })}`;
});
showAs(streams.WritableStream, (stream, show) => `WritableStream ${show({ locked: stream.locked, state: stream._state })}`);
showFields(streams.TransformStream, ["readable", "writable"]);

module.exports = streams;
