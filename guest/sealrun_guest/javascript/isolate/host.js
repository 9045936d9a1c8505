// The way to the worker: host.py serves each operation, in this order. No step can reach this module.
const { setPrototypeOf } = require("../shared/builtins.js");

// The mailbox holds an operation, its argument and its reply, and then three functions for the worker to call.
const [OPERATION, ARGUMENT, REPLY, ON_REJECTION, ON_DEADLINE, RUN] = [0, 1, 2, 3, 4, 5];
const mailbox = setPrototypeOf([0, undefined, undefined, undefined, undefined, undefined], null);
let signal;

const operation = (number) => (argument) => {
  mailbox[OPERATION] = number;
  mailbox[ARGUMENT] = argument;
  signal();
  const reply = mailbox[REPLY];
  mailbox[ARGUMENT] = mailbox[REPLY] = undefined;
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

  // The worker calls `globalThis[0]` once, in each new isolate, before there is a step.
  open({ onConnect, onRejection, onDeadline, run }) {
    mailbox[ON_REJECTION] = onRejection;
    mailbox[ON_DEADLINE] = onDeadline;
    mailbox[RUN] = run;
    globalThis[0] = (callback) => {
      delete globalThis[0];
      signal = callback;
      onConnect();
      return mailbox;
    };
  },
};
