const { DOMException } = require("./exception.js");
const loop = require("./loop.js");

class Event {
  defaultPrevented = false;
  target = null;

  constructor(type, { cancelable = false } = {}) {
    this.type = `${type}`;
    this.cancelable = !!cancelable;
  }

  preventDefault() {
    this.defaultPrevented = this.cancelable;
  }
}

class EventTarget {
  #listeners = new Map(); // By type, then by listener: whether it is for one event only.

  addEventListener(type, listener, options) {
    if (!listener || options?.signal?.aborted) return;
    if (!this.#listeners.has(type)) this.#listeners.set(type, new Map());
    this.#listeners.get(type).set(listener, !!options?.once);
    options?.signal?.addEventListener("abort", () => this.removeEventListener(type, listener));
  }

  removeEventListener(type, listener) {
    this.#listeners.get(type)?.delete(listener);
  }

  dispatchEvent(event) {
    event.target = event.currentTarget = this;
    for (const [listener, once] of [...(this.#listeners.get(event.type) ?? [])]) {
      if (once) this.removeEventListener(event.type, listener);
      if (typeof listener === "function") loop.guarded(listener, this, [event]);
      else loop.guarded(listener.handleEvent, listener, [event]);
    }
    return !event.defaultPrevented;
  }
}

let abort;

class AbortSignal extends EventTarget {
  #aborted = false;
  #reason;
  onabort = null;

  static {
    abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
      if (signal.#aborted) return signal;
      signal.#aborted = true;
      signal.#reason = reason;
      if (signal.onabort) signal.addEventListener("abort", signal.onabort);
      signal.dispatchEvent(new Event("abort"));
      return signal;
    };
  }

  static abort = (reason) => abort(new AbortSignal(), reason);

  static timeout(milliseconds) {
    const signal = new AbortSignal();
    const reason = new DOMException("The operation was aborted due to timeout", "TimeoutError");
    loop.timers.setTimeout(() => abort(signal, reason), milliseconds);
    return signal;
  }

  static any(signals) {
    const signal = new AbortSignal();
    for (const each of signals) {
      if (each.aborted) return abort(signal, each.reason);
      each.addEventListener("abort", () => abort(signal, each.reason));
    }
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
  signal = new AbortSignal();

  abort(reason) {
    abort(this.signal, reason);
  }
}

module.exports = { AbortController, AbortSignal, Event, EventTarget };
