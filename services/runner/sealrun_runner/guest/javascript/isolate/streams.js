// web-streams-polyfill's classes, shown without their inner workings.
const streams = require("../vendor/streams.js");
const { showAs, showFields } = require("./inspection.js");

const { from } = streams.ReadableStream;

// Node takes a string for its characters.
streams.ReadableStream.from = { from: (source) => from(typeof source === "string" ? [...source] : source) }.from;

showAs(streams.ReadableStream, (stream, show) => {
  const supportsBYOB = stream._readableStreamController instanceof streams.ReadableByteStreamController;
  return `ReadableStream ${show({ locked: stream.locked, state: stream._state, supportsBYOB })}`;
});
showAs(streams.WritableStream, (stream, show) => `WritableStream ${show({ locked: stream.locked, state: stream._state })}`);
showFields(streams.TransformStream, ["readable", "writable"]);

module.exports = streams;
