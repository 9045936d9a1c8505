// Tells a socket that awaits a reply from one that is idle.
"use strict";

const { errorMonitor } = require("node:events");
const { diagnostic } = require("../shared/wire.js");
const { incidentalTask } = require("../shared/work.js");

// Nothing in a raw socket says whether a reply will come, or is whole. So once a value is returned, a peer gets this
// long to start its reply; and a reply that began after the body's end is whole after this much silence.
const REPLY_PATIENCE_MS = 10_000;
const PAUSE_IN_REPLY_MS = 200;

// For each socket that has connected or written: { task, bytesRead, lastHeard, since, hasWritten }.
const exchanges = new WeakMap();
let isWatching = false;
let modulesSeen = 0;

// In the jail, a name resolves to an address that only stands for it, and would tell a reader nothing.
function nameHost(error) {
  if (error.syscall !== "connect" || !this._host || !/^198\.1[89]\./.test(error.address)) return;
  error.message = error.message.replace(error.address, this._host);
}

// Loading `net` takes too long to do for every step, so this is called whenever the step has loaded something.
function watchSockets() {
  if (isWatching) return;
  isWatching = process.moduleLoadList.includes("NativeModule net", modulesSeen);
  modulesSeen = process.moduleLoadList.length;
  if (!isWatching) return;
  const { prototype } = require("node:net").Socket;
  for (const [name, hasWritten] of [["connect", false], ["_writeGeneric", true]]) {
    const original = prototype[name];
    prototype[name] = function (...values) {
      const task = incidentalTask();
      if (!hasWritten) this.once(errorMonitor, nameHost);
      const isClient = !hasWritten || exchanges.has(this);
      if (isClient) exchanges.set(this, { task, bytesRead: this.bytesRead, lastHeard: 0, since: 0, hasWritten });
      return Reflect.apply(original, this, values);
    };
  }
}

const isRead = (stream) => stream.readableFlowing || stream.listenerCount("readable") > 0;

function awaitsReply(socket, exchange, { hasValue, warn }) {
  const now = performance.now();
  if (socket.bytesRead > exchange.bytesRead) {
    // `since` is set only if the socket was seen waiting.
    if (exchange.since) exchange.lastHeard = now;
    exchange.bytesRead = socket.bytesRead;
    exchange.hasWritten = false;
  }
  if (!exchange.hasWritten) return exchange.lastHeard > 0 && now - exchange.lastHeard < PAUSE_IN_REPLY_MS;
  exchange.since ||= now;
  if (!hasValue || now - exchange.since < REPLY_PATIENCE_MS) return true;
  exchange.hasWritten = false;
  const message = `A socket got no reply in ${REPLY_PATIENCE_MS / 1000} s, and was taken to be idle. Await the reply, or close it.`;
  warn(diagnostic("NO_REPLY", message));
  return false;
}

// undici keeps its own parser on a socket. `fetch` is tracked by its promises instead.
const isFetching = (socket) => Object.getOwnPropertySymbols(socket).some((key) => key.description === "client");

function isBusy(socket, step) {
  const exchange = exchanges.get(socket);
  if (exchange?.task?.isLost) return false;
  if (socket.connecting || socket.secureConnecting || socket.writableLength > 0) return true;
  if (socket.server) return false;
  const request = socket._httpMessage;
  if (request) return !request.res || (!request.res.complete && isRead(request.res));
  // A pipe that never connected is the output of a child process, or the step's own.
  if (!exchange) return !step.hasValue && socket._handle?.constructor.name === "Pipe";
  if (isFetching(socket) && socket.bytesRead > exchange.bytesRead) return false;
  return isRead(socket) && awaitsReply(socket, exchange, step);
}

module.exports = { isBusy, watchSockets };
