// The isolate's event loop: timers, calls to the runner and rejections that nobody handles.
const builtins = require("../shared/builtins.js");
const { apply, mapDelete, mapForEach, mapGet, mapSet, mapSize, now, parse, stringify, Promise } = builtins;
const host = require("./host.js");

const LONGEST_DELAY = 2 ** 31 - 1;

const timers = new Map(); // By id.
const queue = builtins.setPrototypeOf([], null); // The same and cleared ones, as a heap by due time.
const calls = new Map();
const rejections = new Map();
let lastId = 0;
let firstCallId = 0;
let step;

const isBefore = (a, b) => a.due < b.due || (a.due === b.due && a.order < b.order);

function schedule(timer) {
  // A clock of whole milliseconds may be about to tick, and a timer must never be early.
  timer.due = now() + timer.delay + (timer.delay > 1 ? 1 : 0);
  timer.order = ++lastId;
  let at = queue.length;
  for (; at > 0 && isBefore(timer, queue[(at - 1) >> 1]); at = (at - 1) >> 1) queue[at] = queue[(at - 1) >> 1];
  queue[at] = timer;
}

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
  if (typeof callback !== "function") throw new TypeError('The "callback" argument must be of type function.');
}

function addTimer(callback, delay, values, repeats) {
  requireFunction(callback);
  delay = +delay;
  const timer = { id: ++lastId, callback, values, repeats, delay: delay >= 1 && delay <= LONGEST_DELAY ? delay : 1, due: 0, order: 0 };
  mapSet(timers, timer.id, timer);
  schedule(timer);
  return timer.id;
}

function clearTimer(id) {
  const timer = mapGet(timers, +id);
  if (!timer) return;
  mapDelete(timers, timer.id);
  timer.callback = timer.values = undefined;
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
  if (!timer.repeats) mapDelete(timers, timer.id);
  guarded(timer.callback, undefined, timer.values);
  if (timer.repeats && timer.callback) schedule(timer);
}

// Asks the runner. Gives { answer, abort }; the answer is { result, body } or { error }.
function call(method, values, { body, asText } = {}) {
  // Ids differ from those of the worker's earlier steps, whose answers may still be on their way.
  firstCallId ||= new Uint32Array(host.random(4))[0] * 2 ** 20;
  const id = firstCallId + ++lastId;
  const request = stringify({ __proto__: null, id, method, arguments: values });
  if (request.length > 300_000) throw new RangeError(`The arguments of ${method} are too large.`);
  if (body !== undefined) host.send("p", body);
  host.send("C", request);
  return {
    answer: new Promise((resolve) => mapSet(calls, id, { resolve, asText })),
    abort() {
      if (mapDelete(calls, id)) host.send("B", `{"id":${id}}`);
    },
  };
}

function deliver(text) {
  const { id, result, error } = parse(text);
  const pending = mapGet(calls, id);
  if (!mapDelete(calls, id)) return;
  pending.resolve({ __proto__: null, result, error, body: host.takeBody(pending.asText ? 1 : 0) });
}

// Waits for one event and runs it. False if there can be none.
function turn() {
  while (queue.length && !queue[0].callback) dropFirst();
  const timer = queue[0];
  if (!timer && !mapSize(calls)) return host.runTasks() === 1;
  const delay = timer ? timer.due - now() : LONGEST_DELAY;
  const answer = delay > 0 || mapSize(calls) ? host.wait(delay > 0 ? delay : 0) : undefined;
  if (answer !== undefined) deliver(answer);
  else if (timer && timer.due <= now()) fire(timer);
  return true;
}

function run(newStep, nextText) {
  step = newStep;
  step.start(nextText);
  for (;;) {
    host.runMicrotasks();
    if (mapSize(rejections)) mapForEach(rejections, (reason) => step.throw("UNHANDLED_REJECTION", reason));
    if (step.returned) step.sendResult();
    if (step.ended) return;
    if (!turn()) return step.failAsStuck();
  }
}

module.exports = {
  call,
  guarded,
  run,
  warn: (fault) => step.warn(fault),

  // With a reason: nobody handles this promise. Without: now somebody does.
  onRejection(promise, reason) {
    if (arguments.length > 1) mapSet(rejections, promise, reason);
    else mapDelete(rejections, promise);
  },

  timers: {
    setTimeout: (callback, delay, ...values) => addTimer(callback, delay, values, false),
    setInterval: (callback, delay, ...values) => addTimer(callback, delay, values, true),
    clearTimeout: (id) => clearTimer(id),
    clearInterval: (id) => clearTimer(id),
    queueMicrotask(callback) {
      requireFunction(callback);
      (async () => {
        await undefined;
        guarded(callback, undefined, []);
      })();
    },
  },
};
