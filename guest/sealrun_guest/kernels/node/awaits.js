// Follows the `await`s of each step, so that an interrupted step doesn't go on when what it waited for comes.
// It also tells `work.js` what the running step has started. The compiler's `tracking.py` inserts the calls.
"use strict";

const { promiseHooks } = require("node:v8");
const races = require("../../javascript/shared/races.js");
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

const isInStep = () => running !== null && !running.isOver;

// The losers of a race hold no step, so from the first race on it matters which work each promise is a part of.
let watchesRaces = false;
function watchRaces() {
  if (watchesRaces) return;
  watchesRaces = true;
  races.install();
  const origins = work.newLabel();
  promiseHooks.createHook({
    init: (promise) => isInStep() && origins.set(promise, work.incidentalTask()),
    before: (promise) => work.startTurn(origins.get(promise)),
  });
}

function runAs(cell, code) {
  running = cell;
  work.forgetAll();
  code();
  running = null;
}

const nothing = () => {};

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

// A call that `work.js` follows too, as `task`.
const tracked = (task) => ({
  at: (line, value) => call.at(line, task.at(line, value)),
  back: (value) => task.back(value),
  inBlock: () => task.inBlock(),
  exit: () => task.exit(),
});

const hooks = {
  ...work.hooks,
  enter: () => (isInStep() ? tracked(work.hooks.enter()) : call),
  follow: (line, value) => (isInStep() ? work.hooks.follow(line, value) : value),
};

function watchFetch() {
  const original = globalThis.fetch;
  globalThis.fetch = function fetch(...values) {
    if (!isInStep()) return original(...values);
    const task = work.startRequest();
    return original(...values).finally(() => task.leave());
  };
}

module.exports = {
  names: { __sealrun_work: hooks, __sealrun_call: tracked(work.body) },
  ownerOf: owners.get,
  runAs,
  watchFetch,
  watchRaces,
  // Code that is stopped never reaches the hook that would say so.
  forgetRunning: () => void (running = null),
};
