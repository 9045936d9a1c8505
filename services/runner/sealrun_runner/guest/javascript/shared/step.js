// One step, from its job to its result or error. The isolate and Node each supply a `platform`:
//   send(kind, text)   writes a frame
//   compile(source)    gives { value }, or { error, line, column }; the source's first line is line 0
//   toBase64(bytes)
"use strict";

const { apply, keys, stringify } = require("./builtins.js");
const errors = require("./errors.js");
const { bind } = require("./inputs.js");
const { Refusal, Writer } = require("./result.js");

const LARGEST_RECORD = 1024 * 1024 / 3; // Characters that are sure to fit in a frame.

class Step {
  #header;
  #platform;
  #value;
  // Whether the main function has returned.
  returned = false;
  // Whether the result or an error has been sent.
  ended = false;
  failed = false;

  constructor(header, platform) {
    this.#header = header;
    this.#platform = platform;
    errors.setProgram(header);
  }

  warn = (fault) => this.#platform.send("W", stringify(fault));

  // Calls the step's function. Resolves once that has returned or failed.
  async start(nextText, ownNames) {
    try {
      const scope = bind(this.#header, nextText, this.warn, { __proto__: null, ...ownNames });
      const names = keys(scope);
      // Only names, each a checked identifier, are put into the source.
      const source = `(function([${names.join()}]){return async function(){\n${this.#header.source}\n}})`;
      const compiled = this.#platform.compile(source);
      if ("error" in compiled) return this.throw("SYNTAX_ERROR", compiled.error, compiled);
      const main = compiled.value(names.map((name) => scope[name]));
      this.#value = await apply(main, undefined, []);
      this.returned = true;
    } catch (error) {
      this.throw("UNCAUGHT_EXCEPTION", error);
    }
  }

  sendResult() {
    if (this.ended) return;
    try {
      new Writer({
        maxBytes: this.#header.result_bytes,
        maxDepth: this.#header.json_depth,
        emit: (text) => this.#platform.send("R", text),
        warn: this.warn,
        toBase64: this.#platform.toBase64,
      }).write(this.#value);
      this.ended = true;
    } catch (error) {
      if (error instanceof Refusal) this.fail(error.fault);
      else this.throw("UNCAUGHT_EXCEPTION", error); // From a getter or toJSON of the step's.
    }
  }

  throw(reason, thrown, position) {
    if (this.ended) return;
    const fault = errors.describe(reason, thrown, position);
    if (fault.type === "RangeError" && fault.message === "Array buffer allocation failed") fault.reason = "OUT_OF_MEMORY";
    this.fail(fault);
  }

  failAsStuck() {
    const message = "The step awaits a promise that can never settle: no timer or request is pending.";
    this.fail({ __proto__: null, reason: "UNSETTLED_PROMISE", message });
  }

  fail(fault) {
    if (this.ended) return;
    this.ended = this.failed = true;
    let text = stringify(fault);
    if (text.length > LARGEST_RECORD) {
      fault.stack = "";
      while ((text = stringify(fault)).length > LARGEST_RECORD) fault.message = fault.message.slice(0, fault.message.length / 2);
    }
    this.#platform.send("X", text);
  }
}

module.exports = { Step };
