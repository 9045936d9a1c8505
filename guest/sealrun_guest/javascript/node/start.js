// Starts Node ahead of a step: loads our runtime and the packages named, from V8's code cache if there is one.
//   start.js CHANNEL CACHE PACKAGE...    CHANNEL and CACHE are descriptors; CACHE is -1 if there is none
//   start.js make CACHE PACKAGE...       fills CACHE, in a process that never sees a step
"use strict";

// The heap has its size by now. While the flag stays set, V8 rejects the code cache of Node's own modules.
try {
  process.binding("v8").setFlagsFromString("--max-old-space-size=0");
} catch {} // Node then only starts more slowly.

const { closeSync, fstatSync, readSync, writeFileSync } = require("node:fs");
const Module = require("node:module");
const { Script } = require("node:vm");

const [channel, cache, ...packages] = process.argv.slice(2);
const making = channel === "make";

// The cache is a line of JSON, which gives each file's name and size, and then their code.
function readCache(fd) {
  const data = Buffer.allocUnsafe(fstatSync(fd).size);
  readSync(fd, data, 0, data.length, 0);
  closeSync(fd);
  let at = data.indexOf("\n") + 1;
  return new Map(JSON.parse(data.toString("utf8", 0, at)).map(([file, size]) => [file, data.subarray(at, (at += size))]));
}

const cached = making || cache < 0 ? new Map() : readCache(Number(cache));
const scripts = new Map();
const { _compile } = Module.prototype;
Module.prototype._compile = function (source, filename) {
  const script = new Script(Module.wrap(source), { filename, cachedData: cached.get(filename) });
  if (making) scripts.set(filename, script);
  const ownRequire = Module.createRequire(filename);
  return script.runInThisContext().call(this.exports, this.exports, ownRequire, this, filename, this.path);
};
const { serve } = require("./main.js");
const preloaded = new Map();
for (const name of packages) {
  try {
    // Not from the working folder, where the step may yet install a version of its own.
    preloaded.set(name, Module.createRequire("/")(name));
  } catch {} // The step that loads it gets the error, with its own line.
}
Module.prototype._compile = _compile;

if (making) {
  const code = [...scripts].map(([file, script]) => [file, script.createCachedData()]);
  const index = JSON.stringify(code.map(([file, data]) => [file, data.length]));
  writeFileSync(Number(cache), Buffer.concat([Buffer.from(`${index}\n`), ...code.map(([, data]) => data)]));
} else {
  serve(preloaded);
}
