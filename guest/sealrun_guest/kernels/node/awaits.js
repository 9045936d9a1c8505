// Follows the `await`s of each step, so that an interrupted step doesn't go on when what it waited for comes.
// The compiler's `tracking.py` inserts the calls. In a session, only those about waiting and throwing matter.
"use strict";

const { promiseHooks } = require("node:v8");
const work = require("../../javascript/shared/work.js");

// Each promise belongs to the step whose code made it. A timer's or a socket's callback belongs to none.
// AsyncLocalStorage would know more, but with it Node aborts when running code is stopped.
const owners = work.newLabel();
let running = null;
promiseHooks.createHook({
  init: (promise) => running && owners.set(promise, running),
  before: (promise) => void (running = owners.get(promise)),
  after: () => void (running = null),
});

function runAs(cell, code) {
  running = cell;
  code();
  running = null;
}

const nothing = () => {};
const second = (_first, value) => value;

const call = {
  at(line, value) {
    const cell = running;
    if (cell?.isInterrupted) return new Promise(nothing);
    if (!cell || cell.isOver) return value;
    cell.waitingLine = line;
    const unlessInterrupted = () => (cell.isInterrupted ? new Promise(nothing) : undefined);
    if (value instanceof Promise) return value.finally(unlessInterrupted);
    if (typeof value?.[Symbol.asyncIterator] !== "function" || "then" in value) return value;
    return stoppable(value, unlessInterrupted);
  },
  back: (value) => value,
  inBlock: nothing,
  exit: nothing,
};

// `at` also gets what a `for await` reads, and can't tell that from a stream that is merely awaited or returned.
// So the very object goes on, with an iterator of ours for its next use.
function stoppable(iterable, unlessInterrupted) {
  if (Object.hasOwn(iterable, Symbol.asyncIterator) || !Object.isExtensible(iterable)) return iterable;
  const restore = () => delete iterable[Symbol.asyncIterator];
  function iterate() {
    restore();
    const iterator = iterable[Symbol.asyncIterator]();
    return {
      next: () => Promise.resolve(iterator.next()).finally(unlessInterrupted),
      return: iterator.return?.bind(iterator),
    };
  }
  Object.defineProperty(iterable, Symbol.asyncIterator, { value: iterate, configurable: true });
  queueMicrotask(restore);
  return iterable;
}

const hooks = { enter: () => call, follow: second, mark: nothing, own: second, timer: second, thrown: work.hooks.thrown };

module.exports = {
  names: { __sealrun_work: hooks, __sealrun_call: call },
  ownerOf: owners.get,
  runAs,
  // Code that is stopped never reaches the hook that would say so.
  forgetRunning: () => void (running = null),
};
