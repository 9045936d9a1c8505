// One step of a stateful session, from its job to its DONE.
"use strict";

const { lstatSync } = require("node:fs");
const channel = require("../../javascript/node/channel.js");
const errors = require("../../javascript/shared/errors.js");
const { bind } = require("../../javascript/shared/inputs.js");
const { inspect } = require("../../javascript/shared/inspect.js");
const { Refusal, Writer } = require("../../javascript/shared/result.js");
const { Step } = require("../../javascript/shared/step.js");
const { Kind, diagnostic } = require("../../javascript/shared/wire.js");
const awaits = require("./awaits.js");
const { UnfinishedWork } = require("./unfinished.js");
const variables = require("./variables.js");

const DISPLAY = "V";
// People end a step with a huge value only to look at it.
const MAX_EXPRESSION_BYTES = 1024 * 1024;
const RESULT_FILE = `${process.env.STEP_OUT}/result.json`;

const hasResultFile = () => lstatSync(RESULT_FILE, { throwIfNoEntry: false })?.isFile() ?? false;

class Cell {
  #header;
  #step; // Reports errors and warnings, as in any step.
  #keepAlive;
  #onEnd;
  #isExpression = false;
  isOver = false;
  isInterrupted = false;
  waitingLine = 0;

  constructor(header, keepAlive, onEnd) {
    this.#header = header;
    this.#keepAlive = keepAlive;
    this.#onEnd = onEnd;
    this.#step = new Step(header, { send: channel.send });
  }

  // Reads the rest of the job.
  receive(file, ownNames) {
    const __sealrun_last = (value) => {
      this.#isExpression = true;
      return value;
    };
    const scope = bind(this.#header, channel.nextText, { __proto__: null, ...ownNames, ...awaits.names, __sealrun_last });
    const { source, values } = this.#header;
    const givenValues = [scope.params, ...values.map((each) => scope[each.identifier])];
    errors.setProgram({ file, source, values, givenValues, inputNames: Object.keys(scope.params) });
    if (source.includes("__sealrun_work.own(")) awaits.watchRaces();
    return () => awaits.runAs(this, () => this.#run(scope, file));
  }

  async #run(scope, file) {
    try {
      const unfinished = new UnfinishedWork(this.#keepAlive, this.#step.warn);
      const value = await variables.compile(this.#header.source, scope, file)();
      await unfinished.wait(this);
      if (this.isOver) return;
      if (this.#isExpression) this.#show(value);
      else if (!hasResultFile()) this.#sendResult(value, this.#header.result_bytes);
      this.end(0);
    } catch (error) {
      if (error instanceof Refusal) this.#fail(error.diagnostic);
      else this.throw("UNCAUGHT_EXCEPTION", error);
    }
  }

  #show(value) {
    if (value === undefined) return;
    channel.send(Kind.PART, inspect(value));
    channel.send(DISPLAY, JSON.stringify({ media_type: "text/plain", starts_display: true, is_result: true }));
    if (hasResultFile()) return;
    try {
      this.#sendResult(value, Math.min(this.#header.result_bytes, MAX_EXPRESSION_BYTES));
    } catch (error) {
      // It has been shown, so one that can't be JSON is no fault.
      if (error?.diagnostic?.reason !== "RESULT_TOO_LARGE") return;
      const message = "The last expression is only shown, as it is large. To have it as the result, `return` it.";
      this.#step.warn(diagnostic("RESULT_LEFT_OUT", message));
    }
  }

  // Nothing is sent until all is written, since the step may succeed without it.
  #sendResult(value, maxBytes) {
    const frames = [];
    new Writer({
      maxBytes,
      maxDepth: this.#header.json_depth,
      emit: (text) => frames.push([Kind.RESULT, text]),
      warn: (report) => frames.push([Kind.WARNING, JSON.stringify(report)]),
      toBase64: (bytes) => Buffer.from(bytes).toString("base64"),
      onBytes: () => frames.push([Kind.RESULT_IS_BYTES, ""]),
    }).write(value);
    for (const [kind, text] of frames) channel.send(kind, text);
  }

  throw(reason, thrown) {
    if (this.isOver) return;
    this.#step.throw(reason, thrown);
    this.end(1);
  }

  #fail(report) {
    if (this.isOver) return;
    this.#step.fail(report);
    this.end(1);
  }

  // `place` is where the code was when the signal came.
  interrupt(place) {
    this.#fail(Object.assign(place, { reason: "INTERRUPTED", message: "The step was interrupted." }));
  }

  end(exitCode) {
    if (this.isOver) return;
    this.isOver = true;
    channel.send(Kind.DONE, JSON.stringify({ cpu_seconds: 0, exit_code: exitCode }));
    this.#onEnd();
  }
}

module.exports = { Cell };
