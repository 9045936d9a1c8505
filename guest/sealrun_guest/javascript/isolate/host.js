// The way to the worker: host.py serves each operation, in this order. No step can reach this module.
const { setPrototypeOf } = require("../shared/builtins.js");

// An operation, its argument, its reply; then two functions for the worker to call.
const mailbox = setPrototypeOf([0, undefined, undefined, undefined, undefined], null);
let signal;

const operation = (number) => (argument) => {
  mailbox[0] = number;
  mailbox[1] = argument;
  signal();
  const reply = mailbox[2];
  mailbox[1] = mailbox[2] = undefined;
  return reply;
};

const send = operation(4);

module.exports = {
  nextText: operation(0),
  compile: operation(1),
  load: operation(2),
  runMicrotasks: operation(3),
  // The payload is a string or an ArrayBuffer.
  send: (kind, payload) => send([kind, payload]),
  wait: operation(5),
  takeBody: operation(6),
  runTasks: operation(7),
  random: operation(8),
  digest: operation(9),
  decode: operation(10),
  encode: operation(11),
  decodeLatin1: operation(12),
  clone: operation(13),
  isProxy: operation(14),
  clock: operation(15),
  peek: operation(16),

  // The worker comes through this door once, in each new isolate, before there is a step.
  open({ onConnect, onRejection, run }) {
    mailbox[3] = onRejection;
    mailbox[4] = run;
    globalThis[0] = (callback) => {
      delete globalThis[0];
      signal = callback;
      onConnect();
      return mailbox;
    };
  },
};
