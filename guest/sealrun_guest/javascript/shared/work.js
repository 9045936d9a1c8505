// What a step has started and not finished, by which both runtimes tell when it ends.
//
// The compiler makes the step's async functions and `.then` calls report here (see its `tracking.py`), and each
// runtime adds its requests and timers. Every piece of work knows the one that started it, so that all that a
// loser of `Promise.race` set going can be left behind with it.
"use strict";

const { Promise, getPrototypeOf, isArray, promiseThen } = require("./builtins.js");

const PromisePrototype = Promise.prototype;
const isPromise = (value) => typeof value === "object" && value !== null && getPrototypeOf(value) === PromisePrototype;

// The work whose code is running.
let current = null;
// Only in a step that has a race: how many calls that may give a promise are under way, and what they have started.
let openCalls = 0;
const startedInCalls = [];
let hasLosers = false;
let onIdle = null;

class Task {
  parent = current;
  // Whether a tick of an interval started this, however indirectly.
  isFromTick = current !== null && current.isFromTick;
  hasLost = false;
  // Where the step's code waits for this, if it is known.
  line = 0;
  // For a `.then` call, the work behind the promise that it follows.
  source = null;
  // Whether this is only a part of how Node or a package does something, such as a promise of theirs.
  isIncidental = false;
  previous = null;
  next = null;

  constructor() {
    if (openCalls > 0) startedInCalls[startedInCalls.length] = this;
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

  // What runs from now on, in a turn of its own, follows from this.
  resume() {
    startTurn(this.parent);
  }
}

function startTurn(task) {
  current = task;
  if (openCalls === 0) return;
  // An exception has cut those calls short.
  openCalls = 0;
  startedInCalls.length = 0;
}

// Gives { get, set }, to keep a task with any object. Unlike a WeakMap, a private field is cheap for millions of
// promises; it lands on the object that a base class's constructor returns.
function newLabel() {
  class Label extends class { constructor(object) { return object; } } {
    #task = null;

    static get = (object) => (typeof object === "object" && object !== null && #task in object ? object.#task : null);

    static set(object, task) {
      if (!(#task in object)) new Label(object);
      object.#task = task;
    }
  }
  return Label;
}

// The work behind each promise that may enter a race.
const workBehind = newLabel();

// A circular, doubly linked list of tasks, whose head is a task that stands for no work.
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
  // The function is about to await `value`.
  at(line, value) {
    this.line = line;
    current = this.parent;
    return value;
  }

  // The function goes on, with what it awaited.
  back(value) {
    startTurn(this);
    return value;
  }

  // The function goes on in a block, whether or not it has just waited.
  inBlock() {
    current = this;
  }

  exit() {
    current = this.parent;
    this.leave();
  }
}

const body = new Call();

// Whether the ring has a task that the step must wait for.
function holds(ring, withTicks) {
  for (let task = ring.next; task !== ring; task = task.next) {
    if ((withTicks || !task.isFromTick) && !task.isLost) return true;
  }
  return false;
}

// Makes the tasks that were started on the way to a promise parts of one, which a race can mark.
function gather(promise, tasks) {
  const whole = new Task();
  let count = 0;
  for (let i = 0; i < tasks.length; i++) {
    tasks[i].parent = whole;
    // A promise that does nothing but follow another is lost when that one is.
    if (!tasks[i].isIncidental) whole.source = ++count === 1 ? tasks[i].source : null;
  }
  workBehind.set(promise, whole);
}

// Finds which of the tasks from `startedInCalls[mark]` on stand behind `value`, a promise or a list of them.
function claim(mark, value) {
  const isList = isArray(value) && isPromise(value[0]);
  if (!isList && !isPromise(value)) return;
  const started = [];
  for (let i = mark; i < startedInCalls.length; i++) {
    if (startedInCalls[i].parent === current && !(isList && startedInCalls[i].isIncidental)) started[started.length] = startedInCalls[i];
  }
  if (!isList) {
    startedInCalls.length = mark;
    gather(value, started);
  } else if (started.length === value.length) {
    // As from `urls.map(load)`, where no call is written for each promise.
    for (let i = 0; i < value.length; i++) {
      if (isPromise(value[i]) && !workBehind.get(value[i])) gather(value[i], [started[i]]);
    }
  }
}

// The line that set each timer, kept with what `setTimeout` returned.
const timerLines = newLabel();

let lastThrown = { value: undefined, line: 0 };

// The step's code has this as `__sealrun_work`.
const hooks = {
  enter() {
    current = new Call().join(awaited);
    return current;
  },

  // The receiver of a `.then`, `.catch` or `.finally`. As that handles a rejection anyway, watching hides none.
  follow(line, value) {
    if (!isPromise(value)) return value;
    const task = new Task().join(awaited);
    task.line = line;
    task.source = workBehind.get(value);
    const settled = () => {
      task.leave();
      task.resume();
    };
    promiseThen(value, settled, settled);
    return value;
  },

  // `own(mark(), f())` stands for each call whose value may be a promise that enters a race.
  mark() {
    openCalls++;
    return startedInCalls.length;
  },

  own(mark, value) {
    if (openCalls === 0) return value;
    if (startedInCalls.length > mark) claim(mark, value);
    if (--openCalls === 0) startedInCalls.length = 0;
    return value;
  },

  timer(line, handle) {
    if (typeof handle === "object" && handle !== null) timerLines.set(handle, line);
    return handle;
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
  newLabel,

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

  startTurn,

  // In a stateful session, what an earlier step left unfinished must not hold the next one.
  forgetAll() {
    while (awaited.next !== awaited) awaited.next.leave();
    startTurn(null);
  },

  // What something that is being made now is a part of, however the call that makes it turns out.
  incidentalTask() {
    if (openCalls === 0) return current;
    const task = new Task();
    task.isIncidental = true;
    return task;
  },

  // The line of the innermost `await` in a function, or 0.
  awaitingLine() {
    for (let task = awaited.previous; task !== awaited; task = task.previous) {
      if (task instanceof Call && task.line > 0 && !task.isLost) return task.line;
    }
    return 0;
  },

  // The line of the first `.then` that is yet to be called, or 0.
  chainLine() {
    for (let task = awaited.next; task !== awaited; task = task.next) {
      if (task.line > 0 && !task.isLost) return task.line;
    }
    return 0;
  },

  // The line that set the first of these timers, or 0.
  timerLine(handles) {
    for (let i = 0; i < handles.length; i++) {
      const line = timerLines.get(handles[i]);
      if (line) return line;
    }
    return 0;
  },

  lineOfThrown: (value) => (lastThrown.value === value ? lastThrown.line : 0),

  whenTaskEnds(callback) {
    onIdle = callback;
  },

  setLost(promise, hasLost) {
    const task = workBehind.get(promise);
    if (task) task.hasLost = hasLost;
    hasLosers ||= hasLost;
  },
};
