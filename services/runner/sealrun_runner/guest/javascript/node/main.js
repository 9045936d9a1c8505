// Runs one step on Node. The process starts ahead of the step, and waits for its job.
"use strict";

const { existsSync, lstatSync, readFileSync } = require("node:fs");
const { Script } = require("node:vm");
const builtins = require("../shared/builtins.js");
const { createConsole } = require("../shared/console.js");
const errors = require("../shared/errors.js");
const { createSim, errorFrom } = require("../shared/sim.js");
const { Step } = require("../shared/step.js");
const channel = require("./channel.js");
const charsets = require("./charsets.js");
const { createLoaders } = require("./modules.js");
const { print } = require("./output.js");

const FOLDER = process.cwd();
const FILE = `${FOLDER}/${errors.STEP_FILE}`;
const RESULT_FILE = `${process.env.STEP_OUT}/result.json`;
const { exit } = process;
const { setImmediate, setTimeout } = globalThis;

const platform = {
  send: channel.send,
  toBase64: (bytes) => Buffer.from(bytes).toString("base64"),
  compile(source) {
    try {
      return { value: new Script(source, { filename: errors.STEP_FILE, lineOffset: -1 }).runInThisContext() };
    } catch (error) {
      // Node tells the place only by quoting the line, with a caret below it.
      const [, line = 0, indent = ""] = /^step\.js:(\d+)\n.*\n(\s*)/.exec(error.stack) ?? [];
      return { error, line: +line, column: indent.length + 1 };
    }
  },
};

async function ask(method, values) {
  channel.send("C", JSON.stringify({ id: 1, method, arguments: values }));
  const { parts, payload } = channel.receive();
  const { error } = JSON.parse(payload);
  if (error) throw errorFrom(error);
  return Buffer.concat(parts).toString();
}

function run(header, preloaded) {
  Object.assign(process.env, header.environment);
  const step = new Step(header, platform);
  const secrets = { ...header.secrets };
  const { require, load } = createLoaders(FILE, header.node_paths, preloaded);
  Object.assign(console, createConsole(print, () => secrets));
  globalThis.sim = createSim(ask, step.warn);

  const end = () => (step.failed ? exit(1) : exit());
  process.on("uncaughtException", (error) => (step.throw("UNCAUGHT_EXCEPTION", error), end()));
  process.on("unhandledRejection", (reason) => (step.throw("UNHANDLED_REJECTION", reason), end()));
  process.on("beforeExit", () => (step.failAsStuck(), end()));

  const module = { exports: {}, filename: FILE };
  require.main = module;
  const names = {
    require,
    module,
    exports: module.exports,
    __filename: FILE,
    __dirname: FOLDER,
    __sealrun_import: load,
    __sealrun_meta: { url: `file://${FILE}`, filename: FILE, dirname: FOLDER, main: true },
  };
  function finish() {
    // The file wins, even over a value that can't be JSON.
    if (!(existsSync(RESULT_FILE) && lstatSync(RESULT_FILE).isFile())) step.sendResult();
    end();
  }
  // Rejections that nobody handles are reported before the next turn of the loop.
  step.start(channel.nextText, names).then(() => setImmediate(finish));
}

// Sends DONE of `wire.py`, after the step's own exit handlers.
function announceEnd() {
  const { _kill, reallyExit, resourceUsage } = process;
  const baseline = resourceUsage().maxRSS;
  process.reallyExit = (code) => {
    try {
      // Signal 0 sends nothing. A page fault of a child's means that it used time which Node can't tell.
      const isAlone = _kill(-1, 0) !== 0 && readFileSync("/proc/self/stat", "utf8").split(") ").pop().split(" ")[8] === "0";
      if (!code && isAlone) {
        const used = resourceUsage();
        const seconds = (used.userCPUTime + used.systemCPUTime) / 1e6;
        channel.send("D", `{"cpu_seconds":${seconds},"peak_memory_bytes":${(used.maxRSS - baseline) * 1024}}`);
      }
    } finally {
      reallyExit(code);
    }
  };
}

function serve(preloaded) {
  builtins.platform.util = require("node:util");
  // A module loader of ours has the step's file name, in whichever folder it loads from.
  const isLoader = (file) => file.endsWith(`/${errors.STEP_FILE}`) && !file.includes("/node_modules/");
  errors.install((file) => !isLoader(file) && (file.includes("/node_modules/") || file.includes(`${FOLDER}/`)));
  // Node's own timer doesn't count as pending, so a step that waits for the signal would seem stuck.
  const { timeout } = AbortSignal;
  AbortSignal.timeout = (delay) => {
    const signal = timeout(delay);
    setTimeout(() => signal, delay);
    return signal;
  };
  Error.stackTraceLimit = errors.TRACE_LENGTH;
  charsets.install();
  announceEnd();
  process.argv.splice(1, Infinity, FILE);
  process.execArgv.length = 0;
  run(JSON.parse(channel.nextText()), preloaded);
}

module.exports = { serve };
