// What a step has started and not finished, by which both runtimes tell when it ends.
//
// The compiler makes the step's async functions and `.then` calls report here (see its `tracking.py`), and each
// runtime adds its requests and timers. Every piece of work knows the one that started it, so that all that a
// loser of `Promise.race` set going can be left behind with it.
"use strict";

const { Promise, getPrototypeOf, isArray, promiseThen, weakGet, weakSet } = require("./builtins.js");

const PromisePrototype = Promise.prototype;
const isPromise = (value) => typeof value === "object" && value !== null && getPrototypeOf(value) === PromisePrototype;

// The work whose code is running.
let current = null;
// Only in a step that has a race: what was started in this tick, and the work behind each promise.
let fresh = null;
let behind = null;
let hasLosers = false;
let onIdle = null;

class Task {
  parent = current;
  // Whether a tick of an interval started this, however indirectly.
  isFromTick = current !== null && current.isFromTick;
  hasLost = false;
  // For a `.then` call, the work behind the promise that it follows.
  source = null;
  // Whether this is only a part of how Node or a package does something, such as a promise of theirs.
  isIncidental = false;
  previous = null;
  next = null;

  constructor() {
    if (fresh === null) return;
    if (fresh.length === 0) promiseThen((async () => {})(), forgetFresh);
    fresh[fresh.length] = this;
  }

  get isLost() {
    if (!hasLosers) return false;
    for (let task = this; task !== null; task = task.parent) {
      if (task.hasLost || task.source?.isLost) return true;
    }
    return false;
  }

  // Puts this last in one of the rings below.
  join(ring) {
    if (this.next !== null) return this;
    this.previous = ring.previous;
    this.next = ring;
    ring.previous = ring.previous.next = this;
    return this;
  }

  leave() {
    if (this.next === null) return;
    this.previous.next = this.next;
    this.next.previous = this.previous;
    this.previous = this.next = null;
    if (onIdle !== null) onIdle();
  }

  // What runs from now on follows from this.
  resume() {
    current = this.parent;
  }
}

function forgetFresh() {
  fresh.length = 0;
}

function newRing() {
  const ring = new Task();
  ring.previous = ring.next = ring;
  return ring;
}

// Async functions, `.then` calls and requests hold any step. Timers hold one that has returned nothing.
const awaited = newRing();
const timers = newRing();

// One call of an async function of the step's. The compiler's code calls these methods.
class Call extends Task {
  line = 0;

  // The function is about to await `value`.
  at(line, value) {
    this.line = line;
    current = this.parent;
    return value;
  }

  // The function goes on, with what it awaited.
  back(value) {
    current = this;
    return value;
  }

  exit() {
    current = this.parent;
    this.leave();
  }
}

const body = new Call();

function holds(ring, withTicks) {
  for (let task = ring.next; task !== ring; task = task.next) {
    if ((withTicks || !task.isFromTick) && !task.isLost) return true;
  }
  return false;
}

// Makes the tasks that were started on the way to a promise parts of one, which a race can mark.
function gather(promise, tasks) {
  const whole = new Task();
  for (let i = 0; i < tasks.length; i++) tasks[i].parent = whole;
  if (tasks.length === 1) whole.source = tasks[0].source;
  weakSet(behind, promise, whole);
}

let lastThrown = { value: undefined, line: 0 };

// The step's code has this as `__sealrun_work`.
const hooks = {
  enter() {
    current = new Call().join(awaited);
    return current;
  },

  // The receiver of a `.then`, `.catch` or `.finally`. As that handles a rejection anyway, watching hides none.
  follow(value) {
    if (!isPromise(value)) return value;
    const task = new Task().join(awaited);
    if (behind !== null) task.source = weakGet(behind, value) ?? null;
    const settled = () => {
      task.leave();
      task.resume();
    };
    promiseThen(value, settled, settled);
    return value;
  },

  // `own(mark(), f())` stands for each call whose value may be a promise that enters a race.
  mark: () => fresh.length,

  own(mark, value) {
    if (fresh.length <= mark) return value;
    const isList = isArray(value) && isPromise(value[0]);
    if (!isList && !isPromise(value)) return value;
    const started = [];
    for (let i = mark; i < fresh.length; i++) {
      if (fresh[i].parent === current && !fresh[i].isIncidental) started[started.length] = fresh[i];
    }
    if (!isList) {
      for (let i = mark; i < fresh.length; i++) {
        if (fresh[i].parent === current && fresh[i].isIncidental) started[started.length] = fresh[i];
      }
      fresh.length = mark;
      gather(value, started);
    } else if (started.length === value.length) {
      // As from `urls.map(load)`, where no call is written for each promise.
      fresh.length = mark;
      for (let i = 0; i < value.length; i++) {
        if (isPromise(value[i]) && !weakGet(behind, value[i])) gather(value[i], [started[i]]);
        else fresh[fresh.length] = started[i];
      }
    }
    return value;
  },

  // A value that is no Error has no trace to tell where it was thrown.
  thrown(line, value) {
    if (lastThrown.line === 0 || lastThrown.value !== value) lastThrown = { value, line };
    return value;
  },
};

module.exports = {
  Task,
  body,
  hooks,
  isPromise,

  // Work that holds the step until it leaves.
  startRequest: (task = new Task()) => task.join(awaited),
  startTimer: (task) => task.join(timers),

  // Whether an async function, a `.then` call or a request is unfinished.
  isAwaiting: () => holds(awaited, true),
  isHeld: (hasValue) => holds(awaited, true) || (!hasValue && holds(timers, true)),

  // Once the body has returned, an interval whose ticks overlap would never let the step end.
  isHeldOnlyByTicks: (hasValue) => holds(awaited, true) && !holds(awaited, false) && (hasValue || !holds(timers, false)),

  startTick(interval) {
    interval.resume();
    const tick = new Task();
    tick.isFromTick = true;
    current = tick;
  },

  resumeNothing() {
    current = null;
  },

  // The line of the innermost `await`, or 0.
  waitingLine() {
    for (let task = awaited.previous; task !== awaited; task = task.previous) {
      if (task.line > 0 && !task.isLost) return task.line;
    }
    return 0;
  },

  lineOfThrown: (value) => (lastThrown.value === value ? lastThrown.line : 0),

  whenTaskEnds(callback) {
    onIdle = callback;
  },

  watchRaces() {
    fresh = [];
    behind = new WeakMap();
  },

  setLost(promise, hasLost) {
    const task = weakGet(behind, promise);
    if (task) task.hasLost = hasLost;
    hasLosers ||= hasLost;
  },
};
