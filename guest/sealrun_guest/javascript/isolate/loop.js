// The isolate's event loop: timers, calls to the runner and rejections that nobody handles.
const builtins = require("../shared/builtins.js");
const { apply, mapDelete, mapForEach, mapGet, mapSet, mapSize, now, parse, Promise } = builtins;
const { Kind, encodeAbort, encodeCall } = require("../shared/wire.js");
const work = require("../shared/work.js");
const host = require("./host.js");

const LONGEST_DELAY = 2 ** 31 - 1;

const timers = new Map(); // Those that are yet to fire, by id.
// A heap by due time, of { timer, due, order }. An entry is stale once it is no longer its timer's `entry`.
const queue = builtins.setPrototypeOf([], null);
let immediates = builtins.setPrototypeOf([], null);
const calls = new Map();
const rejections = new Map();
let referencedTimers = 0;
let lastId = 0;
let firstCallId = 0;
let step;

const isBefore = (a, b) => a.due < b.due || (a.due === b.due && a.order < b.order);

function schedule(timer) {
  // A clock of whole milliseconds may be about to tick, and a timer must never be early.
  const entry = { timer, due: now() + timer.delay + (timer.delay > 1 ? 1 : 0), order: ++lastId };
  timer.entry = entry;
  let at = queue.length;
  for (; at > 0 && isBefore(entry, queue[(at - 1) >> 1]); at = (at - 1) >> 1) queue[at] = queue[(at - 1) >> 1];
  queue[at] = entry;
}

// Removes the top of the heap.
function dropFirst() {
  const last = queue[queue.length - 1];
  const size = --queue.length;
  if (size === 0) return;
  let at = 0;
  for (let child = 1; child < size; at = child, child = 2 * at + 1) {
    if (child + 1 < size && isBefore(queue[child + 1], queue[child])) child++;
    if (!isBefore(queue[child], last)) break;
    queue[at] = queue[child];
  }
  queue[at] = last;
}

function requireFunction(callback) {
  if (typeof callback === "function") return;
  const error = new TypeError('The "callback" argument must be of type function.');
  error.code = "ERR_INVALID_ARG_TYPE";
  throw error;
}

// A timer can wake the step if it is both pending and referenced; a one-shot timer then also holds it.
function setState(timer, isPending, isReferenced) {
  referencedTimers += (isPending && isReferenced) - (timer.isPending && timer.isReferenced);
  timer.isPending = isPending;
  timer.isReferenced = isReferenced;
  if (isPending) mapSet(timers, timer.id, timer);
  else mapDelete(timers, timer.id);
  if (isPending && isReferenced && !timer.repeats && !timer.lingers) work.startTimer(timer.task);
  else timer.task.leave();
}

// What `setTimeout` and `setInterval` return, as in Node.
class Timeout {
  #timer;

  constructor(timer) {
    this.#timer = timer;
  }

  static clear(handle) {
    const isObject = typeof handle === "object" && handle !== null;
    const timer = isObject ? #timer in handle && handle.#timer : mapGet(timers, +handle);
    if (!timer) return;
    setState(timer, false, timer.isReferenced);
    timer.entry = timer.callback = timer.values = undefined;
  }

  ref() {
    setState(this.#timer, this.#timer.isPending, true);
    return this;
  }

  unref() {
    setState(this.#timer, this.#timer.isPending, false);
    return this;
  }

  hasRef() {
    return this.#timer.isReferenced;
  }

  refresh() {
    if (!this.#timer.callback) return this;
    setState(this.#timer, true, this.#timer.isReferenced);
    schedule(this.#timer);
    return this;
  }

  close() {
    Timeout.clear(this);
    return this;
  }

  [Symbol.toPrimitive]() {
    return this.#timer.id;
  }
}

function addTimer(callback, delay, values, repeats, lingers) {
  requireFunction(callback);
  delay = +delay;
  const timer = {
    id: ++lastId,
    callback,
    values,
    repeats,
    lingers,
    delay: delay >= 1 && delay <= LONGEST_DELAY ? delay : 1,
    task: new work.Task(),
    isPending: false,
    isReferenced: true,
    entry: undefined,
    handle: undefined,
  };
  timer.handle = new Timeout(timer);
  setState(timer, true, true);
  schedule(timer);
  return timer.handle;
}

// What `setImmediate` returns. It runs in the next turn anyway, so a reference changes nothing.
class Immediate {
  #job;
  #isReferenced = true;

  constructor(callback, values) {
    requireFunction(callback);
    this.#job = { callback, values, task: work.startRequest(), handle: this };
    immediates[immediates.length] = this.#job;
  }

  static clear(handle) {
    if (typeof handle === "object" && handle !== null && #job in handle) handle.#job.callback = undefined;
  }

  ref() {
    this.#isReferenced = true;
    return this;
  }

  unref() {
    this.#isReferenced = false;
    return this;
  }

  hasRef() {
    return this.#isReferenced;
  }
}

// Runs a callback of the step's that has no caller to catch what it throws.
function guarded(callback, self, values) {
  try {
    apply(callback, self, values);
  } catch (error) {
    step.throw("UNCAUGHT_EXCEPTION", error);
  }
}

function fire(timer) {
  dropFirst();
  if (!timer.repeats) {
    setState(timer, false, timer.isReferenced);
    timer.task.resume();
    return guarded(timer.callback, timer.handle, timer.values);
  }
  if (!step.returned || timer.task.isFromTick || !work.isHeldOnlyByTicks(step.hasValue)) {
    work.startTick(timer.task);
    guarded(timer.callback, timer.handle, timer.values);
  }
  if (timer.callback) schedule(timer);
}

function runImmediates() {
  const jobs = immediates;
  immediates = builtins.setPrototypeOf([], null);
  for (let i = 0; i < jobs.length && !step.ended; i++) {
    const { callback, values, task, handle } = jobs[i];
    task.leave();
    task.resume();
    if (callback) guarded(callback, handle, values);
    settle();
  }
}

// Asks the runner. Gives { answer, abort, ref, unref }; the answer is { result, body } or { error }.
// The call holds the step unless it is unreferenced. `origin`, from `loop.origin()`, says on whose behalf it is made.
function call(method, values, { body, asText, origin } = {}) {
  // Ids differ from those of the worker's earlier steps, whose answers may still be on their way.
  firstCallId ||= new Uint32Array(host.random(4))[0] * 2 ** 20;
  const id = firstCallId + ++lastId;
  const request = encodeCall(id, method, values);
  if (request.length > 300_000) throw new RangeError(`The arguments of ${method} are too large.`);
  if (body !== undefined) host.send(Kind.PART, body);
  host.send(Kind.CALL, request);
  const task = work.startRequest();
  if (origin) task.parent = origin;
  return {
    answer: new Promise((resolve) => mapSet(calls, id, { resolve, asText, task })),
    abort() {
      task.leave();
      if (mapDelete(calls, id)) host.send(Kind.ABORT, encodeAbort(id));
    },
    // The call is from now on made for the code that has come to need it.
    ref(newOrigin = new work.Task()) {
      task.parent = newOrigin;
      if (mapGet(calls, id)) work.startRequest(task);
    },
    unref: () => task.leave(),
  };
}

function deliver(text) {
  const { id, result, error } = parse(text);
  const pending = mapGet(calls, id);
  if (!mapDelete(calls, id)) return;
  pending.task.leave();
  pending.task.resume();
  pending.resolve({ __proto__: null, result, error, body: host.takeBody(pending.asText ? 1 : 0) });
}

// Runs the microtasks, and fails the step if a rejection is still unhandled after them.
function settle() {
  host.runMicrotasks();
  if (mapSize(rejections)) mapForEach(rejections, (reason) => step.throw("UNHANDLED_REJECTION", reason));
}

// Waits for one event and runs it. False if there can be none.
function turn() {
  const hadImmediates = immediates.length > 0;
  if (hadImmediates) runImmediates();
  if (step.ended) return true;
  while (queue.length && queue[0].timer.entry !== queue[0]) dropFirst();
  if (!hadImmediates && !referencedTimers && !mapSize(calls)) return host.runTasks() === 1;
  const first = queue[0];
  let delay = 0;
  if (!hadImmediates) delay = first ? first.due - now() : LONGEST_DELAY;
  const answer = delay > 0 || mapSize(calls) ? host.wait(delay > 0 ? delay : 0) : undefined;
  if (answer !== undefined) deliver(answer);
  else if (first && first.timer.entry === first && first.due <= now()) fire(first.timer);
  return true;
}

function run(newStep, nextText) {
  step = newStep;
  step.start(nextText);
  for (settle(); !step.ended; settle()) {
    if (step.returned && !work.isHeld(step.hasValue)) return step.sendResult();
    if (!turn()) {
      step.reportStuck();
      return step.sendResult();
    }
  }
}

module.exports = {
  call,
  guarded,
  run,
  onDeadline: () => step.reportTimeout(),

  pendingTimers() {
    const handles = [];
    mapForEach(timers, (timer) => {
      if (timer.isReferenced) handles[handles.length] = timer.handle;
    });
    return handles;
  },

  // Stands for the step's code that is running now, for calls that are made for it after an `await`.
  origin: () => new work.Task(),

  // A timer that can wake a step which waits for it, but holds none.
  lingeringTimeout: (callback, delay) => addTimer(callback, delay, [], false, true),

  // With a reason: nobody handles this promise. Without: now somebody does.
  onRejection(promise, reason) {
    if (arguments.length > 1) mapSet(rejections, promise, reason);
    else mapDelete(rejections, promise);
  },

  timers: {
    setTimeout: (callback, delay, ...values) => addTimer(callback, delay, values, false, false),
    setInterval: (callback, delay, ...values) => addTimer(callback, delay, values, true, true),
    setImmediate: (callback, ...values) => new Immediate(callback, values),
    clearTimeout: (handle) => Timeout.clear(handle),
    clearInterval: (handle) => Timeout.clear(handle),
    clearImmediate: (handle) => Immediate.clear(handle),
    queueMicrotask(callback) {
      requireFunction(callback);
      (async () => {
        await undefined;
        guarded(callback, undefined, []);
      })();
    },
  },
};
