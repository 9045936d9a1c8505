// event-target-shim's classes, and the small ones that the standard builds on them.
const shim = require("../vendor/events.js");
const { web } = require("./globals.js");
const { showFields } = require("./inspection.js");
const loop = require("./loop.js");

const { Event, EventTarget } = shim;
const INTERNAL = Symbol("internal");

shim.setWarningHandler(() => {});
// What a listener throws fails the step, as an uncaught exception does.
shim.setErrorHandler((error) => {
  loop.timers.queueMicrotask(() => {
    throw error;
  });
});

class CustomEvent extends Event {
  #detail;

  constructor(type, options = undefined) {
    super(type, options);
    this.#detail = options?.detail ?? null;
  }

  get detail() {
    return this.#detail;
  }
}

// It is defined inside the class, to reach the private fields.
let abort;

class AbortSignal extends EventTarget {
  #aborted = false;
  #reason;
  #sources = [this]; // For one from `AbortSignal.any`, the original signals that it follows.
  #followers = new Set();

  static {
    abort = (signal, reason = new web.DOMException("This operation was aborted", "AbortError")) => {
      if (signal.#aborted) return signal;
      // All are aborted before any listener runs.
      const signals = [signal, ...signal.#followers];
      for (const each of signals) {
        each.#aborted = true;
        each.#reason = reason;
        for (const source of each.#sources) source.#followers.delete(each);
      }
      for (const each of signals) each.dispatchEvent(new Event("abort"));
      return signal;
    };
  }

  constructor(key = undefined) {
    if (key !== INTERNAL) throw new TypeError("Illegal constructor");
    super();
  }

  static abort(reason = undefined) {
    return abort(new AbortSignal(INTERNAL), reason);
  }

  static timeout(milliseconds) {
    if (typeof milliseconds !== "number") throw new TypeError('The "delay" argument must be of type number.');
    if (milliseconds !== milliseconds >>> 0) throw new RangeError('The value of "delay" is out of range.');
    const signal = new AbortSignal(INTERNAL);
    const expire = () => abort(signal, new web.DOMException("The operation was aborted due to timeout", "TimeoutError"));
    loop.lingeringTimeout(expire, milliseconds);
    return signal;
  }

  static any(signals) {
    const signal = new AbortSignal(INTERNAL);
    const given = [...signals];
    if (!given.every((each) => each instanceof AbortSignal)) throw new TypeError("Each of the signals must be an AbortSignal.");
    const aborted = given.find((each) => each.#aborted);
    if (aborted) return abort(signal, aborted.#reason);
    signal.#sources = given.flatMap((each) => each.#sources);
    for (const source of signal.#sources) source.#followers.add(signal);
    return signal;
  }

  get aborted() {
    return this.#aborted;
  }

  get reason() {
    return this.#reason;
  }

  throwIfAborted() {
    if (this.#aborted) throw this.#reason;
  }
}

class AbortController {
  #signal = new AbortSignal(INTERNAL);

  get signal() {
    return this.#signal;
  }

  abort(reason = undefined) {
    abort(this.#signal, reason);
  }
}

shim.defineEventAttribute(AbortSignal.prototype, "abort");
showFields(Event, ["type", "defaultPrevented", "cancelable", "timeStamp"]);
showFields(AbortSignal, ["aborted"]);
showFields(AbortController, ["signal"]);

module.exports = { AbortController, AbortSignal, CustomEvent, Event, EventTarget };
for (const [value, Class] of Object.entries(module.exports)) {
  Object.defineProperty(Class.prototype, Symbol.toStringTag, { value, configurable: true });
}
