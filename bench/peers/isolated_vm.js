// Bare isolated-vm, in process, with a new isolate for each job. Reads orders as JSON lines, and answers
// each with the seconds that its calls took. The methods are those of ../timing.py.
"use strict";

const assert = require("node:assert");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const ivm = require("isolated-vm");

async function call({ code, inputs, expected }) {
  const isolate = new ivm.Isolate({ memoryLimit: 128 });
  try {
    const context = await isolate.createContext();
    const source = `return (async (params) => {${code}})(JSON.parse($0)).then(JSON.stringify)`;
    const text = await context.evalClosure(source, [inputs], { result: { promise: true }, timeout: 300_000 });
    assert.strictEqual(text, expected);
  } finally {
    isolate.dispose();
  }
}

const now = () => performance.now() / 1000;

async function latencies(job, { count, pause }) {
  const seconds = [];
  while (seconds.length < count) {
    if (pause) await sleep(pause * 1000);
    const began = now();
    await call(job);
    seconds.push(now() - began);
  }
  return seconds;
}

async function rate(job, { callers, seconds }) {
  const began = now();
  let count = 0;
  const caller = async () => {
    for (; now() < began + seconds; count++) await call(job);
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return count / (now() - began);
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { method, job, options } = JSON.parse(line);
    console.log(JSON.stringify(await { latencies, rate }[method](job, options)));
  }
})();
