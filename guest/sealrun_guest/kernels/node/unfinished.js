// Keeps a step open for the work that it started and didn't await.
//
// `awaits.js` tells `work.js` only of the running step's async functions and `.then` calls, so what earlier steps left
// in the background holds nothing. What Node or a package has in flight is found in Node's own lists.
"use strict";

const { isBusy } = require("../../javascript/node/sockets.js");
const { diagnostic } = require("../../javascript/shared/wire.js");
const work = require("../../javascript/shared/work.js");

const { setImmediate, setTimeout } = globalThis;
const { _getActiveHandles, _getActiveRequests } = process;
// Nothing announces that a request is over or that a socket has gone idle, so it is looked for this often.
const CHECK_INTERVAL_MS = 5;

const openSockets = () => _getActiveHandles.call(process).filter((handle) => typeof handle._writeGeneric === "function");
const hasRequests = () => _getActiveRequests.call(process).length > 0;

// Make one before the step's code runs.
class UnfinishedWork {
  #earlierSockets = new Set(openSockets());
  // A request doesn't say who made it. If the background was busy already, it might never pause.
  #ownsRequests = !hasRequests();
  #sockets = null;
  #keepAlive;
  #warn;

  // `keepAlive` is the handle that stops the process from exiting between steps.
  constructor(keepAlive, warn) {
    this.#keepAlive = keepAlive;
    this.#warn = warn;
  }

  async wait(cell) {
    let hasRunDry = false;
    for (;;) {
      // A rejection that nobody handles comes to light only after this turn.
      await new Promise((resolve) => setImmediate(resolve));
      if (cell.isOver || !this.#holds()) return;
      if (hasRunDry) break;
      hasRunDry = await this.#pause();
    }
    const line = work.awaitingLine();
    const message = "An async function hasn't finished: it awaits a promise that only a later step can settle.";
    if (line) this.#warn(diagnostic("UNSETTLED_PROMISE", message, line));
  }

  #holds() {
    if (work.isAwaiting()) return true;
    // They are listed once, as an interval may open new ones for ever.
    this.#sockets ??= openSockets().filter((socket) => !this.#earlierSockets.has(socket));
    const step = { hasValue: true, warn: this.#warn };
    return (this.#ownsRequests && hasRequests()) || this.#sockets.some((socket) => !socket.destroyed && isBusy(socket, step));
  }

  // Gives true if Node's loop ran dry, which means that nothing is left that could wake the code.
  #pause() {
    return new Promise((resolve) => {
      const finish = (hasRunDry) => {
        process.off("beforeExit", onDry);
        this.#keepAlive.ref();
        resolve(hasRunDry);
      };
      const onDry = () => finish(true);
      process.on("beforeExit", onDry);
      this.#keepAlive.unref();
      setTimeout(finish, CHECK_INTERVAL_MS, false).unref();
    });
  }
}

module.exports = { UnfinishedWork };
