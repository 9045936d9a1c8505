// Stack traces that show only the step's own frames, and the report of what a step threw.
"use strict";

const { Error, indexOf, isPrototypeOf, slice, weakGet, weakSet } = require("./builtins.js");
const { stringifyExactly } = require("./json.js");
const { diagnostic } = require("./wire.js");
const work = require("./work.js");

const STEP_FILE = "step.js";
const TRACE_LENGTH = 50; // Enough to reach the step's frame from deep in a package.
const LONGEST_TEXT = 200_000;
const ErrorPrototype = Error.prototype;
const positions = new WeakMap();
const origins = new WeakMap();

// The step that runs here: its source and values, and for hints, `inputNames` and `givenValues` (the inputs first).
// In a stateful session each step's script has a `file` of its own, which tells its frames from earlier steps'.
let program = { source: "", values: [] };
let showsFile = () => false;

function replaceAll(text, from, to) {
  let done = "";
  for (let at; (at = indexOf(text, from)) >= 0; text = slice(text, at + from.length)) done += slice(text, 0, at) + to;
  return done + text;
}

// V8 quotes code in its messages. Put what the author wrote in place of the compiler's names.
function asWritten(text) {
  if (indexOf(text, "__s") < 0) return text;
  const values = [...program.values].sort((a, b) => b.identifier.length - a.identifier.length);
  for (const { identifier, written } of values) text = replaceAll(text, identifier, written);
  text = text.replace(/__sealrun_(?:work|call)\.\w+\(\.\.\.\)/g, "(intermediate value)");
  return replaceAll(replaceAll(text, "__sealrun_import", "import"), "__sealrun_meta", "import.meta");
}

function headline(error) {
  try {
    const name = `${error.name ?? "Error"}`;
    const message = `${error.message ?? ""}`;
    return name && message ? `${name}: ${message}` : name || message;
  } catch {
    return "Error";
  }
}

// The runner maps a report's columns back. In a trace that the step itself reads, this takes out the longest
// shift: the text that `tracking.py` has inserted.
function untrackedColumn(line, column) {
  if (indexOf(program.source, "/*<s*/") < 0) return column;
  program.lines ??= program.source.split("\n");
  const before = slice(program.lines[line - 1] ?? "", 0, column - 1);
  return column - before.length + before.replace(/ \/\*<s\*\/.*?(?:\/\*s>\*\/|$)/g, "").length;
}

function prepareStackTrace(error, sites) {
  let frames = "";
  let shown = "";
  let position;
  for (let i = 0; i < sites.length; i++) {
    const site = sites[i];
    const file = site.getFileName();
    if (file === (program.file ?? STEP_FILE)) {
      const line = site.getLineNumber();
      const column = site.getColumnNumber();
      if (!(line > 0)) continue;
      position ??= { line, column };
      const name = site.getFunctionName();
      const isNamed = name && indexOf(name, "__sealrun_") < 0;
      const frame = (place) => (isNamed ? `\n    at ${asWritten(name)} (${place})` : `\n    at ${place}`);
      frames += frame(`${STEP_FILE}:${line}:${column}`);
      shown += frame(`${STEP_FILE}:${line}:${untrackedColumn(line, column)}`);
      if (name && indexOf(name, "__sealrun_load") === 0) break; // Below a hoisted import is only its call.
    } else if (file && showsFile(file)) {
      frames += `\n    at ${site}`;
      shown += `\n    at ${site}`;
    }
  }
  weakSet(positions, error, { position, frames, shown });
  return asWritten(headline(error)) + shown;
}

// `shows(file)` says which frames outside the step's own code belong in a trace.
function install(shows) {
  if (shows) showsFile = shows;
  Object.defineProperty(Error, "prepareStackTrace", { value: prepareStackTrace, writable: true, configurable: true });
}

function traceOf(error) {
  const { stack } = error; // V8 formats a trace when it is first read.
  const trace = weakGet(positions, error);
  if (trace?.position) return trace;
  const origin = weakGet(origins, error);
  if (origin) return traceOf(origin);
  // The step or a package has formatted this one itself.
  const found = typeof stack === "string" && /^ +at (?:.*[ (])?step\.js:(\d+):(\d+)\)?$/m.exec(stack);
  if (found) return { position: { line: +found[1], column: +found[2] }, frames: `\n    at ${STEP_FILE}:${found[1]}:${found[2]}` };
  return trace ?? { position: undefined, frames: "" };
}

// The frames of a trace, for the step to see.
function framesOf(error) {
  const trace = traceOf(error);
  return trace.shown ?? trace.frames;
}

// Blames an error that was made far from the step on the place where `origin`, another Error, was made.
function blame(error, origin) {
  if (!isError(error) || traceOf(error).position) return error;
  weakSet(origins, error, origin);
  try {
    error.stack = headline(error) + framesOf(origin);
  } catch {
    // It is frozen; the report still gets the line.
  }
  return error;
}

const isError = (value) => typeof value === "object" && isPrototypeOf(ErrorPrototype, value);
const cut = (text) => (text.length > LONGEST_TEXT ? `${slice(text, 0, LONGEST_TEXT)}…` : text);

// V8 counts UTF-16 units, and ends a line at more than a line feed.
function inCodePoints({ line, column }) {
  const { source } = program;
  const place = { line: 1, column: 1 };
  for (let at = 0; line > 1 || column > 1; at++) {
    if (at === source.length) return line > 1 ? { line: 0, column: 0 } : place;
    const c = source[at];
    if (line === 1) column--;
    else if (c === "\n" || c === "\u2028" || c === "\u2029" || (c === "\r" && source[at + 1] !== "\n")) line--;
    if (c === "\n") {
      place.line++;
      place.column = 1;
    } else if (c < "\udc00" || c > "\udfff") place.column++;
  }
  return place;
}

function showThrown(value) {
  try {
    const text = stringifyExactly(value);
    if (text !== undefined && (text !== "null" || value === null)) return text;
  } catch {
    // A cycle, most likely.
  }
  return require("./inspect.js").inspect(value);
}

function causesOf(error) {
  const causes = [];
  for (let { cause } = error; isError(cause) && causes.length < 5; { cause } = cause) causes[causes.length] = cause;
  return causes;
}

// The diagnostic for what a step threw. `position` is for a syntax error, which has no frames.
function describe(reason, thrown, position) {
  const report = diagnostic(reason, "The step threw a value that can't be shown.");
  try {
    if (!isError(thrown)) {
      report.line = work.lineOfThrown(thrown);
      report.message = cut(showThrown(thrown));
      return report;
    }
    const name = `${thrown.name}`;
    report.type = slice(name === "Error" ? `${thrown.constructor?.name || name}` : name, 0, 1000);
    report.message = cut(asWritten(`${thrown.message}`));
    const trace = traceOf(thrown);
    let stack = asWritten(headline(thrown)) + trace.frames;
    position ??= trace.position;
    const causes = causesOf(thrown);
    for (let i = 0; i < causes.length; i++) {
      stack += `\nCaused by ${asWritten(headline(causes[i]))}${traceOf(causes[i]).frames}`;
      position ??= traceOf(causes[i]).position;
    }
    // Node's fetch keeps what went wrong, such as the host that was refused, in its cause.
    if (report.message === "fetch failed" && causes[0]?.message) report.message = cut(`fetch failed: ${causes[0].message}`);
    report.stack = cut(stack);
    if (position) ({ line: report.line, column: report.column } = inCodePoints(position));
    else report.line = work.lineOfThrown(thrown);
    if (name === "ReferenceError" || name === "SyntaxError" || name === "TypeError") {
      const hint = require("./hints.js").hintFor(name, report.message, program, report.line);
      if (hint) report.message += `. ${hint}`;
    }
  } catch {
    // A getter of the step's has thrown. What was found so far stands.
  }
  return report;
}

// The diagnostic that answers the deadline: where the code is running, or else waiting.
function describeTimeout(waitingLine) {
  install(); // The step may have changed how traces are made.
  Error.stackTraceLimit = TRACE_LENGTH;
  const { position, frames } = traceOf(new Error());
  const report = diagnostic("TIMED_OUT", "");
  if (position) return Object.assign(report, inCodePoints(position), { stack: `Timed out${frames}` });
  return Object.assign(report, { line: waitingLine });
}

module.exports = {
  STEP_FILE,
  TRACE_LENGTH,
  blame,
  describe,
  describeTimeout,
  framesOf,
  install,
  isError,
  setProgram(fields) {
    program = fields;
  },
};
